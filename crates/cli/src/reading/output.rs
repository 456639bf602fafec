//! Where converted profiles go.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use rprof_sampler::OutputPath;

use crate::messages::{progress, say};

pub type Output<'f> = BufWriter<&'f mut dyn Write>;

/// Gives `path` new contents, all at once or not at all, unless it is the file `input`.
/// `-` is standard output.
pub fn write(
    path: &Path,
    input: &Path,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<()> {
    if path == "-" {
        return Ok(fill(&mut io::stdout().lock(), contents)?);
    }
    refuse_input(path, input)?;
    create(path, contents).map(drop)
}

/// Replaces a regular file by a new one, and returns that.
pub fn create(path: &Path, contents: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<File> {
    at(path, OutputPath::resolve, |place| {
        if place.is_regular_file() != Some(false) {
            return replace(place, contents);
        }
        // Renaming onto a device, a pipe or a link such as /dev/stdout would destroy it.
        let mut file = place.open(OFlag::O_WRONLY)?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        fill(&mut file, contents).map(|()| file)
    })
}

/// Puts a new file at a name that anyone can guess, in place of any link or FIFO.
pub fn displace(path: &Path, contents: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<File> {
    at(path, OutputPath::as_named, |place| replace(place, contents))
}

/// Opens a file at its end, or makes it.
pub fn append(path: &Path) -> Result<File> {
    at(path, OutputPath::resolve, |place| {
        if place.is_regular_file().is_none() {
            let file = rprof_sampler::temporary_beside(&place.path())?;
            match file.persist_noclobber(place.path()) {
                Err(it) if it.error.kind() != io::ErrorKind::AlreadyExists => return Err(it.error),
                _ => {}
            }
        }
        place.open(OFlag::O_WRONLY | OFlag::O_APPEND)
    })
}

pub fn fill(
    file: &mut dyn Write,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    contents(&mut out)?;
    out.flush()
}

fn at(
    path: &Path,
    find: fn(&Path) -> io::Result<OutputPath>,
    open: impl FnOnce(&OutputPath) -> io::Result<File>,
) -> Result<File> {
    let file = find(path).and_then(|place| open(&place));
    file.with_context(|| format!("cannot write {}", path.display()))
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

fn replace(
    place: &OutputPath,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<File> {
    let path = place.path();
    let mut file = rprof_sampler::temporary_beside(&path)?;
    fill(file.as_file_mut(), contents)?;
    Ok(file.persist(path)?)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
