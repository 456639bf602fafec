//! The directory that a process's paths start from, and which symbolic links are trusted in it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use nix::fcntl::open;
use nix::sys::stat::Mode;

use super::resolve::{PATH_ONLY, SymlinkPolicy};
use super::user::User;

/// How many roots are held open at once, at two descriptors each.
const MAX_HELD_ROOTS: usize = 32;

/// The default is ours, for the paths that rprof's own user has chosen.
#[derive(Clone, Debug, Default)]
pub(crate) struct Root {
    directory: Directory,
    pub(super) links: SymlinkPolicy,
    /// Who can read the files that we may not.
    pub(super) user: Option<Arc<User>>,
}

#[derive(Clone, Debug, Default)]
enum Directory {
    #[default]
    Ours,
    /// Reachable even when its processes are gone.
    Held(Arc<HeldRoot>),
    /// Reachable while this process lives.
    Of(u32),
}

#[derive(Debug)]
struct HeldRoot {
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

impl Directory {
    fn of(pid: u32) -> io::Result<Directory> {
        static OURS: OnceLock<Option<RootKey>> = OnceLock::new();
        let key = root_key(&pid.to_string())?;
        if Some(key) == *OURS.get_or_init(|| root_key("self").ok()) {
            return Ok(Directory::Ours);
        }
        let mut held = held_roots();
        if let Some(root) = held.iter().filter_map(Weak::upgrade).find(|root| root.key == key) {
            return Ok(Directory::Held(root));
        }
        if held.len() >= MAX_HELD_ROOTS {
            return Ok(Directory::Of(pid));
        }
        let _namespace = File::open(format!("/proc/{pid}/ns/mnt"))?;
        let root = Arc::new(HeldRoot { key, directory: root_directory(pid)?, _namespace });
        held.push(Arc::downgrade(&root));
        Ok(Directory::Held(root))
    }
}

impl Root {
    /// Ours, for the paths that a target has chosen.
    pub fn of_target() -> Root {
        Root { links: SymlinkPolicy::ToOwnFiles, ..Root::default() }
    }

    /// Moves to where a process is now, unless it is gone or not ours to look at.
    pub fn follow(&mut self, pid: u32) -> io::Result<()> {
        self.directory = Directory::of(pid)?;
        Ok(())
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.directory, Directory::Ours)
    }

    /// Whether holding this keeps no mount namespace alive that the process does not.
    pub fn is_shared_with(&self, pid: u32) -> bool {
        match &self.directory {
            Directory::Ours => true,
            Directory::Held(root) => root_key(&pid.to_string()).is_ok_and(|key| key == root.key),
            Directory::Of(owner) => *owner == pid,
        }
    }

    /// `None` for ours.
    pub(super) fn open(&self) -> io::Result<Option<OwnedFd>> {
        Ok(match &self.directory {
            Directory::Ours => None,
            Directory::Held(root) => Some(root.directory.try_clone()?),
            Directory::Of(pid) => Some(root_directory(*pid)?),
        })
    }

    fn at(&self, directory: Directory) -> Root {
        Root { directory, ..self.clone() }
    }

    /// Those of all processes that are remembered.
    pub fn all_held(&self) -> Vec<Root> {
        let held = held_roots();
        held.iter().filter_map(Weak::upgrade).map(|it| self.at(Directory::Held(it))).collect()
    }

    /// This root, and then ours if that is another.
    pub fn and_ours(&self) -> impl Iterator<Item = Root> + use<> {
        let ours = (!self.is_ours()).then(|| self.at(Directory::Ours));
        std::iter::once(self.clone()).chain(ours)
    }
}
