//! Plugs the [`Triggers`] into the sampler, keeps their probes in step with the target, and notes
//! where the probes fall short.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use rprof_address::RuntimeAddress;
use rprof_profile::{Action, Sample, Scope};
use rprof_sampler::live::probes::{ExecStop, Inherited, Need, Probes};
use rprof_sampler::live::{self, Controller, Diagnostic, describe};
use rprof_sampler::{
    Callchain, Hit, HitMeaning, Hooks, LibraryIndex, NewMapping, RawSample, Regions, Task,
};

use crate::messages;
use crate::triggers::{self, Discovery, Triggers};

/// Moving a breakpoint interrupts every thread. Beyond the first few, return addresses get theirs
/// only this often.
const MOVE_INTERVAL: Duration = Duration::from_millis(20);
const FREE_MOVES: u32 = 16;

pub type LiveSession = live::Session<TriggerController>;

#[derive(Default)]
pub struct TriggerController {
    pub triggers: Triggers,
    pub diagnostics: Vec<Diagnostic>,
    probes: Option<Probes>,
    /// The names of what has had its probes in some process, and of what has gone without.
    watched: BTreeSet<String>,
    unwatched: BTreeSet<String>,
    /// Whether the target may be running the code that the hooks are told of.
    is_running: bool,
    /// Whether code may have run before it was probed.
    was_late: bool,
    /// The processes whose probes may be out of date.
    changed: BTreeSet<u32>,
    /// How often probes have been moved to the return addresses of calls.
    moves: u32,
    /// The messages that are not to be repeated.
    said: BTreeSet<String>,
}

impl TriggerController {
    pub fn new(triggers: Triggers, probes: Option<Probes>) -> Self {
        Self { triggers, probes, ..Self::default() }
    }

    pub fn has_lost_hits(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.has_lost_hits)
    }

    fn exec_stop(&mut self) -> Option<&mut ExecStop> {
        self.probes.as_mut()?.exec_stop.as_mut()
    }

    fn exec_stop_of(&mut self, task: Task) -> Option<&mut ExecStop> {
        self.exec_stop().filter(|stop| stop.pid == task.pid)
    }

    pub fn take_discoveries(&mut self) {
        for discovery in self.triggers.take_discoveries() {
            match discovery {
                Discovery::Library(library) => {
                    self.diagnostics.push(Diagnostic::verbose(format!("loaded {library}")));
                }
                Discovery::Function(function, library) => {
                    self.diagnostics
                        .push(Diagnostic::verbose(format!("found {function} in {library}")));
                }
                Discovery::Indirect(names) => {
                    self.diagnostics.push(messages::indirect(&names));
                    self.unwatched.extend(names);
                }
                Discovery::Probeable { task, library, is_new } => {
                    self.changed.insert(task.pid);
                    if let Some(stop) = self.exec_stop().filter(|stop| stop.covers(task.tid)) {
                        stop.library_probed();
                    } else if self.probes.is_none() {
                        self.say_once(messages::tail_calls_unwatched(&library));
                    } else if self.is_running && is_new {
                        self.was_late = true;
                        self.say_once(messages::late_in_library(&library));
                    }
                }
                Discovery::ProbesChanged { pid } => drop(self.changed.insert(pid)),
                // A breakpoint stays with a child for as long as its parent has it.
                Discovery::HotProbe(address) => {
                    for pid in self.probes.iter().flat_map(Probes::pids) {
                        self.triggers.withdraw(pid, address);
                        self.changed.insert(pid);
                    }
                }
                Discovery::DumpLimit(most) => {
                    self.changed.extend(self.probes.iter().flat_map(Probes::pids));
                    self.diagnostics.push(messages::dump_limit(most));
                }
            }
        }
    }

    fn say_once(&mut self, diagnostic: Diagnostic) {
        if self.said.insert(diagnostic.message.clone()) {
            self.diagnostics.push(diagnostic);
        }
    }
}

