//! Keeps the probes that the rules need in step with the target, and notes where they fall short.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use rprof_profile::{EventId, Record};

use super::Session;
use crate::decode::{Raw, Stamp};
use crate::live::host::LiveHost;
use crate::live::probes::{Probes, Refusal};
use crate::live::rings::Rings;
use crate::live::{Diagnostic, Error, Role, now, proc};
use crate::recorder::triggers::Discovery;
use crate::{Payload, PerfRecord, Recorder, Task};

/// By then a program has its libraries, and a slip in a pattern is worth knowing of.
const START_UP: Duration = Duration::from_secs(2);

/// Moving a breakpoint interrupts every thread. Beyond the first few, return addresses get theirs
/// only this often.
const MOVE_INTERVAL: Duration = Duration::from_millis(20);
const FREE_MOVES: u32 = 16;

#[derive(Default)]
pub struct ProbeController {
    pub probes: Option<Probes>,
    /// The names of what has had its probes in some process, and of what has gone without.
    watched: BTreeSet<String>,
    unwatched: BTreeSet<String>,
    /// Whether code may have run before it was probed.
    was_late: bool,
    /// Whether a full ring may have cost hits, and how many records were lost when that was asked.
    has_lost_hits: bool,
    losses_examined: u64,
    has_started_up: bool,
    /// The processes whose probes may be out of date.
    changed: BTreeSet<u32>,
    /// How often probes have been moved to the return addresses of calls.
    moves: u32,
    diagnostics: Vec<Diagnostic>,
    /// What has been said of late and missing probes, so that it is said once.
    said: BTreeSet<String>,
}

impl ProbeController {
    /// A program that cannot be probed, such as a setuid one, is still seen to its end.
    pub fn new(mut probes: Option<Probes>, pids: &[u32], rings: &Rings) -> Self {
        let failure = probes.as_mut().and_then(|probes| probes.follow(pids, rings).err());
        let refusal = failure.map(|error| Refusal::Kernel(error.to_string()));
        let diagnostics =
            refusal.map(|refusal| Diagnostic::Unprobed(refusal, vec!["for new code".into()]));
        Self { probes, diagnostics: Vec::from_iter(diagnostics), ..Self::default() }
    }

