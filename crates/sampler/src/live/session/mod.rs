//! A recording in progress.

mod deep_stacks;
mod parts;
mod probe_controller;
mod protected;
mod start;
mod waiting;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use deep_stacks::Copying;
pub use parts::PartReader;
use probe_controller::ProbeController;
use rprof_profile::{Profile, ProtectedProgram, Record, Run, Status};
use rprof_symbols::Progress;
use waiting::Listening;

use super::host::LiveHost;
use super::off_cpu_stacks::OffCpuStacks;
use super::plan::Notice;
use super::rings::{Entry, Rings};
use super::sampling::{Sampling, Wiring};
use super::target::Awaited;
use super::{Error, now, proc};
use crate::output::{Output, Patience};
use crate::{OutputError, Payload, Recorder, Switch, Task};

/// The first flush comes early, so that debug files are opened while the target still runs.
const FIRST_FLUSH: Duration = Duration::from_millis(100);
/// With the longest wait, this keeps the file less than a second behind.
const FLUSH_INTERVAL: Duration = Duration::from_millis(800);
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// A step reads records for at most this many nanoseconds, so that a request to stop is heard.
const LONGEST_ROUND: u64 = 50_000_000;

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
    /// Time zero, on the clock of the samples.
    clock_start: u64,
    rings: Rings,
    sampling: Sampling,
    listening: Listening,
    awaited: Vec<Awaited>,
    /// Becomes readable when the timer exits.
    timer: Option<OwnedFd>,
    recorder: Recorder,
    host: LiveHost,
    copying: Copying,
    off_cpu_stacks: OffCpuStacks,
    probe_controller: ProbeController,
    part_reader: Option<PartReader>,
    /// Whether the sampling events are enabled.
    is_sampling: bool,
    /// Whether the target was launched, and sampled from its start.
    is_from_start: bool,
    /// Every record up to this time has been read.
    horizon: u64,
    /// The processes whose events have ended since the last round.
    detached: Vec<Task>,
    protected: Vec<ProtectedProgram>,
    output: Output,
    path: std::path::PathBuf,
    next_flush: Duration,
}

impl Session {
    /// Pauses or resumes.
    pub fn set_sampling(&mut self, on: bool) -> Result<(), Error> {
        self.drain();
        self.is_from_start = false;
        self.recorder.triggers.set_paused(!on);
        let needed = self.recorder.triggers.needs_samples();
        if needed == self.is_sampling { Ok(()) } else { self.switch_events(needed) }
    }

    fn switch_events(&mut self, on: bool) -> Result<(), Error> {
        self.sampling.set_enabled(on).map_err(Error::system("switch the events"))?;
        let time = now();
        if on {
            // Disabled events report no mappings.
            self.recorder.doubt_mappings();
        }
        self.is_sampling = on;
        self.off_cpu_stacks.set_sampling(on, &mut self.recorder, &mut self.host);
        if !on {
            self.drain();
            self.sampling.disabled(time);
        }
        Ok(())
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(now() - self.clock_start)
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
        self.wait(wakers, limit).map_err(Error::system("wait for samples"))?;
        // The rings' backlog has a bound, and past that the kernel counts what it loses.
        if self.output.is_congested() {
            return Ok(());
        }
        let elapsed = self.elapsed();
        let totals = (elapsed >= self.next_flush).then(|| self.sampling.totals(false));
        let began = now();
        self.listening.deadline = began + LONGEST_ROUND;
        self.drain_and_arm();
        self.listening.deadline = u64::MAX;
        let is_caught_up = self.horizon >= began;
        self.listening.is_behind = !is_caught_up;
        if is_caught_up && self.is_sampling {
            self.examine_detached();
            self.steer_copying();
            let wiring = Wiring { rings: &self.rings, program: self.host.deep.program() };
            self.listening.has_starts = self.sampling.adapt(self.horizon, wiring);
        }
        if is_caught_up && matches!(self.awaited[..], [Awaited::Descendants]) {
            self.look_for_descendants();
        }
        if let Some(totals) = totals {
            if is_caught_up {
                self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
            }
            self.next_flush = elapsed + (3 * elapsed).min(FLUSH_INTERVAL);
            self.flush();
            self.output.write(Record::Status(self.status()));
        }
        Ok(())
    }

    /// A thread that is found dead may have had a child since the rings were read.
    fn look_for_descendants(&mut self) {
        if !self.sampling.tasks().any(proc::is_alive) {
            let known = Vec::from_iter(self.sampling.tasks());
            self.drain();
            if self.sampling.tasks().all(|task| known.contains(&task)) {
                self.awaited.clear();
            }
        }
    }

