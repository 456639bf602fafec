//! Paths in our own file system or a target's, and how to open them without blocking.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::resolve::{SymlinkPolicy, resolve};
use super::root::Root;
use super::user::User;
use crate::Error;

/// Where a file is, or was.
#[derive(Clone, Debug, Default)]
pub(crate) struct RootedPath {
    pub root: Root,
    pub path: PathBuf,
}

impl Root {
    pub fn join(&self, path: impl Into<PathBuf>) -> RootedPath {
        RootedPath { root: self.clone(), path: path.into() }
    }
}

impl RootedPath {
    pub fn ours(path: impl Into<PathBuf>) -> RootedPath {
        Root::default().join(path)
    }

    pub fn of(file: &File) -> RootedPath {
        RootedPath::ours(fs::read_link(descriptor_path(file)).unwrap_or_default())
    }

    /// `path`, taken from the directory that this file is really in.
    pub fn beside(&self, path: &Path) -> RootedPath {
        let real = self.root.is_ours().then(|| self.path.canonicalize().ok()).flatten();
        self.root.join(real.as_ref().unwrap_or(&self.path).with_file_name("").join(path))
    }

    /// For a file without a build id or checksum: no other user's link is followed to it.
    pub fn without_links(mut self) -> RootedPath {
        self.root.links = SymlinkPolicy::None;
        self
    }

    /// Does `work` on the file, and again as the target's user if root is turned away.
    pub(crate) fn access<T: Send>(
        &self,
        work: impl Fn() -> Result<T, Error> + Sync,
    ) -> Result<T, Error> {
        let result = work();
        let is_a_targets = self.root.links != SymlinkPolicy::All;
        if !(result.as_ref().is_err_and(Error::is_denial)
            && is_a_targets
            && nix::unistd::geteuid().is_root())
        {
            return result;
        }
        let retried = match &self.root.user {
            Some(user) => user.run(&work),
            None => User::of_mount(&self.path).and_then(|user| user.run(&work)),
        };
        retried.unwrap_or_else(|| {
            log::debug!("{self} is refused to root, and cannot be opened as the target's user");
            result
        })
    }

    /// Opens a regular file. Anything else is left unopened, because opening a FIFO blocks and
    /// opening a device can have effects.
    pub fn open(&self) -> io::Result<File> {
        let located = self.locate()?;
        if !located.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        // Without O_NONBLOCK, a lease on the file would make us wait.
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        Ok(open(descriptor_path(&located).as_str(), flags, Mode::empty())?.into())
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.locate()?.metadata()
    }

    fn locate(&self) -> io::Result<File> {
        resolve(self.root.open()?, &self.path, self.root.links)
    }
}

impl fmt::Display for RootedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let root = if self.root.is_ours() { "" } else { " in the target's root" };
        write!(f, "{:?}{root}", self.path)
    }
}

pub(crate) fn path_from(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