    /// Reads a record of a probe's event. Returns it unless it is a hit.
    pub fn read<'r>(
        &mut self,
        cpu: u32,
        stamp: Stamp,
        record: Raw<'r>,
        recorder: &mut Recorder,
        host: &mut LiveHost,
    ) -> Option<PerfRecord<'r>> {
        let probes = self.probes.as_mut().filter(|probes| probes.owns(stamp.id))?;
        let perf_record = probes.layout.decode(record, EventId::new(0))?;
        let Payload::Sample(hit) = &perf_record.payload else { return Some(perf_record) };
        if !probes.is_double(stamp.task.tid, cpu, hit.ip, stamp.id) {
            recorder.hit(stamp.time, stamp.task, hit.user.as_ref()?, host);
        }
        None
    }

    /// To be called before the recorder observes the same.
    pub fn observe(&mut self, perf_record: &PerfRecord, recorder: &Recorder) {
        let &PerfRecord { time, task, ref payload, .. } = perf_record;
        let Some(probes) = &mut self.probes else { return };
        let hold = probes.hold.as_mut().filter(|hold| hold.pid == task.pid);
        match (payload, hold) {
            (&Payload::Fork { parent }, _) if parent.pid != task.pid => {
                let has_all = probes.forked(task.pid, parent.pid, time);
                if !has_all && !recorder.probe_requests(parent.pid).is_empty() {
                    self.changed.insert(task.pid);
                    self.note_late(Diagnostic::LateInChild);
                }
            }
            (Payload::Fork { .. }, Some(hold)) => {
                let mut unmatched = recorder.triggers.unmatched();
                hold.thread_born(task.tid, unmatched.any(|rule| rule.0.needs_probes()));
            }
            (Payload::Comm { exec: true, .. }, hold) => {
                hold.into_iter().for_each(|hold| hold.executed());
                probes.executed(task.pid);
            }
            (Payload::Exit, hold) => {
                hold.into_iter().for_each(|hold| hold.thread_exited(task.tid));
                probes.exited(task, recorder.is_last_thread(task));
            }
            _ => {}
        }
    }

    /// `may_be_late` unless the code was there before the recording began.
    pub fn take_discoveries(&mut self, recorder: &mut Recorder, may_be_late: bool) {
        for discovery in recorder.triggers.take_discoveries() {
            match discovery {
                Discovery::Library(library) => self.diagnostics.push(Diagnostic::Loaded(library)),
                Discovery::Function(function, library) => {
                    self.diagnostics.push(Diagnostic::Matched { function, library });
                }
                Discovery::Indirect(names) => {
                    self.unwatched.extend(names.iter().cloned());
                    self.diagnostics.push(Diagnostic::Unprobed(Refusal::Indirect, names));
                }
                Discovery::Probeable { task, library, is_new } => {
                    self.changed.insert(task.pid);
                    match self.probes.as_mut().map(|probes| &mut probes.hold) {
                        Some(Some(hold)) if hold.covers(task.tid) => hold.library_probed(),
                        Some(_) if may_be_late && is_new => {
                            self.note_late(Diagnostic::Late(library))
                        }
                        None if self.said.insert(library.clone()) => {
                            self.diagnostics.push(Diagnostic::TailCallsUnwatched(library));
                        }
                        _ => {}
                    }
                }
                Discovery::ProbesChanged { pid } => drop(self.changed.insert(pid)),
                Discovery::DumpLimit(most) => {
                    self.changed.extend(self.probes.iter().flat_map(Probes::pids));
                    self.diagnostics.push(Diagnostic::DumpLimit(most));
                }
            }
        }
    }

    /// Whether the rings have records of probes, as well as samples.
    pub fn may_have_hits(&self) -> bool {
        !self.watched.is_empty()
    }

    fn note_late(&mut self, diagnostics: Diagnostic) {
        self.was_late = true;
        if self.said.insert(diagnostics.to_string()) {
            self.diagnostics.push(diagnostics);
        }
    }
}

impl Session {
    pub fn take_diagnostics(&mut self) -> Vec<Diagnostic> {
        if self.elapsed() > START_UP && !replace(&mut self.probe_controller.has_started_up, true) {
            let rules = self.recorder.triggers.unmatched().cloned();
            self.probe_controller
                .diagnostics
                .extend(rules.map(|(role, name)| Diagnostic::UnmatchedSoFar(role, name)));
        }
        take(&mut self.probe_controller.diagnostics)
    }

    /// Stops probing and sampling, and says how the rules have fared.
    pub fn take_last_diagnostics(&mut self) -> Result<Vec<Diagnostic>, Error> {
        self.stop()?;
        self.probe_controller.take_discoveries(&mut self.recorder, true);
        let (triggers, mut diagnostics) =
            (&self.recorder.triggers, take(&mut self.probe_controller.diagnostics));
        diagnostics.extend(
            triggers.unmatched().map(|(role, name)| Diagnostic::Unmatched(*role, name.clone())),
        );
        if self.probe_controller.has_lost_hits {
            diagnostics.push(Diagnostic::HitsLost);
        }
        // A few are in every shell's helpers, and are nobody's concern.
        if triggers.in_other_programs > self.recorder.sample_count.max(100) / 20 {
            diagnostics.push(Diagnostic::OtherPrograms { samples: triggers.in_other_programs });
        }
        Ok(diagnostics)
    }

    /// To be called after the rings are read.
    pub(super) fn examine_losses(&mut self) {
        if !self.probe_controller.may_have_hits() || self.probe_controller.has_lost_hits {
            return;
        }
        let lost = self.counts().lost;
        if replace(&mut self.probe_controller.losses_examined, lost) < lost
            || self.rings.may_hide_losses()
        {
            self.probe_controller.has_lost_hits =
                self.probe_controller.probes.as_ref().is_some_and(Probes::may_have_lost);
        }
    }

