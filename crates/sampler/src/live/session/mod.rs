//! A recording in progress.

mod attach;
mod backtrace;
mod controller;
mod exit_watch;
mod poller;
mod protected;
mod reading;
#[cfg(test)]
mod replay;
mod segments;
mod start;
mod unwinders;

use std::io;
use std::mem::take;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use backtrace::Backtrace;
pub use controller::Controller;
use exit_watch::ExitWatch;
use poller::{Awaited, LONGEST_WAIT, Poller};
use protected::Protected;
use rprof_address::RuntimeAddress;
use rprof_profile::{Action, Event, PartBoundary, Profile, Record, Run, Scope, Status, TimedCall};
use rprof_symbols::Progress;
use segments::Segments;
use unwinders::Unwinders;

use super::host::LiveHost;
use super::off_cpu::{FutexProbes, OffCpuStacks};
use super::probes::{ProbeRequest, Refusal};
use super::rings::Rings;
use super::sampling::{EventOutput, Sampling};
use super::{Diagnostic, Error, now, proc, target};
use crate::output::{Output, Patience, Writing};
use crate::{NoHooks, Recorder, Regions, Task};

/// The first flush comes early, so that debug files are opened while the target still runs.
const FIRST_FLUSH: Duration = Duration::from_millis(100);
/// With the longest wait, this keeps the file less than a second behind.
const FLUSH_INTERVAL: Duration = Duration::from_millis(800);

/// A step reads records for at most this many nanoseconds, so that a request to stop is heard.
const LONGEST_ROUND: u64 = 50_000_000;

/// How many samples there have been so far.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub samples: u64,
    pub truncated: u64,
    pub lost: u64,
}

/// Is shown the running total: before each boundary of a dump, and
/// without one at the end. It runs on the writer's thread.
pub type PartReader = Arc<dyn Fn(&mut Writing, Option<&PartBoundary>) + Send + Sync>;

/// What is left of a session.
pub struct Finished {
    /// The last segment, with its samples folded.
    pub profile: Profile,
    /// Of the last file.
    pub path: Option<PathBuf>,
    /// Of all segments.
    pub counts: Counts,
    pub diagnostics: Vec<Diagnostic>,
}

pub struct Session<C = NoHooks> {
    pub run: Run,
    /// Those that the caller has not taken yet.
    pub diagnostics: Vec<Diagnostic>,
    pub part_reader: Option<PartReader>,
    /// Of the recording, if it is kept.
    pub path: Option<PathBuf>,
    /// Time zero, on the clock of the samples.
    clock_start: u64,
    poller: Poller,
    rings: Rings,
    sampling: Sampling,
    recorder: Recorder<C>,
    unwinders: Unwinders,
    host: LiveHost,
    off_cpu_stacks: OffCpuStacks,
    /// Only for blocked time, if the scheduler's tracepoint cannot be had.
    futex_probes: Option<FutexProbes>,
    protected: Protected,
    exit_watch: ExitWatch,
    output: Output,
    segments: Segments,
    /// Whether the sampling events are enabled.
    is_sampling: bool,
    /// Whether the target was launched, and sampled from its start.
    is_from_start: bool,
    /// Every record up to this time has been read.
    horizon: u64,
    /// When the round under way has to end, and whether the latest left records unread.
    deadline: u64,
    is_behind: bool,
    next_flush: Duration,
    /// When calls were last counted, and how many had been timed. `None` once they were too many.
    timed_calls: Option<(Duration, u64)>,
    exits_afterwards: bool,
    /// Those that have events or were warned of, unless the user chose some.
    cpus: Option<Vec<u32>>,
}

