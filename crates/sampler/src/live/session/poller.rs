//! When the recorder sleeps, and what wakes it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::Task;
use crate::live::rings::{Origin, Rings};
use crate::live::{now, proc};

pub const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// After a round with this many side-band records, more wake the recorder only after a pause. It
/// doubles from the shortest, in nanoseconds, for as long as that goes on.
const MANY_RECORDS: u32 = 16;
const SHORTEST_PAUSE: u64 = 500_000;

/// Where any record wakes the recorder, so do those of its own preempting of the target. It pauses
/// after this many rounds in which no thread has blocked. The pause doubles up to the longest.
const FRUITLESS_ROUNDS: u32 = 8;
const FRUITLESS_PAUSE: u64 = 20_000_000;
const DOUBLINGS: u32 = 7;

/// Something that has to end for the target to be gone.
pub enum Awaited {
    /// Its pidfd becomes readable.
    Process(OwnedFd),
    Thread(Task),
    /// Whatever the others have started.
    Descendants,
    Never,
}

#[derive(Default)]
pub struct Poller {
    pub awaited: Vec<Awaited>,
    /// The pidfd of a command whose exit ends the recording.
    pub timer: Option<OwnedFd>,
    /// See [`EventPlan::reads_blocked_stacks`](crate::live::events::plan::EventPlan::reads_blocked_stacks).
    pub wakes_at_each_record: bool,
    /// For how many nanoseconds side-band records may be left unread.
    pub longest_pause: u64,
    /// Since the latest wait.
    pub side_band_records: u32,
    pub rounds_without_waits: u32,
    pause: u64,
}

impl Poller {
    /// Sleeps until one of `wakers` is readable, a ring needs reading, the target ends, or `timeout`.
    pub fn wait(
        &mut self,
        rings: &Rings,
        wakers: &[BorrowedFd],
        timeout: Duration,
    ) -> nix::Result<()> {
        let began = now();
        self.rounds_without_waits = self.rounds_without_waits.saturating_add(1);
        self.pause = match std::mem::take(&mut self.side_band_records) {
            ..MANY_RECORDS => 0,
            _ => (2 * self.pause).min(self.longest_pause).max(SHORTEST_PAUSE),
        };
        let pause = match self.rounds_without_waits.checked_sub(FRUITLESS_ROUNDS) {
            _ if !self.wakes_at_each_record => self.pause,
            // It grows slowly, since a thread that yields a few times is about to block.
            Some(more) => FRUITLESS_PAUSE >> DOUBLINGS.saturating_sub(more),
            None => 0,
        };
        let pause = Duration::from_nanos(pause).min(timeout);
        let is_prompt = |ring: Origin| self.wakes_at_each_record && ring.has_side_band;
        let with_rings = |has_all: bool| {
            let rings = rings.all().filter(|&(it, _)| has_all || it.has_samples && !is_prompt(it));
            Vec::from_iter(rings.map(|(_, ring)| ring).chain(wakers.iter().copied()))
        };
        let (filling, all) = (with_rings(false), with_rings(true));
        if pause.is_zero() || !self.poll(&filling, pause)? {
            let left = timeout.saturating_sub(Duration::from_nanos(now() - began));
            self.poll(&all, left)?;
        }
        Ok(())
    }

    /// The same, without the rings. Returns whether anything happened.
    pub fn poll(&mut self, wakers: &[BorrowedFd], timeout: Duration) -> nix::Result<bool> {
        let exits = self.awaited.iter().filter_map(|awaited| match awaited {
            Awaited::Process(pidfd) => Some(pidfd.as_fd()),
            Awaited::Thread(_) | Awaited::Descendants | Awaited::Never => None,
        });
        let all = self.timer.iter().map(OwnedFd::as_fd).chain(exits).chain(wakers.iter().copied());
        let mut fds: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any() == Some(true)).collect();
        let mut exited = ready.iter().copied();
        if self.timer.is_some() && exited.next() == Some(true) {
            self.awaited.clear();
        }
        self.awaited.retain(|awaited| match awaited {
            Awaited::Process(_) => exited.next() == Some(false),
            &Awaited::Thread(task) => proc::is_running(task),
            Awaited::Descendants | Awaited::Never => true,
        });
        Ok(ready.contains(&true))
    }
}
