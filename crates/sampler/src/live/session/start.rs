//! Sets a recording up.

use std::cell::LazyCell;
use std::process::Child;
use std::time::SystemTime;

use rprof_profile::{Record, Run};
use rprof_symbols::{DebugFileLocator, Symbolizer};

use super::{Copying, FIRST_FLUSH, Listening, ProbeController, Session};
use crate::live::deep::DeepStacks;
use crate::live::host::LiveHost;
use crate::live::off_cpu_stacks::OffCpuStacks;
use crate::live::plan::Plan;
use crate::live::probes::{ExecStop, Probes};
use crate::live::rings::Rings;
use crate::live::sampling::{Sampling, Wiring};
use crate::live::target::{self, Awaited, Held, Target};
use crate::live::{CLOCK_OFFSET, Error, Options, Rules, now};
use crate::output::Output;
use crate::recorder::triggers::Triggers;
use crate::sys::bpf::SymbolPrinter;
use crate::sys::process::{self, Wakeups};
use crate::{Destination, OutputError, Recorder, Task};

/// The hits of a hot function come far faster than samples. These are for a ring and for all.
const RING_FOR_HITS: usize = 32 << 20;
const RINGS_FOR_HITS: usize = 256 << 20;

impl Session {
    /// Also returns the process that it launched, if any.
    pub fn start(
        target: Target,
        options: &Options,
        destination: Destination,
    ) -> Result<(Session, Option<Child>), Error> {
        Session::start_with(Rules::default(), target, options, destination)
    }

    /// If `rules` use probes, a launched program waits for the first [`Session::step`].
    pub fn start_with(
        rules: Rules,
        mut target: Target,
        options: &Options,
        destination: Destination,
    ) -> Result<(Session, Option<Child>), Error> {
        target::make_ready()?;
        let cpus = target.cpus()?;
        let mut plan = Plan::new(options, &cpus)?;
        let is_wide = matches!(target, Target::SystemWide { .. });
        if !is_wide || options.off_cpu {
            plan.ask_for_switches();
        }
        let probes = (rules.may_use_probes() && target.can_be_probed())
            .then(|| Probes::new(&cpus))
            .transpose();
        let mut probes = probes.map_err(Error::system("prepare for probes"))?;
        plan.has_probes = probes.is_some();
        let mut rings = map_rings(&cpus, options, &plan, &rules)?;
        let fitting = (rings.size() / 2) as u32;
        plan.set_stack_copy(
            options.stack_copy.map_or(rings.best_stack_copy(), |it| it.min(fitting)),
        );
        let stack_copy = plan.stack_copy();
        let notices = std::mem::take(&mut plan.notices);
        let mut sampling = Sampling::new(plan, &cpus, is_wide);
        let mut deep = DeepStacks::new(stack_copy, cpus.len());
        let copying = if sampling.is_replaceable() { Copying::NotYet } else { Copying::Settled };
        let deep_stacks =
            copying == Copying::Settled && stack_copy > 0 && deep.start_copying().is_ok();
        rings.start_drainers().map_err(Error::system("start a thread"))?;

        let clock_start = now();
        // Programs and their JIT compilers tell the time as their namespace does.
        let own_clock_start = clock_start.wrapping_add_signed(*CLOCK_OFFSET);
        let path = destination.path().to_owned();
        let locator = DebugFileLocator::default();
        let cancelled =
            locator.debuginfod.as_ref().map(|it| it.cancelled.clone()).unwrap_or_default();
        let symbolizer = symbolizer(locator, own_clock_start);
        let output = destination.file().and_then(|file| Output::start(file, symbolizer, cancelled));
        let output = output.map_err(|source| OutputError::Io { path: path.clone(), source })?;

        if let (Some(probes), Target::Command(command)) = (&mut probes, &mut target) {
            probes.hold =
                Some(ExecStop::prepare(command).map_err(Error::system("hold the program"))?);
        }
        let wiring = Wiring { rings: &rings, program: deep.program() };
        let (held, timer) = target.hold(&mut sampling, wiring, options)?;
        let Held { command, pids, threads, mut awaited, mut child, thread_map, notices: more } =
            held;
        let mut all_pids = pids.clone();
        all_pids.extend(threads.iter().map(|task| task.pid).filter(|_| !is_wide));
        all_pids.sort_unstable();
        all_pids.dedup();
        let probe_controller = ProbeController::new(probes, &all_pids, &rings);
        let is_whole =
            thread_map.has_descendants && thread_map.threads.is_empty() && !options.paused;
        sampling.only_pids = (options.no_inherit && !is_wide).then(|| pids.clone());
        awaited.extend(options.wait_for_children.then_some(Awaited::Descendants));
        let plan = sampling.plan();
        let unwinding = options.unwinding;
        let run = Run {
            command,
            pids,
            clock_start: own_clock_start,
            unwinding,
            stack_copy,
            deep_stacks,
            off_cpu: options.off_cpu,
            ..here_and_now()
        };
        output.write(Record::Run(run.clone()));
        output.write(Record::Events(plan.events.iter().map(|it| it.event.clone()).collect()));

        let mut recorder = Recorder::new(unwinding, plan.events.len(), clock_start);
        recorder.triggers = Triggers::new(rules, &plan.events[0].event);
        recorder.triggers.set_paused(options.paused);
        let mut session = Session {
            run,
            clock_start,
            copying,
            listening: Listening::default(),
            is_from_start: child.is_some() && !options.paused,
            horizon: clock_start,
            detached: Vec::new(),
            protected: Vec::new(),
            recorder,
            probe_controller,
            part_reader: None,
            is_sampling: child.is_some() && !options.paused,
            off_cpu_stacks: OffCpuStacks::new(plan.waiting, thread_map, unwinding),
            notices: [notices, more].concat(),
            host: LiveHost::new(deep),
            next_flush: FIRST_FLUSH,
            rings,
            sampling,
            awaited,
            timer: None,
            output,
            path,
        };
        if child.is_none() {
            session.join(&threads, options.paused)?;
        }
        session.sampling.begin(&session.run.pids, child.is_none(), is_whole);
        if let Some(mut timer) = timer {
            let timer = child.insert(target::spawn(&mut timer)?);
            session.timer = Some(target::watch_exit(timer.id())?);
        }
        destination.commit()?;
        let chases_waits = session.sampling.plan().chases_waits();
        process::ask_for_wakeups(if chases_waits { Wakeups::Patient } else { Wakeups::Prompt });
        Ok((session, child))
    }