impl Hooks for TriggerController {
    fn forked(&mut self, time: u64, task: Task, parent: Task, regions: &Regions) {
        if task.pid == parent.pid {
            let awaits_library = self.triggers.unmatched().any(|rule| rule.0.needs_probes());
            if let Some(stop) = self.exec_stop_of(task) {
                stop.thread_forked(task.tid, awaits_library);
            }
        } else if let Some(probes) = &mut self.probes
            && let inherited = probes.forked(task.pid, parent.pid, time)
            && inherited != Inherited::All
            && !self.triggers.probe_requests(parent.pid, regions).is_empty()
        {
            self.changed.insert(task.pid);
            if inherited == Inherited::Less {
                self.was_late = true;
                self.say_once(messages::late_in_child());
            }
        }
        self.triggers.forked(task, parent);
    }

    fn executed(&mut self, task: Task) {
        if let Some(probes) = &mut self.probes {
            probes.executed(task.pid);
        }
        self.triggers.executed(task);
    }

    fn exited(&mut self, task: Task, is_last_thread: bool) {
        if let Some(probes) = &mut self.probes {
            probes.exited(task, is_last_thread);
        }
        self.triggers.exited(task);
    }

    fn mapped(&mut self, new: &NewMapping) {
        self.triggers.mapped(new, |rules| triggers::scan(new, rules));
        self.take_discoveries();
    }

    fn forgot(&mut self, libraries: &[LibraryIndex]) {
        self.triggers.forget(&libraries.iter().map(|it| it.0).collect());
    }

    fn ignores(&mut self, task: Task) -> bool {
        self.triggers.ignores(task)
    }

    fn admits(&mut self, task: Task, sample: &RawSample, chain: Callchain) -> bool {
        self.triggers.admits(task, sample, chain)
    }

    fn kept(&mut self, sample: &Sample) {
        if sample.event == 0 {
            self.triggers.gathered(sample.weight);
        }
    }

    fn hit(&mut self, hit: &Hit) -> HitMeaning {
        let meaning = self.triggers.hit(hit, &|at| self.probes.as_ref()?.since(hit.task.pid, at));
        if take(&mut self.triggers.timing.has_hot_exits) {
            self.say_once(messages::hot_exits());
        }
        meaning
    }

    fn watched_since(&self, hit: &Hit, call: (usize, RuntimeAddress)) -> Option<u64> {
        let since = |at| self.probes.as_ref()?.since(hit.task.pid, at);
        self.triggers.timing.watched_since(hit.chain.regions, call, &since)
    }

    fn take_boundaries(&mut self) -> Vec<(Scope, Action)> {
        take(&mut self.triggers.boundaries)
    }

    fn numbers_threads_by_birth(&self) -> bool {
        // That is the order of Callgrind's files for threads.
        self.triggers.rules().per_thread
    }
}

impl Controller for TriggerController {
    fn probes(&mut self) -> Option<&mut Probes> {
        self.probes.as_mut()
    }

    fn may_have_missed_calls(&self) -> bool {
        self.triggers.rules().functions.iter().any(|(role, _)| role.counts())
            && (self.was_late || self.has_lost_hits() || !self.watched.is_disjoint(&self.unwatched))
    }

    fn timed_function(&self, function: usize) -> &str {
        self.triggers.timing.name(function)
    }

    fn on_start(session: &mut LiveSession) {
        let event = session.first_event().clone();
        session.controller_mut().triggers.set_first_event(&event);
        arm(session);
        session.controller_mut().is_running = true;
    }

    /// Reads the rings, and probes whatever code they tell of.
    fn on_wakeup(session: &mut LiveSession) {
        let controller = session.controller_mut();
        let Some(probes) = &mut controller.probes else {
            session.drain();
            return session.controller_mut().take_discoveries();
        };
        probes.clear_wakeups();
        let stopped = controller.exec_stop().and_then(|stop| stop.has_caught().then_some(stop.pid));
        let awaits_dump =
            stopped.is_some() && controller.exec_stop().is_some_and(|it| it.is_at_probe());
        if awaits_dump {
            session.drain_all()
        } else {
            session.drain()
        }
        if let Some(pid) = stopped {
            examine_stopped(session, Task { pid, tid: pid });
        }
        watch_calls_and_arm(session);
        if let Some(stop) = session.controller_mut().exec_stop().filter(|_| stopped.is_some()) {
            let resume = stop.release();
            if awaits_dump {
                session.inspect_in_turn(move |_| drop(resume));
            }
        }
        end_overwritten_calls(session);
    }
}

