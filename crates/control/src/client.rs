//! Finds running recordings and sends them commands.

use std::fs;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::message::{receive, send};
use crate::socket::{PATIENCE, PREFIX, by_short_path, peer};
use crate::{Answer, Command, RecorderIdentity};

/// Room for the deep stacks of thousands of threads.
const LONGEST_ANSWER: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot look for recordings in {0:?}")]
    Directory(PathBuf, #[source] io::Error),
    #[error("the rprof with pid {0} does not answer; is it stopped?")]
    Silent(String),
    #[error("cannot talk to the rprof with pid {0}")]
    Broken(String, #[source] io::Error),
    #[error("{0}")]
    Refused(String),
}

/// A recording that has answered.
pub struct Connection {
    pub identity: RecorderIdentity,
    directory: PathBuf,
    name: String,
}

/// The recordings in `directory` that this user may control. Those that are likely to have to do
/// with `pid` come first, since one that is stopped takes a while to give up on.
pub fn discover(
    directory: &Path,
    pid: Option<u32>,
) -> Result<impl Iterator<Item = Result<Connection, Error>>, Error> {
    let entries = fs::read_dir(directory).map_err(|it| Error::Directory(directory.into(), it))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with(PREFIX)).collect();
    let owner = |name: &String| fs::symlink_metadata(directory.join(name)).map(|it| it.uid()).ok();
    let mention = format!("-{}-", pid.unwrap_or(0));
    let is_ours = |name: &String| owner(name) == Some(geteuid().as_raw());
    names.sort_by_cached_key(|name| (!name.contains(&mention), !is_ours(name), name.clone()));
    let greet = |name: String| {
        let greeted = greeting(connect(directory, &name).ok()?);
        Some(match greeted {
            Ok((identity, _)) => Ok(Connection { identity, directory: directory.into(), name }),
            Err(error) => Err(failure(&name, error)),
        })
    };
    Ok(names.into_iter().filter_map(greet))
}

impl Connection {
    /// Returns once the command has taken effect, however long that takes.
    pub fn send(&self, command: &Command) -> Result<Answer, Error> {
        let exchange = || {
            let (_, stream) = greeting(connect(&self.directory, &self.name)?)?;
            send(stream.get_ref(), command)?;
            stream.get_ref().set_read_timeout(None)?;
            receive(stream, LONGEST_ANSWER)
        };
        match exchange().map_err(|error| failure(&self.name, error))? {
            Answer::Failed(cause) => Err(Error::Refused(cause)),
            answer => Ok(answer),
        }
    }
}

/// Fails for what a killed recorder left, and for what belongs to another user.
fn connect(directory: &Path, name: &str) -> io::Result<UnixStream> {
    if fs::symlink_metadata(directory.join(name))?.is_symlink() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let stream = by_short_path(directory, name, |path| UnixStream::connect(path))?;
    let is_ours = geteuid().is_root() || peer(&stream)? == geteuid().as_raw();
    is_ours.then_some(stream).ok_or(ErrorKind::PermissionDenied.into())
}

fn greeting(stream: UnixStream) -> io::Result<(RecorderIdentity, BufReader<UnixStream>)> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut stream = BufReader::new(stream);
    Ok((receive(&mut stream, LONGEST_ANSWER)?, stream))
}

fn failure(name: &str, error: io::Error) -> Error {
    let pid = name[PREFIX.len()..].chars().take_while(char::is_ascii_digit).collect();
    match error.kind() {
        ErrorKind::WouldBlock => Error::Silent(pid),
        _ => Error::Broken(pid, error),
    }
}
