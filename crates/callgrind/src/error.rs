//! Why a recording under Callgrind's controls cannot start or be completed.

use rprof_sampler::live;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("calls can be watched only in a command or with -p; --toggle-collect works everywhere")]
    CannotProbe,
    #[error("{0} is a directory")]
    IsDirectory(std::path::PathBuf),
    #[error(transparent)]
    Output(#[from] rprof_output::Error),
    #[error(transparent)]
    Sampler(#[from] live::Error),
}

/// An error and its causes, on one line.
pub fn describe(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
