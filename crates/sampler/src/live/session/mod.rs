//! A recording in progress.

mod parts;
mod probe_controller;
mod start;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
pub use parts::PartReader;
use probe_controller::ProbeController;
use rprof_profile::{EventId, IndexVec, Profile, Record, Run, Status};
use rprof_symbols::Progress;

use super::counters::Counters;
use super::host::LiveHost;
use super::off_cpu_stacks::OffCpuStacks;
use super::plan::Notice;
use super::probes::Probes;
use super::rings::Rings;
use super::target::Awaited;
use super::{Error, now, proc};
use crate::decode::Layout;
use crate::output::Output;
use crate::{OutputError, Payload, Recorder};

/// The first flush comes early, so that debug files are opened while the target still runs.
const FIRST_FLUSH: Duration = Duration::from_millis(100);
/// With the longest wait, this keeps the file less than a second behind.
const FLUSH_INTERVAL: Duration = Duration::from_millis(800);
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// How it is going.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub samples: u64,
    pub cut: u64,
    pub lost: u64,
}

pub struct Session {
    pub run: Run,
    pub notices: Vec<Notice>,
    layouts: IndexVec<EventId, Layout>,
    rings: Rings,
    counters: Counters,
    awaited: Vec<Awaited>,
    /// Becomes readable when the timer exits.
    timer: Option<OwnedFd>,
    recorder: Recorder,
    host: LiveHost,
    off_cpu_stacks: OffCpuStacks,
    probe_controller: ProbeController,
    part_reader: Option<PartReader>,
    /// Whether the sampling events are enabled.
    is_sampling: bool,
    output: Output,
    path: std::path::PathBuf,
    next_flush: Duration,
}

impl Session {
    /// Pauses or resumes.
    pub fn set_sampling(&mut self, on: bool) -> Result<(), Error> {
        self.drain();
        self.recorder.triggers.set_paused(!on);
        let needed = self.recorder.triggers.needs_samples();
        if needed == self.is_sampling { Ok(()) } else { self.switch_events(needed) }
    }

    fn switch_events(&mut self, on: bool) -> Result<(), Error> {
        self.is_sampling = on;
        self.counters.set_enabled(on).map_err(Error::system("switch the events"))?;
        if on {
            // Disabled events report no mappings.
            self.recorder.doubt_mappings();
        }
        self.off_cpu_stacks.set_sampling(on, &mut self.recorder, &mut self.host);
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(now() - self.run.clock_start)
    }

    pub fn counts(&self) -> Counts {
        let lost = self.recorder.tallies.iter().map(|tally| tally.lost).sum();
        Counts { samples: self.recorder.sample_count, cut: self.recorder.cut_count, lost }
    }

    /// The bytes of ring for each CPU.
    pub fn ring_size(&self) -> usize {
        self.rings.size()
    }

    /// Whether the target is gone, or the file can take no more.
    pub fn is_over(&self) -> bool {
        self.awaited.is_empty() || self.output.has_failed()
    }

    /// Records for a moment: at most for `limit`, or until one of `wakers` is readable.
    pub fn step(&mut self, wakers: &[BorrowedFd], limit: Duration) -> Result<(), Error> {
        // Cut samples teach how to get the later ones whole, so they are read promptly.
        let haste = if self.recorder.cut_count > 0 { 50 } else { 8 };
        let prompt = (self.elapsed() / haste).clamp(Duration::from_millis(1), LONGEST_WAIT);
        self.wait(wakers, prompt.min(limit)).map_err(Error::system("wait for samples"))?;
        self.drain_and_arm();
        let elapsed = self.elapsed();
        if elapsed >= self.next_flush {
            self.next_flush = elapsed + (3 * elapsed).min(FLUSH_INTERVAL);
            self.flush();
            self.output.write(Record::Status(self.status()));
        }
        Ok(())
    }

