//! `rprof merge`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rprof_profile::file;
use rprof_profile::merge::{Incompatible, Merger};
use rprof_text::numbers::counted;

use super::{input, output};
use crate::messages::progress;

/// Add up the recordings of many runs or machines
#[derive(clap::Args)]
pub struct Args {
    /// The recordings
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The recording to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "rprof.merged.data")]
    output: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        output::refuse_terminal(&self.output)?;
        let paths: Vec<&Path> = self.files.iter().map(PathBuf::as_path).collect();
        let mut merger = Merger::default();
        for path in &paths {
            // Running and waiting time stay apart, as in any recording.
            let profile = input::Args::of(path, true).load()?;
            let (first, path) = (paths[0].display(), path.display());
            match progress::during(&format!("adding {path}"), || merger.add(&profile)) {
                Ok(()) => {}
                Err(Incompatible::OffCpu) => bail!(
                    "only one of {first} and {path} was recorded with --off-cpu, so their times do \
                     not add up"
                ),
                Err(Incompatible::CallGraph) => bail!(
                    "{path} is a Callgrind file, which has no stacks to merge: join such files with cat"
                ),
            }
        }
        let note = format!(" from {}", counted(paths.len() as u64, "recording"));
        output::export(&self.output, &paths, &note, |out| {
            let mut writer = file::Writer::new(out)?;
            merger.into_records().try_for_each(|record| writer.write(&record))
        })
    }
}
