//! Creates the files that rprof writes. Root often runs it in folders that others can write, so a
//! file appears whole or not at all, and never by way of another user's link.

mod destination;
mod path;
mod replace;
mod series;

use std::io;
use std::path::PathBuf;

pub use destination::Destination;
pub use path::OutputPath;
pub use replace::{Output, append, check_writable, create, displace, fill};
pub use series::Series;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another rprof is recording to {0}; choose another file with -o")]
    InUse(PathBuf),
    #[error("cannot write {path}")]
    Io { path: PathBuf, source: io::Error },
}