impl<C: Controller> Session<C> {
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(now() - self.clock_start)
    }

    pub fn counts(&self) -> Counts {
        let Recorder { sample_count, truncated_count, ref tallies, .. } = self.recorder;
        let lost = tallies.iter().map(|tally| tally.lost).sum();
        Counts { samples: sample_count, truncated: truncated_count, lost }
    }

    /// The one that reports weigh by default.
    pub fn first_event(&self) -> &Event {
        &self.sampling.plan().events[0].event
    }

    /// The bytes of the largest ring.
    pub fn ring_size(&self) -> usize {
        self.rings.size()
    }

    /// Whether the target is gone, or the file can take no more.
    pub fn is_over(&self) -> bool {
        self.poller.awaited.is_empty() || self.output.has_failed()
    }

    /// Pauses or resumes.
    pub fn set_sampling(&mut self, on: bool) -> Result<(), Error> {
        self.is_from_start = false;
        if on == self.is_sampling { Ok(()) } else { self.switch_events(on) }
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling
    }

    fn switch_events(&mut self, on: bool) -> Result<(), Error> {
        if !on {
            if !self.sampling.has_switches() {
                self.drain();
            }
            self.sampling.record_switches(self.horizon, &mut self.recorder.activity);
        }
        self.sampling.set_enabled(on).map_err(Error::system("switch the events"))?;
        let time = now();
        if on {
            // Disabled events report no mappings.
            self.recorder.mark_mappings_stale();
            self.follow_activity(time);
        }
        self.is_sampling = on;
        self.off_cpu_stacks.set_sampling(on, &mut self.recorder, &mut self.host);
        if !on {
            self.drain();
            self.sampling.disabled(time);
            self.recorder.activity.stop(time);
            self.futex_probes.iter_mut().for_each(FutexProbes::remove_all);
        }
        Ok(())
    }

    /// The events of a CPU do not tell which of its threads are the target's.
    fn follow_activity(&mut self, time: u64) {
        if !self.run.pids.is_empty() {
            self.recorder.activity.start(time);
        }
    }

    /// Records for a moment: at most for `limit`, or until one of `wakers` is readable.
    pub fn step(&mut self, wakers: &[BorrowedFd], limit: Duration) -> Result<(), Error> {
        let until_due = self.segments.next_due().saturating_sub(self.elapsed());
        let limit = if self.output.is_congested() { limit } else { limit.min(until_due) };
        self.wait(wakers, limit).map_err(Error::system("wait for samples"))?;
        // The rings' backlog has a bound, and past that the kernel counts what it loses.
        if self.output.is_congested() {
            return Ok(());
        }
        let elapsed = self.elapsed();
        let flushes = elapsed >= self.next_flush.min(self.segments.next_due());
        let totals = flushes.then(|| self.sampling.totals(false));
        // The totals of a flush have just read it.
        if self.exit_watch.take_due(elapsed) && !flushes {
            self.sampling.read_cpu_time();
        }
        let began = now();
        self.deadline = began + LONGEST_ROUND;
        C::on_wakeup(self);
        (self.deadline, self.is_behind) = (u64::MAX, self.horizon < began);
        self.unwinders.adapt(began);
        if !self.is_behind {
            self.adapt();
        }
        if let Some(totals) = totals {
            if !self.is_behind {
                self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
            }
            self.next_flush = elapsed + (3 * elapsed).min(FLUSH_INTERVAL);
            self.flush();
            self.write_status();
            self.look_for_new_cpus();
            self.warn_of_frequent_calls(elapsed);
            self.end_what_is_due(elapsed);
        }
        self.tend_saved_files(elapsed);
        Ok(())
    }

    fn wait(&mut self, wakers: &[BorrowedFd], limit: Duration) -> nix::Result<()> {
        if self.output.is_congested() {
            return self.poller.poll(wakers, LONGEST_WAIT.min(limit)).map(drop);
        }
        let timeout = if self.is_behind || self.is_sampling && self.sampling.is_adapting() {
            Duration::ZERO
        } else {
            // Truncated samples show how to get the later ones whole, so they are read promptly.
            let divisor = if self.recorder.truncated_count > 0 { 50 } else { 8 };
            (self.elapsed() / divisor).clamp(Duration::from_millis(1), LONGEST_WAIT)
        };
        let limit = limit.min(self.exit_watch.longest_wait(self.elapsed()));
        let probes = self.recorder.hooks.probes().map(|probes| &*probes);
        let others = probes.into_iter().flat_map(|it| it.wakers()).chain(self.host.deep.waker());
        let wakers = Vec::from_iter(others.chain(wakers.iter().copied()));
        let limit = if self.is_sampling { limit.min(self.sampling.longest_wait()) } else { limit };
        self.poller.wait(&self.rings, &wakers, timeout.min(limit))
    }

    /// Suits the events to the target, once all of its records have been read.
    fn adapt(&mut self) {
        if self.is_sampling {
            self.examine_detached();
            self.limit_switches();
            self.limit_timers();
            if self.sampling.is_replaceable() && self.host.deep.adapt(self.sampling.drops_samples())
            {
                self.sampling.demand_replacement();
            }
            let event_output = EventOutput::new(&self.rings, &self.host.deep);
            self.poller.longest_pause = self.sampling.adapt(self.horizon, event_output);
            if self.sampling.has_run_program() && !self.run.deep_stacks {
                self.run.deep_stacks = true;
                self.output.write(Record::Run(self.run.clone()));
            }
        }
        if matches!(self.poller.awaited[..], [Awaited::Descendants])
            && !self.sampling.tasks().any(proc::is_alive)
        {
            // A thread that is found dead may have had a child since the rings were read.
            let known = Vec::from_iter(self.sampling.tasks());
            self.drain();
            if self.sampling.tasks().all(|task| known.contains(&task)) {
                self.poller.awaited.clear();
            }
        }
    }

    fn warn_of_frequent_calls(&mut self, elapsed: Duration) {
        let Some((then, before)) = self.timed_calls else { return };
        let count = self.recorder.timer.count;
        let rate = (count - before) as f64 / (elapsed - then).as_secs_f64();
        self.timed_calls = (rate <= TimedCall::HARMLESS_RATE).then_some((elapsed, count));
        self.diagnostics.extend(self.timed_calls.is_none().then(|| {
            Diagnostic::warning(format!(
                "timing {rate:.0} calls a second slows the target, by about 20 us each: time a caller"
            ))
        }));
    }

    fn limit_switches(&mut self) {
        let had_all = self.sampling.time_without_switches() == 0;
        self.sampling.limit_switches(self.horizon, &self.rings, &mut self.recorder.activity);
        if had_all && self.sampling.time_without_switches() > 0 {
            self.diagnostics.push(Diagnostic::notice(
                "the target switches too often for each switch to be recorded, so --latency will be rough",
            ));
        }
    }

    fn limit_timers(&mut self) {
        let had_any = self.sampling.has_limited_timers();
        self.sampling.limit_timers(self.horizon);
        if !had_any && self.sampling.has_limited_timers() {
            self.diagnostics.push(Diagnostic::notice(
                "taking fewer samples of threads that switch so often that the clock's timer slows \
                 them; -F 1000 keeps the rate",
            ));
        }
    }

    fn look_for_new_cpus(&mut self) {
        let Some(known) = &mut self.cpus else { return };
        for cpu in proc::online_cpus().unwrap_or_default() {
            if let Err(index) = known.binary_search(&cpu) {
                known.insert(index, cpu);
                let message = format!(
                    "CPU {cpu} has come online, and what runs there is left out; record again to have it"
                );
                self.diagnostics.push(Diagnostic::warning(message));
            }
        }
    }

    fn examine_detached(&mut self) {
        let event_output = EventOutput::new(&self.rings, &self.host.deep);
        for task in
            self.protected.examine(&mut self.sampling, self.is_sampling.then_some(event_output))
        {
            self.synthesize(task);
        }
    }

    fn flush(&mut self) {
        self.pass_on_ended();
        self.admit_missed_calls();
        let mut batch = self.recorder.flush();
        self.sampling.scale(&mut batch.records, &mut self.recorder.tallies);
        self.output.add(batch);
    }

    /// Passes the parts that have ended on to the writer.
    fn pass_on_ended(&mut self) {
        let mut ended = self.recorder.take_ended();
        if ended.is_empty() {
            return;
        }
        self.admit_missed_calls();
        // They share one stretch of time, as far as the counters' readings can tell.
        let records = ended.iter_mut().flat_map(|(batch, _)| &mut batch.records);
        self.sampling.scale(records, &mut self.recorder.tallies);
        for (batch, boundary) in ended {
            self.output.add(batch);
            if let (Some(read), Action::Dump { .. }) = (&self.part_reader, &boundary.action) {
                let (read, boundary) = (read.clone(), boundary.clone());
                self.inspect_in_turn(move |total| read(total, Some(&boundary)));
            }
            self.output.write(Record::PartBoundary(boundary));
        }
    }

    /// The file has to say so before it has the counts, since a dump may be made of them at once.
    fn admit_missed_calls(&self) {
        if self.recorder.hooks.may_have_missed_calls() {
            self.write_status();
        }
    }

    fn write_status(&self) {
        self.output.write(Record::Status(self.status()));
    }

    fn status(&self) -> Status {
        Status {
            duration: now() - self.clock_start,
            calls_missed: self.recorder.hooks.may_have_missed_calls(),
            untimed: self
                .recorder
                .timer
                .untimed()
                .map(|it| self.recorder.hooks.timed_function(it).into())
                .collect(),
            partial: !self.is_from_start
                || self.recorder.dropped_count > 0
                || !self.poller.awaited.is_empty(),
            protected: self.protected.programs.clone(),
            time_by_parallelism: match self.recorder.dropped_count {
                0 => self.recorder.activity.time_by_parallelism.clone(),
                _ => Vec::new(),
            },
            dropped_copies: self.host.deep.drops(),
            stackless: self.sampling.stackless_samples(),
            without_switches: self.sampling.time_without_switches(),
            tallies: self.recorder.tallies.raw[..self.sampling.plan().recorded().len()].to_vec(),
            ..Status::default()
        }
    }

    /// Ends the current part of all processes now.
    pub fn end_part(&mut self, action: Action) {
        // The kernel's cycles can be most of the part, and have no rows until they are estimated.
        let is_estimated = self.sampling.plan().estimated_cycles().is_some();
        let (totals, began) = (is_estimated.then(|| self.sampling.totals(false)), now());
        self.drain();
        if let Some(totals) = totals.filter(|_| self.horizon >= began) {
            self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
        }
        self.recorder.end_part(now(), Scope::All, action);
        self.pass_on_ended();
    }

    /// Whether nothing has been recorded since the latest [`Session::end_part`].
    pub fn is_part_empty(&self) -> bool {
        self.recorder.is_part_empty()
    }

    /// Shows `inspect` the running total up to now, once it is named and all earlier parts have been
    /// read.
    pub fn inspect(&mut self, inspect: impl FnOnce(&mut Writing) + Send + 'static) {
        self.drain();
        self.flush();
        self.inspect_in_turn(inspect);
    }

    /// Runs `inspect` straight after what has been passed on to the writer so far.
    pub fn inspect_in_turn(&self, inspect: impl FnOnce(&mut Writing) + Send + 'static) {
        self.output.inspect(Box::new(inspect));
    }

    /// Stops sampling and probing, and reads the last records.
    pub fn stop(&mut self) -> Result<(), Error> {
        if self.is_sampling {
            self.sampling.read_cpu_time();
            self.switch_events(false)?;
        }
        self.drain();
        if let Some(probes) = self.recorder.hooks.probes() {
            probes.close();
        }
        Ok(())
    }

    /// Stops, and completes the file. `progress` is called at least once a second.
    pub fn finish(
        mut self,
        progress: &mut dyn FnMut(Progress) -> Patience,
    ) -> Result<Finished, Error> {
        self.stop()?;
        self.examine_detached();
        let totals = self.sampling.totals(true);
        self.sampling.settle(&totals, self.horizon, &mut self.recorder, &mut self.host);
        self.flush();
        let has_ended = self.poller.awaited.is_empty() && self.poller.timer.is_none();
        let outliving = if has_ended { self.outliving() } else { Vec::new() };
        let exit_status =
            self.run.pids.first().filter(|_| has_ended).and_then(|&it| target::exit_status(it));
        let mut status = Status { finished: true, outliving, exit_status, ..self.status() };
        let with_hits = self.recorder.hooks.probes().is_some_and(|probes| probes.is_armed);
        self.sampling.complete(&mut status.tallies, &self.rings, with_hits);
        if self.recorder.dropped_count > 0 {
            status.forget_counts();
        }
        let (counts, announcements) = (self.counts(), self.last_announcements());
        // Memory is at its peak from here on.
        drop((self.sampling, self.host));
        if let Some(read) = take(&mut self.part_reader) {
            self.output.last_inspection = Some(Box::new(move |total| read(total, None)));
        }
        let written = self.output.finish(Record::Status(status), !self.exits_afterwards, progress);
        let (profile, path) = written.map_err(|error| write_error(self.path, error))?;
        Ok(Finished { profile, path, counts, diagnostics: announcements.try_iter().collect() })
    }

    /// The names of the processes that a launched or attached one has left behind.
    fn outliving(&self) -> Vec<String> {
        let processes = self.sampling.tasks().filter(|task| task.tid == task.pid);
        let is_left = |&task: &Task| !self.run.pids.contains(&task.pid) && proc::is_alive(task);
        let mut names = Vec::from_iter(processes.filter(is_left).filter_map(proc::thread_name));
        names.sort_unstable();
        names
    }
}

