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