    /// Begins to sample threads that are running already.
    fn join(&mut self, threads: &[Task], paused: bool) -> Result<(), Error> {
        // Files are opened while nothing fills the rings, and then only new ones are left.
        threads.iter().for_each(|&task| self.recorder.meet(task, &mut self.host));
        self.switch_events(!paused)?;
        threads.iter().for_each(|&task| self.recorder.meet(task, &mut self.host));
        self.probe_controller.take_discoveries(&mut self.recorder, false);
        self.arm();
        Ok(())
    }
}

impl Target {
    /// Probes serve whole processes that are known from the start.
    pub fn can_be_probed(&self) -> bool {
        match self {
            Target::Command(_) => true,
            Target::Running { tids, .. } => tids.is_empty(),
            Target::SystemWide { .. } => false,
        }
    }
}

fn map_rings(cpus: &[u32], options: &Options, plan: &Plan, rules: &Rules) -> Result<Rings, Error> {
    let mut size = RING_FOR_HITS.min(1 << (RINGS_FOR_HITS / cpus.len()).ilog2());
    while !rules.functions.is_empty() && options.ring_size.is_none() && size > 4 << 20 {
        match Rings::map(cpus, &Options { ring_size: Some(size), ..options.clone() }, plan) {
            Err(Error::LockedMemory) => size /= 2,
            rings => return rings,
        }
    }
    Rings::map(cpus, options, plan)
}

fn symbolizer(locator: DebugFileLocator, clock_start: u64) -> Symbolizer {
    let mut symbolizer = Symbolizer::new(locator, clock_start);
    let printer = LazyCell::new(|| SymbolPrinter::new().ok());
    symbolizer.set_kernel_lookup(Box::new(move |address| printer.as_ref()?.print(address)));
    symbolizer
}

fn here_and_now() -> Run {
    let text = |name: &std::ffi::OsStr| name.to_string_lossy().into_owned();
    let system = nix::sys::utsname::uname().expect("uname cannot fail");
    Run {
        host: text(system.nodename()),
        kernel: text(system.release()),
        by_root: nix::unistd::geteuid().is_root(),
        started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        ..Run::default()
    }
}
