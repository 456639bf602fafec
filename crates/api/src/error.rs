//! Why a profile cannot be recorded or loaded, or a question answered.

use std::io;
use std::path::PathBuf;

use rprof_convert::callgrind;
use rprof_profile::analysis::{Mismatch, Unweighable, Weighting};
use rprof_profile::file;
use rprof_sampler::{live, perf_data, spec};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot weigh the profile by {}", weighting.name())]
    Weigh { weighting: Weighting, source: Unweighable },
    #[error("cannot open {}", path.display())]
    Open { path: PathBuf, source: io::Error },
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: FormatError },
    #[error("there is no part {part}: the first is 1 and the last is {last}")]
    NoSuchPart { part: u32, last: u32 },
    #[error("no function with a cost is called `{0}`")]
    NoSuchFunction(String),
    #[error(transparent)]
    Filter(#[from] Mismatch),
    #[error(transparent)]
    Event(#[from] spec::Error),
    #[error(transparent)]
    Sampling(#[from] live::Error),
    #[error("the profiler has stopped, after an earlier error")]
    Stopped,
}

/// What is wrong with the contents of a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    #[error("it is empty")]
    Empty,
    #[error("it is not an rprof recording, a perf.data file or a Callgrind file")]
    Unknown,
    #[error(transparent)]
    Recording(#[from] file::Error),
    #[error(transparent)]
    PerfData(#[from] perf_data::Error),
    #[error(transparent)]
    Callgrind(#[from] callgrind::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
