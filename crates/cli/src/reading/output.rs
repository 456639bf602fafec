//! Where converted profiles go.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
pub use rprof_output::{Output, append};

use crate::messages::{progress, say};

/// Gives `path` new contents, all at once or not at all, unless it is the file `input`.
/// `-` is standard output.
pub fn write(
    path: &Path,
    input: &Path,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<()> {
    if path == "-" {
        return Ok(rprof_output::fill(&mut io::stdout().lock(), contents)?);
    }
    refuse_input(path, input)?;
    Ok(rprof_output::create(path, contents).map(drop)?)
}

/// [`write`], for the one file that a command makes from its inputs. It says that it has done so,
/// followed by `note`.
pub fn export(
    path: &Path,
    inputs: &[&Path],
    note: &str,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<()> {
    if path == "-" {
        // A terminal or a pager has the screen to itself.
        let is_saved = fs::metadata("/dev/stdout").is_ok_and(|file| file.is_file());
        let write = || write(path, path, contents);
        return if is_saved { progress::during("writing", write) } else { write() };
    }
    inputs.iter().try_for_each(|input| refuse_input(path, input))?;
    progress::during(&format!("writing {}", path.display()), || write(path, inputs[0], contents))?;
    say(format_args!("wrote {}{note}", path.display()));
    Ok(())
}

pub fn refuse_terminal(path: &Path) -> Result<()> {
    let is_terminal = path == "-" && io::stdout().is_terminal();
    ensure!(!is_terminal, "this format is not text: name a file with -o, or pipe it");
    Ok(())
}

fn refuse_input(path: &Path, input: &Path) -> Result<()> {
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    let is_input = identity(path).is_some_and(|file| Some(file) == identity(input));
    ensure!(!is_input, "{} is the input: choose another name with -o", path.display());
    Ok(())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