fn examine_stopped(session: &mut LiveSession, task: Task) {
    // If the recording began paused, no record has told of the program itself.
    session.controller_mut().is_running = false;
    session.synthesize(task);
    session.controller_mut().is_running = true;
    if session.controller_mut().exec_stop().is_some_and(|stop| stop.is_at_start()) {
        let hook = session.loader_hook(task);
        session.controller_mut().exec_stop().expect("it is at the start").set_loader(hook);
    }
}

fn watch_calls_and_arm(session: &mut LiveSession) {
    let (elapsed, controller) = (session.elapsed(), session.controller_mut());
    let is_due = MOVE_INTERVAL * controller.moves.saturating_sub(FREE_MOVES) <= elapsed;
    let is_stale = is_due && take(&mut controller.triggers.timing.is_stale);
    if is_stale {
        controller.changed.extend(controller.probes.iter().flat_map(Probes::pids));
    }
    controller.moves += u32::from(is_due && controller.triggers.watch_open_calls() || is_stale);
    controller.take_discoveries();
    arm(session);
}

/// For the calls that were over before their return addresses were probed, or had no room.
fn end_overwritten_calls(session: &mut LiveSession) {
    let calls = session.controller().triggers.overwritten_calls();
    if !calls.is_empty() {
        // A hit that is still in a ring tells the time better.
        session.drain();
        calls.into_iter().for_each(|call| session.controller_mut().triggers.end_call(call));
        session.apply_boundaries();
        watch_calls_and_arm(session);
    }
}

/// Brings the probes of the changed processes up to date.
fn arm(session: &mut LiveSession) {
    let changed = take(&mut session.controller_mut().changed);
    if changed.is_empty() || session.controller().probes.is_none() {
        return;
    }
    let mut refused: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for pid in changed {
        let triggers = &session.controller().triggers;
        let requests =
            session.regions(pid).map_or(Vec::new(), |it| triggers.probe_requests(pid, it));
        let Some(refusals) = session.set_probes(pid, &requests) else { continue };
        let TriggerController { watched, unwatched, .. } = session.controller_mut();
        let lacking: BTreeSet<&String> = refusals.iter().map(|(_, name)| name).collect();
        let names = requests.into_iter().filter(|it| it.need == Need::Essential).map(|it| it.name);
        watched.extend(names.filter(|name| !lacking.contains(name)));
        for (refusal, name) in refusals {
            if unwatched.insert(name.clone()) {
                refused.entry(refusal).or_default().push(name);
            }
        }
    }
    let refused = refused.iter().map(|(refusal, names)| messages::refused(refusal, names));
    session.controller_mut().diagnostics.extend(refused);
    if session.controller().triggers.needs_samples()
        && !session.is_sampling()
        && let Err(error) = session.set_sampling(true)
    {
        let message = format!("the program cannot resume sampling: {}", describe(&error));
        session.controller_mut().diagnostics.push(Diagnostic::warning(message));
    }
}

/// Pauses or resumes. If a program can resume by itself, the events stay on and their samples
/// are dropped.
pub fn set_sampling(session: &mut LiveSession, on: bool) -> Result<(), live::Error> {
    session.drain();
    let triggers = &mut session.controller_mut().triggers;
    triggers.set_paused(!on);
    let is_needed = triggers.needs_samples();
    session.set_sampling(is_needed)
}

pub fn is_paused(session: &LiveSession) -> bool {
    session.run.pids.iter().all(|&pid| session.controller().triggers.is_paused(pid))
}
