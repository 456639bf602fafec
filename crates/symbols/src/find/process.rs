//! A process as seen from outside, and the files that it has mapped.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};
use rprof_profile::BuildId;

use super::place::Root;
use super::{Place, loaded, path_from};
use crate::{Binary, Error};

/// What has to be known of a process even when it is gone. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Process {
    pub(crate) pid: u32,
    pub(crate) root: Root,
    /// `None` if it was gone before it was seen.
    status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Status {
    /// The owner of the files that it creates.
    uid: u32,
    /// Its pid in its own namespace.
    inner_pid: u32,
    /// In clock ticks since boot. It tells the process from others with its pid.
    started: u64,
    /// Only its exit status is left.
    ended: bool,
}

/// A file that a process has mapped.
#[derive(Clone, Debug)]
pub struct MappedFile<'a> {
    /// As the kernel reports it, so it may end in ` (deleted)`.
    pub path: &'a Path,
    pub start: u64,
    pub end: u64,
    pub identity: Identity,
}

/// What the kernel says of a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(BuildId),
    Inode { major: u32, minor: u32, inode: u64 },
}

impl Process {
    pub fn capture(pid: u32) -> Process {
        Process { pid, root: Root::of(pid).unwrap_or_default(), status: Status::read(pid) }
    }

    /// Catches up with a change of user or namespace. False if the process has ended.
    pub(crate) fn refresh(&mut self) -> bool {
        let same = |now: &Status| self.status.is_some_and(|then| then.started == now.started);
        let Some(status) = Status::read(self.pid).filter(same).filter(|it| !it.ended) else {
            return false;
        };
        self.status = Some(status);
        self.root = Root::of(self.pid).unwrap_or_else(|| self.root.clone());
        true
    }

    /// Of a process that was never seen, our own user is assumed.
    pub(crate) fn uid(&self) -> u32 {
        self.status.map_or_else(|| nix::unistd::geteuid().as_raw(), |status| status.uid)
    }

    pub(crate) fn inner_pid(&self) -> u32 {
        self.status.map_or(self.pid, |status| status.inner_pid)
    }

    /// How long after boot it started.
    pub(crate) fn started(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.status?.started * 1000 / procfs::ticks_per_second()))
    }

    /// Opens the very file that was mapped, wherever it can still be had.
    pub fn open(&self, mapped: &MappedFile) -> Result<Binary, Error> {
        let reported = mapped.path.as_os_str().as_bytes();
        let path = path_from(reported.strip_suffix(b" (deleted)").unwrap_or(reported));
        // It may have entered another namespace since it was captured.
        let root = Root::of(self.pid).unwrap_or_else(|| self.root.clone());
        let in_proc = |name: &str| Place::ours(format!("/proc/{}/{name}", self.pid));
        let mapping = in_proc(&format!("map_files/{:x}-{:x}", mapped.start, mapped.end));
        // One that ended unseen may have lived in the container of another.
        let others = if self.status.is_none() { Root::all_held() } else { Vec::new() };
        let places = (root.and_ours().chain(others))
            .map(|root| root.place(path))
            .chain([mapping, in_proc("exe")])
            .chain(std::iter::once_with(|| self.descriptors_of(mapped.path)).flatten());

        let mut failure = None;
        for place in places {
            let home = if place.path == path { place.clone() } else { root.place(path) };
            match open_as(&place, &mapped.identity, home) {
                Err(error @ (Error::Replaced | Error::Io(_))) => failure.get_or_insert(error),
                result => return result,
            };
        }
        match loaded::copy(self.pid, mapped) {
            Some(result) => result,
            None => Err(failure.unwrap_or(Error::Replaced)),
        }
    }

    /// The process's descriptors of the file at `path`, such as a memfd.
    fn descriptors_of(&self, path: &Path) -> Vec<Place> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        let links = entries.flatten().map(|entry| entry.path());
        links
            .filter(|link| fs::read_link(link).is_ok_and(|to| to == path))
            .map(Place::ours)
            .collect()
    }
}

/// Opens the file at `place` if it has `identity`. `home` is where the process knows it to be.
fn open_as(place: &Place, identity: &Identity, home: Place) -> Result<Binary, Error> {
    match *identity {
        Identity::BuildId(ref id) => match Binary::map(&place.open()?, home) {
            Ok(binary) if binary.build_id() == Some(id) => Ok(binary),
            Err(error @ Error::Io(_)) => Err(error),
            _ => Err(Error::Replaced),
        },
        Identity::Inode { major, minor, inode } => {
            let metadata = place.metadata()?;
            if !metadata.is_file() {
                return Err(if metadata.ino() == inode { Error::NotElf } else { Error::Replaced });
            }
            let file = place.open()?;
            if !has_inode(&file, libc::makedev(major, minor), inode)? {
                return Err(Error::Replaced);
            }
            // A JIT compiler's file may be empty, or too large to map.
            let mut magic = [0; 4];
            if file.read_at(&mut magic, 0)? < magic.len() || magic != object::elf::ELFMAG {
                return Err(Error::NotElf);
            }
            Binary::map(&file, home)
        }
    }
}

fn has_inode(file: &File, device: u64, inode: u64) -> io::Result<bool> {
    let metadata = file.metadata()?;
    if (metadata.dev(), metadata.ino()) == (device, inode) {
        return Ok(true);
    }
    // These two give `stat` another device than they give mappings. With its `xino` option,
    // overlayfs also puts the number of the layer in the top bits of the inode.
    Ok(match fstatfs(file)?.filesystem_type() {
        BTRFS_SUPER_MAGIC => metadata.ino() == inode,
        OVERLAYFS_SUPER_MAGIC => metadata.ino() << 16 == inode << 16,
        _ => false,
    })
}

impl Status {
    fn read(pid: u32) -> Option<Status> {
        let read = |name| {
            let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (stat, status) = (read("stat")?, read("status")?);
        let last_of = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().last()?.parse().ok()
        };
        // The name, in parentheses, is the second field. The state is next, and the start is 22nd.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        Some(Status {
            ended: fields.next()? == "Z" && last_of("Threads:")? == 1,
            started: fields.nth(18)?.parse().ok()?,
            uid: last_of("Uid:")?,
            inner_pid: last_of("NSpid:").unwrap_or(pid),
        })
    }
}
