//! A process as seen from outside, and the files that it has mapped.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};
use nix::time::ClockId;
use rprof_profile::BuildId;

use super::place::Root;
use super::{RootedPath, loaded, path_from};
use crate::{Binary, Error};

/// What has to be known of a process even when it is gone. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Process {
    pub(crate) pid: u32,
    pub(crate) root: Root,
    seen: Seen,
}

#[derive(Clone, Copy, Debug)]
enum Seen {
    Alive(Status),
    /// It ended during the recording, before it could be looked at.
    TooLate,
    /// It is from an earlier recording, so its pid may be another's by now.
    Never,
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
        let root = Root::of(pid).unwrap_or_default();
        Process { pid, root, seen: Status::read(pid).map_or(Seen::TooLate, Seen::Alive) }
    }

    /// A process of an earlier recording. Only the files that it left are looked at.
    pub fn ended(pid: u32) -> Process {
        Process { pid, root: Root::Ours, seen: Seen::Never }
    }

    fn status(&self) -> Option<Status> {
        match self.seen {
            Seen::Alive(status) => Some(status),
            Seen::TooLate | Seen::Never => None,
        }
    }

    /// Catches up with a change of user or namespace. False if the process has ended.
    pub(crate) fn refresh(&mut self) -> bool {
        let Some(then) = self.status() else { return false };
        let lives = |now: &Status| now.started == then.started && !now.ended;
        let Some(now) = Status::read(self.pid).filter(lives) else { return false };
        self.seen = Seen::Alive(now);
        self.root = Root::of(self.pid).unwrap_or_else(|| self.root.clone());
        true
    }

    /// Of a process that was never seen, our own user is assumed.
    pub(crate) fn uid(&self) -> u32 {
        self.status().map_or_else(|| nix::unistd::geteuid().as_raw(), |status| status.uid)
    }

    pub(crate) fn inner_pid(&self) -> u32 {
        self.status().map_or(self.pid, |status| status.inner_pid)
    }

    /// The earliest that it can have started. The recording began at `clock_start`, in nanoseconds
    /// on `CLOCK_MONOTONIC`.
    pub(crate) fn birth(&self, clock_start: u64) -> SystemTime {
        let (clock, started) = match self.seen {
            Seen::Alive(Status { started, .. }) => (
                ClockId::CLOCK_BOOTTIME,
                Duration::from_millis(started * 1000 / procfs::ticks_per_second()),
            ),
            Seen::TooLate => (ClockId::CLOCK_MONOTONIC, Duration::from_nanos(clock_start)),
            Seen::Never => return SystemTime::UNIX_EPOCH,
        };
        SystemTime::now()
            - clock.now().map_or(Duration::ZERO, Duration::from).saturating_sub(started)
    }

    /// Opens the very file that was mapped, wherever it can still be had.
    pub fn open(&self, mapped: &MappedFile) -> Result<Binary, Error> {
        let reported = mapped.path.as_os_str().as_bytes();
        let path = path_from(reported.strip_suffix(b" (deleted)").unwrap_or(reported));
        if matches!(self.seen, Seen::Never) {
            return open_as(&RootedPath::ours(path), &mapped.identity, RootedPath::ours(path));
        }
        // It may have entered another namespace since it was captured.
        let root = Root::of(self.pid).unwrap_or_else(|| self.root.clone());
        let in_proc = |name: &str| RootedPath::ours(format!("/proc/{}/{name}", self.pid));
        let mapping = in_proc(&format!("map_files/{:x}-{:x}", mapped.start, mapped.end));
        // One that ended unseen may have lived in the container of another.
        let others = if self.status().is_none() { Root::all_held() } else { Vec::new() };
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
    fn descriptors_of(&self, path: &Path) -> Vec<RootedPath> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        let links = entries.flatten().map(|entry| entry.path());
        links
            .filter(|link| fs::read_link(link).is_ok_and(|to| to == path))
            .map(RootedPath::ours)
            .collect()
    }
}

/// Opens the file at `place` if it has `identity`. `home` is where the process knows it to be.
fn open_as(place: &RootedPath, identity: &Identity, home: RootedPath) -> Result<Binary, Error> {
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
