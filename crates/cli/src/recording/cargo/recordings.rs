//! Makes one recording of those of all programs.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rprof_output::Destination;
use rprof_profile::file::{self, Writer};
use rprof_profile::merge::Merger;
use rprof_text::numbers::counted;

use crate::messages::{StatusLine, warn};

/// Writes the sum of `paths` as a recording of `command`, and returns its path.
pub fn save(
    paths: &[PathBuf],
    output: &Path,
    command: &[String],
    is_quiet: bool,
) -> Result<PathBuf> {
    let destination = Destination::prepare(output)?;
    let failed = || format!("cannot write {}", output.display());
    let mut out = destination.file().with_context(failed)?;
    if let [only] = paths {
        // It keeps its parts.
        io::copy(&mut File::open(only)?, &mut out).with_context(failed)?;
    } else {
        let mut records = sum(paths, command)?.into_records();
        let written =
            Writer::new(out).and_then(|mut out| records.try_for_each(|it| out.write(&it)));
        written.with_context(failed)?;
    }
    let path = destination.commit(std::process::id())?;
    let programs = counted(paths.len() as u64, "program");
    StatusLine::new(is_quiet).say(format_args!("wrote {} from {programs}", path.display()));
    Ok(path)
}

fn sum(paths: &[PathBuf], command: &[String]) -> Result<Merger> {
    let mut merger = Merger::default();
    for path in paths {
        match file::read(BufReader::new(File::open(path)?)) {
            Ok(file::Loaded { mut profile, damage }) => {
                damage.iter().for_each(warn);
                profile.keep_parts(|_| true);
                profile.run.command = command.to_vec();
                merger.add(&profile)?;
            }
            Err(error) => warn(format_args!("leaving out one program's recording: {error}")),
        }
    }
    Ok(merger)
}