/// What a [`Controller`] may do.
impl<C: Controller> Session<C> {
    pub fn controller(&self) -> &C {
        &self.recorder.hooks
    }

    pub fn controller_mut(&mut self) -> &mut C {
        &mut self.recorder.hooks
    }

    /// The code that a process has, as far as the records have been read.
    pub fn regions(&self, pid: u32) -> Option<&Regions> {
        self.recorder.regions(pid)
    }

    /// [`Session::drain`], however long that takes.
    pub fn drain_all(&mut self) {
        self.deadline = u64::MAX;
        self.drain();
    }

    /// See [`Recorder::synthesize`].
    pub fn synthesize(&mut self, task: Task) {
        self.recorder.synthesize(task, &mut self.host);
    }

    /// The address of `_dl_debug_state`, which a dynamic loader calls when it has mapped libraries
    /// and before it runs any of their code.
    pub fn loader_hook(&mut self, task: Task) -> Option<RuntimeAddress> {
        self.host.loader_hook(task)
    }

    /// Gives a process the probes of `requests`, and takes away its others. Earlier requests get the
    /// debug registers. Returns the names of the essential ones that were refused, or `None` if the
    /// process is gone.
    pub fn set_probes(
        &mut self,
        pid: u32,
        requests: &[ProbeRequest],
    ) -> Option<Vec<(Refusal, String)>> {
        // The watchpoints of deep stacks take debug registers too.
        proc::threads(pid).iter().for_each(|task| self.host.deep.forget(task.tid));
        self.recorder.hooks.probes()?.arm(pid, requests, &self.rings)
    }

    /// Ends the parts that the hooks want ended now, outside of any record.
    pub fn apply_boundaries(&mut self) {
        self.recorder.apply_boundaries(now());
        self.pass_on_ended();
    }
}

fn write_error(path: Option<PathBuf>, source: io::Error) -> Error {
    match path {
        Some(path) => rprof_output::Error::Io { path, source }.into(),
        None => Error::system("complete the profile")(source),
    }
}
