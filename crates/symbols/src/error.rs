//! Why a binary could not be opened.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Such as a JIT compiler's scratch file, or a device.
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is damaged: {0}")]
    Damaged(#[from] object::Error),
    #[error("another file has taken its place")]
    Replaced,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether there is no file at the path.
    pub(crate) fn is_absence(&self) -> bool {
        use io::ErrorKind::{NotADirectory, NotFound};
        matches!(self, Error::Io(error) if matches!(error.kind(), NotFound | NotADirectory))
    }

    pub(crate) fn is_denial(&self) -> bool {
        matches!(self, Error::Io(error) if error.kind() == io::ErrorKind::PermissionDenied)
    }
}
