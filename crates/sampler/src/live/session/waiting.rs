//! When the recorder sleeps, and what wakes it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::{LONGEST_WAIT, Session};
use crate::live::probes::Probes;
use crate::live::target::Awaited;
use crate::live::{now, proc};

/// After a round with this many side-band records, more wake the recorder only after a pause, in
/// nanoseconds. It grows to the longer one while the target switches often and starts nothing.
const MANY_RECORDS: u32 = 16;
const PAUSES: [u64; 2] = [500_000, 16_000_000];

/// Where any record wakes the recorder, so do those of its own preempting of the target. It pauses
/// after this many rounds in which no thread has blocked.
const FRUITLESS_ROUNDS: u32 = 8;
const FRUITLESS_PAUSE: u64 = 20_000_000;

/// How the latest rounds went.
pub struct Listening {
    /// When the round under way has to end.
    pub deadline: u64,
    /// The latest one left records unread.
    pub is_behind: bool,
    /// It told of threads that have started.
    pub has_starts: bool,
    pub side_band_records: u32,
    pub rounds_without_waits: u32,
    pause: u64,
}

impl Default for Listening {
    fn default() -> Self {
        let (is_behind, has_starts, side_band_records, rounds_without_waits, pause) =
            Default::default();
        Self {
            deadline: u64::MAX,
            is_behind,
            has_starts,
            side_band_records,
            rounds_without_waits,
            pause,
        }
    }
}

impl Session {
    pub(super) fn wait(&mut self, wakers: &[BorrowedFd], limit: Duration) -> nix::Result<()> {
        let is_congested = self.output.is_congested();
        let timeout = if is_congested {
            LONGEST_WAIT
        } else if self.listening.is_behind || self.is_sampling && self.sampling.is_adapting() {
            Duration::ZERO
        } else {
            // Cut samples teach how to get the later ones whole, so they are read promptly.
            let haste = if self.recorder.cut_count > 0 { 50 } else { 8 };
            (self.elapsed() / haste).clamp(Duration::from_millis(1), LONGEST_WAIT)
        };
        let (timeout, began) = (timeout.min(limit), now());
        let chases_waits = self.sampling.plan().chases_waits();
        let listening = &mut self.listening;
        listening.rounds_without_waits = listening.rounds_without_waits.saturating_add(1);
        listening.pause = match std::mem::take(&mut listening.side_band_records) {
            ..MANY_RECORDS => 0,
            _ if listening.has_starts => PAUSES[0],
            _ => (2 * listening.pause).clamp(PAUSES[0], PAUSES[1]),
        };
        let pause = match chases_waits {
            true if listening.rounds_without_waits > FRUITLESS_ROUNDS => FRUITLESS_PAUSE,
            true => 0,
            false => listening.pause,
        };
        let pause = Duration::from_nanos(pause).min(timeout);
        let is_paused = |has_samples: bool| is_congested || chases_waits || !has_samples;
        if pause.is_zero() || !self.poll(wakers, pause, |has_samples| !is_paused(has_samples))? {
            let left = timeout.saturating_sub(Duration::from_nanos(now() - began));
            self.poll(wakers, left, |_| !is_congested)?;
        }
        Ok(())
    }

    /// `is_heard` is told whether a ring has samples. Returns whether anything happened.
    fn poll(
        &mut self,
        wakers: &[BorrowedFd],
        timeout: Duration,
        is_heard: impl Fn(bool) -> bool,
    ) -> nix::Result<bool> {
        let exits = self.awaited.iter().filter_map(|awaited| match awaited {
            Awaited::Process(pidfd) => Some(pidfd.as_fd()),
            Awaited::Thread(_) | Awaited::Descendants | Awaited::Never => None,
        });
        let rings = self.rings.all().filter(|(ring, _)| is_heard(ring.has_samples));
        let timer = self.timer.iter().map(OwnedFd::as_fd);
        let probes = self.probe_controller.probes.iter().flat_map(Probes::wakers);
        let others = self.host.deep.waker().into_iter().chain(probes);
        let all = timer
            .chain(exits)
            .chain(rings.map(|(_, ring)| ring))
            .chain(others.filter(|_| !self.output.is_congested()))
            .chain(wakers.iter().copied());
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