    fn wait(&mut self, wakers: &[BorrowedFd], timeout: Duration) -> nix::Result<()> {
        let exits = self.awaited.iter().filter_map(|awaited| match awaited {
            Awaited::Process(pidfd) => Some(pidfd.as_fd()),
            Awaited::Thread(_) | Awaited::Never => None,
        });
        let rings = self.rings.by_cpu().map(|(_, ring)| ring);
        let timer = self.timer.iter().map(OwnedFd::as_fd);
        let all = timer
            .chain(exits)
            .chain(rings)
            .chain(self.host.deep.waker())
            .chain(self.probe_controller.probes.iter().flat_map(Probes::wakers))
            .chain(wakers.iter().copied());
        let mut fds: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any() == Some(true)).collect();
        let mut exited = ready.into_iter();
        if self.timer.is_some() && exited.next() == Some(true) {
            self.awaited.clear();
        }
        self.awaited.retain(|awaited| match awaited {
            Awaited::Process(_) => exited.next() == Some(false),
            &Awaited::Thread(task) => proc::is_running(task),
            Awaited::Never => true,
        });
        Ok(())
    }

    fn drain(&mut self) {
        let horizon = now();
        self.rings.look();
        self.host.deep.begin_round();
        let mut has_samples = false;
        self.rings.drain(horizon, &self.layouts[0], |cpu, stamp, record| {
            let perf_record = match self.counters.event(stamp.id) {
                Some(event) => (self.layouts[event].decode(record, event))
                    .and_then(|perf_record| self.counters.admit(cpu, stamp.id, perf_record)),
                None => self.probe_controller.read(
                    cpu,
                    stamp,
                    record,
                    &mut self.recorder,
                    &mut self.host,
                ),
            };
            let Some(perf_record) = perf_record else { return };
            let is_sample = matches!(perf_record.payload, Payload::Sample(_));
            if let Payload::Exit | Payload::Comm { exec: true, .. } = perf_record.payload {
                self.host.deep.forget(perf_record.task.tid);
            }
            self.host.deep.cpu = cpu;
            self.probe_controller.observe(&perf_record, &self.recorder);
            self.recorder.observe(perf_record, &mut self.host);
            self.probe_controller.take_discoveries(&mut self.recorder, true);
            has_samples |= is_sample;
        });
        self.off_cpu_stacks.look(horizon, &mut self.recorder, &mut self.host);
        self.examine_losses();
        self.pass_on_ended();
        // Every exec in a launched family enables that process's events again.
        if has_samples && !self.recorder.triggers.needs_samples() {
            self.counters.set_enabled(false).ok();
        }
    }

    fn flush(&mut self) {
        self.pass_on_ended();
        self.own_up_to_missed_calls();
        let mut batch = self.recorder.flush();
        self.counters.scale(&mut batch.records, &mut self.recorder.tallies);
        self.output.add(batch);
    }

    fn status(&self) -> Status {
        let tallies = self.recorder.tallies.raw.clone();
        let (duration, calls_missed) = (now() - self.run.clock_start, self.may_have_missed_calls());
        Status { duration, finished: false, calls_missed, tallies }
    }

    fn stop(&mut self) -> Result<(), Error> {
        if self.is_sampling {
            self.switch_events(false)?;
        }
        self.drain();
        self.probe_controller.probes = None;
        Ok(())
    }

    /// Stops sampling and completes the file. Returns the profile with its samples folded.
    pub fn finish(mut self, progress: &mut dyn FnMut(Progress)) -> Result<Profile, Error> {
        self.stop()?;
        self.flush();
        let mut status = Status { finished: true, ..self.status() };
        self.counters.complete(
            &mut status.tallies,
            &self.rings,
            self.probe_controller.may_have_hits(),
        );
        if self.recorder.triggers.dropped > 0 {
            status.forget_counts();
        }
        drop(self.counters);
        if let Some(read) = self.part_reader {
            self.output.last_inspection = Some(Box::new(move |profile| read(profile, None)));
        }
        let profile = self.output.finish(Record::Status(status), progress);
        Ok(profile.map_err(|source| OutputError::Io { path: self.path, source })?)
    }
}
