//! A recording under Callgrind's controls.

use std::mem::{replace, take};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rprof_output::Destination;
use rprof_profile::Profile;
use rprof_sampler::Patience;
use rprof_sampler::live::probes::Probes;
use rprof_sampler::live::{self, Child, Controller, Diagnostic, Options, Target, Timer, describe};
use rprof_symbols::Progress;

use crate::controller::{self, LiveSession, TriggerController};
use crate::dumps::{DumpFiles, Dumps};
use crate::error::Error;
use crate::messages;
use crate::remote::Remote;
use crate::rules::Rules;
use crate::triggers::Triggers;

/// By then a program has its libraries, and a slip in a pattern is worth knowing of.
const START_UP: Duration = Duration::from_secs(2);

pub struct Settings {
    pub rules: Rules,
    pub files: DumpFiles,
    pub dump_every: Option<Duration>,
    /// Without it, `callgrind_control` is not answered.
    pub vgdb_prefix: Option<PathBuf>,
    /// Valgrind and its program are one process, so its users know the program by rprof's pid.
    pub is_valgrind: bool,
}

pub struct Session {
    live: LiveSession,
    dumps: Arc<Dumps>,
    remote: Remote,
    timed_dump: Option<Timer>,
    has_started_up: bool,
}

pub struct Finished {
    pub recording: live::Finished,
    pub dumps: u32,
    /// The Callgrind file of the last part, if there is to be one, or why it could not be written.
    pub last_part: Result<Option<PathBuf>, String>,
}

impl Session {
    /// As [`live::Session::start`].
    pub fn start(
        target: Target,
        options: &Options,
        destination: Option<Destination>,
        settings: Settings,
    ) -> Result<(Session, Option<Child>), Error> {
        let Settings { rules, files, dump_every, vgdb_prefix, is_valgrind } = settings;
        if rules.need_probes() && !target.can_be_probed() {
            return Err(Error::CannotProbe);
        }
        // A run whose costs would be lost does not begin.
        if is_valgrind {
            files.check(std::process::id())?;
        }
        let mut probes = None;
        if rules.may_use_probes() && target.can_be_probed() {
            let new =
                Probes::new(&target.cpus()?).map_err(live::Error::system("prepare for probes"))?;
            probes.insert(new).expects_many_hits = !rules.functions.is_empty();
        }
        let mut triggers = Triggers::new(rules);
        triggers.set_paused(options.paused);
        let controller = TriggerController::new(triggers, probes);
        let (mut live, child) = live::Session::start(target, options, destination, controller)?;

        let target = live.run.pids.first().copied().filter(|_| !is_valgrind);
        let dumps = Dumps::start(files, target.unwrap_or(std::process::id()), &mut live);
        let remote = Remote::open(&mut live, dumps.pid, vgdb_prefix.as_deref())?;
        let timed_dump = dump_every.map(|interval| Timer::every(interval).delayed(live.elapsed()));
        Ok((Session { live, dumps, remote, timed_dump, has_started_up: false }, child))
    }

    pub fn live(&self) -> &live::Session<impl Controller> {
        &self.live
    }

    /// Has the timed dumps begin that much later.
    pub fn delay_dumps(&mut self, delay: Duration) {
        self.timed_dump = self.timed_dump.map(|timer| timer.delayed(delay));
    }

    /// Pauses or resumes.
    pub fn set_sampling(&mut self, on: bool) -> Result<(), Error> {
        Ok(controller::set_sampling(&mut self.live, on)?)
    }

    /// See [`live::Session::save`]. It does nothing for a recording in one file.
    pub fn save(&mut self) {
        if self.live.can_save() {
            self.live.save(|_| ());
        }
    }

    /// See [`live::Session::read_stretches`].
    pub fn read_stretches(
        &mut self,
        interval: Duration,
        read: impl FnMut(Profile) + Send + 'static,
    ) {
        self.live.read_stretches(interval, read);
    }

    pub fn is_paused(&self) -> bool {
        controller::is_paused(&self.live)
    }

    /// Records for a moment, at most for `limit` or until `waker` is readable, and carries out the
    /// commands that have come.
    pub fn step(&mut self, waker: BorrowedFd, mut limit: Duration) -> Result<(), Error> {
        if let Some(timer) = &mut self.timed_dump {
            let elapsed = self.live.elapsed();
            if timer.take_due(elapsed) && !self.live.is_part_empty() {
                let trigger =
                    format!("--dump-every={}", humantime::format_duration(timer.interval));
                self.dumps.request(&mut self.live, trigger);
            }
            limit = limit.min(timer.next - elapsed);
        }
        self.live.step(&[waker, self.remote.as_fd()], limit)?;
        self.remote.serve(&mut self.live, &self.dumps);
        Ok(())
    }

    /// Whether `rprof control stop` is waiting for the recording to be saved.
    pub fn is_asked_to_stop(&self) -> bool {
        self.remote.is_asked_to_stop()
    }

    pub fn take_diagnostics(&mut self) -> Vec<Diagnostic> {
        let mut diagnostics = take(&mut self.live.diagnostics);
        let is_due = self.live.elapsed() > START_UP && !replace(&mut self.has_started_up, true);
        let controller = self.live.controller_mut();
        diagnostics.append(&mut controller.diagnostics);
        diagnostics.extend(
            controller.triggers.unmatched().filter(|_| is_due).map(messages::unmatched_so_far),
        );
        diagnostics.extend(self.dumps.take_diagnostics());
        diagnostics
    }

    /// As [`live::Session::finish`]. Also says how the rules have fared.
    pub fn finish(
        mut self,
        progress: &mut dyn FnMut(Progress) -> Patience,
    ) -> (Result<Finished, Error>, Vec<Diagnostic>) {
        self.remote.withdraw();
        let stopped = self.live.stop();
        self.live.controller_mut().take_discoveries();
        self.has_started_up = true;
        let mut diagnostics = self.take_diagnostics();
        let controller = self.live.controller();
        diagnostics.extend(controller.triggers.unmatched().map(messages::unmatched));
        diagnostics.extend(controller.has_lost_hits().then(messages::hits_lost));
        // A few are in every shell's helpers, and are nobody's concern.
        let left_out = controller.triggers.in_other_programs;
        if left_out > self.live.counts().samples.max(100) / 20 {
            diagnostics.push(messages::other_programs(left_out));
        }

        let mut recording = self.live.finish(progress).and_then(|it| stopped.map(|()| it));
        diagnostics.extend(recording.iter_mut().flat_map(|it| take(&mut it.diagnostics)));
        diagnostics.extend(self.dumps.take_diagnostics());
        let last_part = self.dumps.latest().transpose().map(|it| it.map(|_| self.dumps.base()));
        self.remote.close(match &recording {
            Ok(_) => last_part.clone().map(drop),
            Err(error) => Err(describe(error)),
        });
        let finished = |recording| Finished { recording, dumps: self.dumps.count(), last_part };
        (recording.map(finished).map_err(Error::from), diagnostics)
    }
}
