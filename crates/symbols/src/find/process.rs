//! A process as seen from outside.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use super::root::Root;
use super::user::User;
use crate::{Binary, procfs};

/// What has to be known of a process even when it is gone. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Process {
    pub(crate) pid: u32,
    pub(crate) root: Root,
    seen: Seen,
}

#[derive(Clone, Debug)]
enum Seen {
    Alive(Status),
    /// It ended during the recording, before it could be looked at.
    TooLate,
    /// It is from an earlier recording, so its pid may be another's by now.
    Never,
}

#[derive(Clone, Debug)]
struct Status {
    /// The owner of the files that it creates.
    user: Arc<User>,
    /// Its pid in its own namespace.
    inner_pid: u32,
    /// Since boot. It tells the process from others with its pid.
    started: Duration,
    /// Only its exit status is left.
    ended: bool,
}

impl Process {
    pub fn capture(pid: u32) -> Process {
        let mut process = Process { pid, root: Root::of_target(), seen: Seen::TooLate };
        if let Some(status) = Status::read(pid)
            && let Err(error) = process.update(status)
            && error.kind() != io::ErrorKind::NotFound
        {
            log::debug!("the files of process {pid} are looked for in our own root: {error}");
        }
        process
    }

    /// A process of an earlier recording. Only the files that it left are looked at.
    pub fn ended(pid: u32) -> Process {
        Process { pid, root: Root::of_target(), seen: Seen::Never }
    }

    /// After an error the root is the one from before.
    fn update(&mut self, status: Status) -> io::Result<()> {
        self.root.user = Some(status.user.clone()).filter(|user| user.uid != 0);
        self.seen = Seen::Alive(status);
        self.root.follow(self.pid)
    }

    fn status(&self) -> Option<&Status> {
        match &self.seen {
            Seen::Alive(status) => Some(status),
            Seen::TooLate | Seen::Never => None,
        }
    }

    /// Whether it could be looked at while it ran.
    pub(super) fn was_seen(&self) -> bool {
        self.status().is_some_and(|status| !status.ended)
    }

    pub(super) fn is_from_earlier_recording(&self) -> bool {
        matches!(self.seen, Seen::Never)
    }

    /// Catches up with a change of user or namespace. False if the process has ended.
    pub(crate) fn refresh(&mut self) -> bool {
        let Some(then) = self.status() else { return false };
        let lives = |now: &Status| now.started == then.started && !now.ended;
        Status::read(self.pid).filter(lives).map(|now| self.update(now)).is_some()
    }

    /// Whether this process, and a `binary` that was opened for it, keep no mount namespace alive
    /// that the process `pid` does not.
    pub fn shares_root(&self, binary: &Binary, pid: u32) -> bool {
        let mut roots = binary.path().map(|path| &path.root).into_iter().chain([&self.root]);
        roots.all(|root| root.is_shared_with(pid))
    }

    /// Of a process that was never seen, our own user is assumed.
    pub(crate) fn uid(&self) -> u32 {
        self.status().map_or_else(|| nix::unistd::geteuid().as_raw(), |status| status.user.uid)
    }

    pub(crate) fn inner_pid(&self) -> u32 {
        self.status().map_or(self.pid, |status| status.inner_pid)
    }

    /// The least and the most that its age can be. `None` if it was never seen.
    pub(crate) fn age(&self) -> Option<(Duration, Duration)> {
        let now = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
        let most = now.saturating_sub(self.status()?.started);
        Some((most.saturating_sub(procfs::TICK), most))
    }

    /// The earliest that it can have started. The recording began at `clock_start`, in nanoseconds
    /// on `CLOCK_MONOTONIC`.
    pub(crate) fn earliest_start(&self, clock_start: u64) -> SystemTime {
        if self.is_from_earlier_recording() {
            return SystemTime::UNIX_EPOCH;
        }
        let recorded = || Duration::from_nanos(crate::clock::now().saturating_sub(clock_start));
        SystemTime::now() - self.age().map_or_else(recorded, |(_, most)| most)
    }
}

impl Status {
    fn read(pid: u32) -> Option<Status> {
        let (stat, status) = (procfs::Stat::read(pid)?, procfs::Status::read(pid)?);
        let last_of = |key| status.numbers(key).next_back();
        let groups = status.numbers("Groups").collect();
        Some(Status {
            ended: stat.state()? == 'Z' && last_of("Threads")? == 1,
            started: stat.time(22)?,
            user: Arc::new(User { uid: last_of("Uid")?, gid: last_of("Gid")?, groups }),
            inner_pid: last_of("NSpid").unwrap_or(pid),
        })
    }
}