    fn drain(&mut self) {
        let horizon = now();
        self.sampling.forecast(&self.rings);
        self.rings.look();
        self.host.deep.begin_round();
        let Session { rings, sampling, recorder, host, probe_controller, .. } = self;
        let times = (horizon, self.listening.deadline);
        self.horizon = rings.drain(times, &sampling.layout(), |origin, entry| {
            let Entry::Record(stamp, raw, stands_for) = entry else {
                return sampling.lost(origin, None);
            };
            self.listening.side_band_records += u32::from(!origin.has_samples);
            if let Some(count) = raw.lost() {
                sampling.lost(origin, Some(stamp.time));
                self.off_cpu_stacks.has_lost = true;
                if origin.has_samples {
                    recorder.tallies[sampling.samples_lost(origin.cpu, stamp, count)].lost += count;
                }
                // Probes have side-band records of their own, among the samples.
                if origin.has_side_band || !self.is_sampling {
                    recorder.doubt_mappings();
                }
                return;
            }
            let record = if sampling.owns(stamp.id) {
                sampling.admit(origin.cpu, stamp, raw, stands_for)
            } else {
                if raw.is_sample() {
                    sampling.probe_hit(origin.cpu, stamp.time);
                    sampling.pass_on_gaps(recorder, host);
                }
                probe_controller.read(origin.cpu, stamp, raw, recorder, host)
            };
            let Some(record) = record else { return sampling.pass_on_gaps(recorder, host) };
            let task = record.task;
            match record.payload {
                Payload::Exit => {
                    host.deep.forget(task.tid);
                    let is_news = sampling.exited(task, record.time);
                    self.detached.extend((is_news && task.tid == task.pid).then_some(task));
                }
                Payload::Fork { .. } | Payload::Comm { exec: true, .. } => {
                    host.deep.forget(task.tid)
                }
                Payload::Switch(Switch::Blocked) => self.listening.rounds_without_waits = 0,
                _ => {}
            }
            sampling.pass_on_gaps(recorder, host);
            host.deep.cpu = origin.cpu;
            probe_controller.observe(&record, recorder);
            recorder.observe(record, host);
            probe_controller.take_discoveries(recorder, true);
        });
        if self.is_sampling && self.horizon == horizon {
            sampling.end_round(horizon);
        }
        sampling.pass_on_gaps(recorder, host);
        self.off_cpu_stacks.look(self.horizon, recorder, host);
        self.examine_losses();
        self.pass_on_ended();
    }

    fn flush(&mut self) {
        self.pass_on_ended();
        self.own_up_to_missed_calls();
        let mut batch = self.recorder.flush();
        self.sampling.scale(&mut batch.records, &mut self.recorder.tallies);
        self.output.add(batch);
    }

    fn status(&self) -> Status {
        Status {
            duration: now() - self.clock_start,
            calls_missed: self.may_have_missed_calls(),
            partial: !self.is_from_start
                || self.recorder.triggers.dropped > 0
                || !self.awaited.is_empty(),
            protected: self.protected.clone(),
            tallies: self.recorder.tallies.raw.clone(),
            ..Status::default()
        }
    }

    fn stop(&mut self) -> Result<(), Error> {
        if self.is_sampling {
            self.sampling.read_cpu_time();
            self.switch_events(false)?;
        }
        self.drain();
        self.probe_controller.probes = None;
        Ok(())
    }

    /// The names of the processes that a launched or attached one has left behind.
    fn outliving(&self) -> Vec<String> {
        let processes = self.sampling.tasks().filter(|task| task.tid == task.pid);
        let is_left = |&task: &Task| !self.run.pids.contains(&task.pid) && proc::is_alive(task);
        let mut names = Vec::from_iter(processes.filter(is_left).filter_map(proc::thread_name));
        names.sort_unstable();
        names
    }

    /// Stops sampling and completes the file. Returns the profile with its samples folded.
    /// `progress` is called at least once a second.
    pub fn finish(
        mut self,
        progress: &mut dyn FnMut(Progress) -> Patience,
    ) -> Result<Profile, Error> {
        self.stop()?;
        self.examine_detached();
        let totals = self.sampling.totals(true);
        self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
        self.flush();
        let has_ended = self.awaited.is_empty() && self.timer.is_none();
        let outliving = if has_ended { self.outliving() } else { Vec::new() };
        let mut status = Status { finished: true, outliving, ..self.status() };
        let with_hits = self.probe_controller.may_have_hits();
        self.sampling.complete(&mut status.tallies, &self.rings, with_hits);
        if self.recorder.triggers.dropped > 0 {
            status.forget_counts();
        }
        drop(self.sampling);
        if let Some(read) = self.part_reader {
            self.output.last_inspection = Some(Box::new(move |profile| read(profile, None)));
        }
        let profile = self.output.finish(Record::Status(status), progress);
        Ok(profile.map_err(|source| OutputError::Io { path: self.path, source })?)
    }
}
