//! Paths in our own file system or a target's, and how to open them without blocking.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2};
use nix::sys::stat::Mode;

/// How many roots are held open at once, at two descriptors each.
const MAX_HELD_ROOTS: usize = 32;

const PATH_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// The directory that paths start from.
#[derive(Clone, Debug, Default)]
pub(crate) enum Root {
    #[default]
    Ours,
    /// Reachable even when its processes are gone.
    Held(Arc<HeldRoot>),
    /// Reachable while this process lives.
    Of(u32),
}

#[derive(Debug)]
pub(crate) struct HeldRoot {
    key: RootKey,
    directory: OwnedFd,
    /// Keeps the mounts below the directory attached.
    _namespace: File,
}

/// The inode of a mount namespace, and the device and inode of a directory in it.
type RootKey = (u64, u64, u64);

fn root_key(process: &str) -> io::Result<RootKey> {
    let directory = fs::metadata(format!("/proc/{process}/root"))?;
    let namespace = fs::metadata(format!("/proc/{process}/ns/mnt"))?;
    Ok((namespace.ino(), directory.dev(), directory.ino()))
}

fn held_roots() -> MutexGuard<'static, Vec<Weak<HeldRoot>>> {
    static HELD: Mutex<Vec<Weak<HeldRoot>>> = Mutex::new(Vec::new());
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    held.retain(|root| root.strong_count() > 0);
    held
}

fn root_directory(pid: u32) -> nix::Result<OwnedFd> {
    open(format!("/proc/{pid}/root").as_str(), PATH_ONLY, Mode::empty())
}

impl Root {
    /// `None` if the process is gone, or not ours to look at.
    pub fn of(pid: u32) -> Option<Root> {
        static OURS: OnceLock<Option<RootKey>> = OnceLock::new();
        let key = root_key(&pid.to_string()).ok()?;
        if Some(key) == *OURS.get_or_init(|| root_key("self").ok()) {
            return Some(Root::Ours);
        }
        let mut held = held_roots();
        if let Some(root) = held.iter().filter_map(Weak::upgrade).find(|root| root.key == key) {
            return Some(Root::Held(root));
        }
        if held.len() >= MAX_HELD_ROOTS {
            return Some(Root::Of(pid));
        }
        let _namespace = File::open(format!("/proc/{pid}/ns/mnt")).ok()?;
        let root = Arc::new(HeldRoot { key, directory: root_directory(pid).ok()?, _namespace });
        held.push(Arc::downgrade(&root));
        Some(Root::Held(root))
    }

    /// Those of all processes that are remembered.
    pub fn all_held() -> Vec<Root> {
        held_roots().iter().filter_map(Weak::upgrade).map(Root::Held).collect()
    }

    pub fn place(&self, path: impl Into<PathBuf>) -> RootedPath {
        RootedPath { root: self.clone(), path: path.into() }
    }

    /// This root, and then ours if that is another.
    pub fn and_ours(&self) -> impl Iterator<Item = Root> + use<> {
        let ours = (!matches!(self, Root::Ours)).then_some(Root::Ours);
        std::iter::once(self.clone()).chain(ours)
    }
}

/// Where a file is, or was.
#[derive(Clone, Debug, Default)]
pub(crate) struct RootedPath {
    pub root: Root,
    pub path: PathBuf,
}

impl RootedPath {
    pub fn ours(path: impl Into<PathBuf>) -> RootedPath {
        Root::Ours.place(path)
    }

    pub fn of(file: &File) -> RootedPath {
        RootedPath::ours(fs::read_link(descriptor_path(file)).unwrap_or_default())
    }

    /// `path`, taken from the directory that this file is really in.
    pub fn beside(&self, path: &Path) -> RootedPath {
        let real = matches!(self.root, Root::Ours).then(|| self.path.canonicalize().ok()).flatten();
        self.root.place(real.as_ref().unwrap_or(&self.path).with_file_name("").join(path))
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
        let located = match &self.root {
            Root::Ours => open(&self.path, PATH_ONLY, Mode::empty()),
            Root::Held(root) => locate_in(&root.directory, &self.path),
            Root::Of(pid) => locate_in(&root_directory(*pid)?, &self.path),
        };
        Ok(located?.into())
    }
}

/// Resolves `path` as a process with that root would, so that no symbolic link leads out of it.
fn locate_in(root: &OwnedFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(PATH_ONLY).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    match openat2(root, path, how) {
        // Linux before 5.6, or a seccomp filter of that age.
        Err(Errno::ENOSYS | Errno::EPERM) => {
            let relative = path.strip_prefix("/").unwrap_or(path);
            openat(root, relative, PATH_ONLY | OFlag::O_NOFOLLOW, Mode::empty())
        }
        located => located,
    }
}

pub(crate) fn path_from(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