    pub(super) fn may_have_missed_calls(&self) -> bool {
        let ProbeController { watched, unwatched, was_late, has_lost_hits, .. } =
            &self.probe_controller;
        self.recorder.triggers.rules().has(Role::CountCalls)
            && (*was_late || *has_lost_hits || !watched.is_disjoint(unwatched))
    }

    /// The file has to say so before it has the counts, since a dump may be made of them at once.
    pub(super) fn own_up_to_missed_calls(&self) {
        if self.may_have_missed_calls() {
            self.output.write(Record::Status(self.status()));
        }
    }

    /// Reads the rings, and probes whatever code they tell of.
    pub(super) fn drain_and_arm(&mut self) {
        let Some(probes) = &mut self.probe_controller.probes else { return self.drain() };
        probes.clear_wakeups();
        let held = probes.hold.as_mut().and_then(|hold| hold.has_caught().then_some(hold.pid));
        self.drain();
        if let Some(pid) = held {
            // If the recording began paused, nothing has told of the program itself.
            let task = Task { pid, tid: pid };
            self.recorder.meet(task, &mut self.host);
            self.probe_controller.take_discoveries(&mut self.recorder, false);
            let hold = self.probe_controller.probes.iter_mut().flat_map(|probes| &mut probes.hold);
            for hold in hold.filter(|hold| hold.is_at_start()) {
                hold.set_loader(self.host.loader_hook(task));
            }
        }
        self.watch_calls_and_arm();
        if held.is_some() {
            let hold = self.probe_controller.probes.iter_mut().flat_map(|probes| &mut probes.hold);
            hold.for_each(|hold| hold.release());
        }
        self.end_overwritten_calls();
    }

    fn watch_calls_and_arm(&mut self) {
        let is_due = MOVE_INTERVAL * self.probe_controller.moves.saturating_sub(FREE_MOVES)
            <= self.elapsed();
        self.probe_controller.moves +=
            u32::from(is_due && self.recorder.triggers.watch_open_calls());
        self.probe_controller.take_discoveries(&mut self.recorder, true);
        self.arm();
    }

    /// For the calls that were over before their return addresses were probed, or had no room.
    fn end_overwritten_calls(&mut self) {
        let calls = self.recorder.triggers.overwritten_calls(&mut self.host);
        if !calls.is_empty() {
            // A hit that is still in a ring tells the time better.
            self.drain();
            self.recorder.end_calls(now(), calls);
            self.pass_on_ended();
            self.watch_calls_and_arm();
        }
    }

    pub(super) fn arm(&mut self) {
        let ProbeController {
            probes: Some(probes), changed, diagnostics, watched, unwatched, ..
        } = &mut self.probe_controller
        else {
            return;
        };
        if changed.is_empty() {
            return;
        }
        let mut refused: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for pid in take(changed) {
            // The watchpoints that prove deep stacks take debug registers too.
            proc::threads(pid).iter().for_each(|task| self.host.deep.forget(task.tid));
            let probe_requests = self.recorder.probe_requests(pid);
            let Some(refusals) = probes.arm(pid, &probe_requests, &self.rings) else { continue };
            let lacking: BTreeSet<&String> = refusals.iter().map(|(_, name)| name).collect();
            let names = probe_requests
                .into_iter()
                .filter(|request| request.purpose.is_essential())
                .map(|request| request.name);
            watched.extend(names.filter(|name| !lacking.contains(name)));
            for (refusal, name) in refusals {
                if unwatched.insert(name.clone()) {
                    refused.entry(refusal).or_default().push(name);
                }
            }
        }
        diagnostics.extend(
            refused.into_iter().map(|(refusal, names)| Diagnostic::Unprobed(refusal, names)),
        );
        if self.recorder.triggers.needs_samples() && !self.is_sampling {
            self.switch_events(true).ok();
        }
    }
}
