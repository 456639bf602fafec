//! Sets a recording up.

use std::cell::LazyCell;
use std::process::Child;
use std::time::SystemTime;

use rprof_profile::{Record, Run};
use rprof_symbols::{DebugFileLocator, Symbolizer};

use super::{FIRST_FLUSH, ProbeController, Session};
use crate::live::counters::Wiring;
use crate::live::deep::DeepStacks;
use crate::live::host::LiveHost;
use crate::live::off_cpu_stacks::OffCpuStacks;
use crate::live::plan::Plan;
use crate::live::probes::{ExecStop, Probes};
use crate::live::rings::Rings;
use crate::live::target::{self, Held, Target};
use crate::live::{Error, Options, Rules, now};
use crate::output::Output;
use crate::recorder::triggers::Triggers;
use crate::sys::bpf::SymbolPrinter;
use crate::sys::process;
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
        let probes = (rules.may_use_probes() && target.can_be_probed())
            .then(|| Probes::new(&cpus))
            .transpose();
        let mut probes = probes.map_err(Error::system("prepare for probes"))?;
        let rings = map_rings(&cpus, options, &plan, &rules)?;
        let fitting = (rings.size() / 2) as u32;
        plan.set_stack_copy(
            options.stack_copy.map_or(rings.best_stack_copy(), |it| it.min(fitting)),
        );
        let stack_copy = plan.stack_copy();
        let mut deep = DeepStacks::new(stack_copy, cpus.len());
        if stack_copy > 0 {
            deep.start_copying().ok();
        }

        let clock_start = now();
        let path = destination.path().to_owned();
        let symbolizer = symbolizer(clock_start);
        let output = destination.file().and_then(|file| Output::start(file, symbolizer));
        let output = output.map_err(|source| OutputError::Io { path: path.clone(), source })?;

        if let (Some(probes), Target::Command(command)) = (&mut probes, &mut target) {
            probes.hold =
                Some(ExecStop::prepare(command).map_err(Error::system("hold the program"))?);
        }
        let wiring = Wiring { plan: &plan, rings: &rings, program: deep.program() };
        let (held, timer) = target.hold(wiring, options.paused)?;
        let Held { counters, command, pids, threads, awaited, mut child, thread_map } = held;
        let probe_controller = ProbeController::new(probes, &pids, &rings);
        let deep_stacks = deep.program().is_some();
        let unwinding = options.unwinding;
        let run = Run {
            command,
            pids,
            clock_start,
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
            layouts: plan.layouts(),
            recorder,
            probe_controller,
            part_reader: None,
            is_sampling: !options.paused,
            off_cpu_stacks: OffCpuStacks::new(plan.waiting, thread_map, unwinding),
            notices: plan.notices,
            host: LiveHost::new(deep),
            next_flush: FIRST_FLUSH,
            rings,
            counters,
            awaited,
            timer: None,
            output,
            path,
        };
        if child.is_none() {
            session.join(&threads, options.paused)?;
        }
        if let Some(mut timer) = timer {
            let timer = child.insert(target::spawn(&mut timer)?);
            session.timer = Some(target::watch_exit(timer.id())?);
        }
        destination.commit()?;
        process::ask_for_prompt_wakeups();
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

fn symbolizer(clock_start: u64) -> Symbolizer {
    let mut symbolizer = Symbolizer::new(DebugFileLocator::default(), clock_start);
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
        started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        ..Run::default()
    }
}
