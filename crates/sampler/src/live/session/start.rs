//! Sets a recording up.

use std::io;
use std::time::{Duration, SystemTime};

use rprof_output::Destination;
use rprof_profile::{Run, WakeupSource};
use rprof_symbols::{Symbolizer, clock};

use super::attach::{Attached, attach};
use super::exit_watch::ExitWatch;
use super::poller::{Awaited, Poller};
use super::{Controller, FIRST_FLUSH, Protected, Segments, Session, Unwinders, write_error};
use crate::live::deep_stacks::DeepStacks;
use crate::live::events::attrs::MAX_STACK_COPY;
use crate::live::events::plan::EventPlan;
use crate::live::host::{self, LiveHost};
use crate::live::off_cpu::{FutexProbes, OffCpuStacks};
use crate::live::probes::ExecStop;
use crate::live::rings::{Drainers, Rings};
use crate::live::sampling::{EventOutput, Sampling};
use crate::live::target::{self, Child, Target};
use crate::live::{Diagnostic, Error, Options, now};
use crate::output::{Output, Retention, Store};
use crate::sys::EventTarget;
use crate::sys::process::{self, Wakeups};
use crate::{Recorder, Task};

/// The hits of a hot function come far faster than samples. These are for a ring and for all.
const RING_FOR_HITS: usize = 32 << 20;
const RINGS_FOR_HITS: usize = 256 << 20;

impl<C: Controller> Session<C> {
    /// Also returns the process that it launched, if any. If the controller has probes, that waits
    /// for the first [`Session::step`]. The calling thread becomes the recorder's, and asks the
    /// scheduler for prompt wakeups.
    pub fn start(
        mut target: Target,
        options: &Options,
        destination: Option<Destination>,
        mut controller: C,
    ) -> Result<(Self, Option<Child>), Error> {
        let cpus = target.cpus()?;
        let folder =
            if let Target::SystemWide { wide, .. } = &target { Some(wide.open()?) } else { None };
        let is_wide = folder.is_some();
        let is_on_all_cpus =
            !matches!(&target, Target::SystemWide { wide, .. } if wide.cpus.is_some());
        // Some PMUs serve only CPUs, as AMD's IBS does before Linux 6.2.
        let tried_on = folder.as_ref().map_or(EventTarget::CallingThread, |it| it.scope());
        let mut plan = EventPlan::new(options, tried_on, &cpus)?;
        if !is_wide || options.off_cpu {
            plan.ask_for_switches();
        }
        plan.has_probes = controller.probes().is_some();
        let expects_many_hits = controller.probes().is_some_and(|it| it.expects_many_hits);
        let mut rings = map_rings(&cpus, options, &plan, expects_many_hits)?;
        let is_own_process = target.is_own_process();
        let drainers = Drainers::start(!is_own_process).map_err(Error::system("start a thread"))?;
        if drainers.lack_priority() && !is_wide && plan.allows_stackless() {
            // Another process of the user's may take the memory that this frees.
            rings = rings.with_stackless(options).or_else(|_| Rings::map(&cpus, options, &plan))?;
        }
        rings.empty_by(drainers);
        let fitting = (rings.size() / 2) as u32;
        plan.set_stack_copy(
            options.stack_copy.map_or(rings.best_stack_copy(), |it| it.min(fitting)),
        );
        let (stack_copy, mut diagnostics) =
            (plan.stack_copy(), std::mem::take(&mut plan.diagnostics));
        if stack_copy > 0
            && rings.best_stack_copy() < MAX_STACK_COPY
            && options.stack_copy.is_none()
            && options.ring_size.is_none()
        {
            diagnostics.push(Diagnostic::notice(format!(
                "copying {} KiB of stack a sample, since there is little lockable memory; `ulimit -l {}` \
                 allows 64 KiB",
                stack_copy >> 10,
                cpus.len() << 10,
            )));
        }
        let mut sampling = Sampling::new(plan, &cpus, is_wide);
        let mut deep = DeepStacks::new(stack_copy, cpus.len());
        deep.needs_long_copies = options.stack_copy.is_some();
        if !sampling.is_replaceable() {
            deep.copy_from_start();
        }

        let path = destination.as_ref().map(|it| it.path().to_owned());
        let is_stream = destination.as_ref().is_some_and(Destination::is_stream);
        if is_stream && options.retention != Retention::OneFile {
            return Err(Error::NotAFile(path.unwrap_or_default()));
        }
        // A dump reads earlier segments from the file, and finds a thread's number by its id.
        let segments = Segments::new(options, !is_stream && !controller.numbers_threads_by_birth());
        let begin = || {
            let clock_start = now();
            // The kernel's records know of no time namespace.
            let own_clock_start = clock_start.wrapping_add_signed(*clock::OFFSET);
            let output = start_output(destination.as_ref(), options, own_clock_start);
            output
                .map(|it| (clock_start, own_clock_start, it))
                .map_err(|it| write_error(path.clone(), it))
        };
        // Attaching to thousands of threads takes long, and is no part of the recording. But a command
        // runs at once, and in rprof's own process the writer would inherit the events.
        let begun =
            (matches!(target, Target::Command(_)) || is_own_process).then(begin).transpose()?;

        if let (Some(probes), Target::Command(command)) = (controller.probes(), &mut target) {
            let exec_stop =
                ExecStop::prepare(command).map_err(Error::system("hold the program"))?;
            probes.exec_stop = Some(exec_stop);
        }
        let event_output = EventOutput::new(&rings, &deep);
        let Attached {
            command,
            pids,
            threads,
            awaited,
            mut child,
            timer,
            thread_map,
            diagnostics: more,
        } = attach(target, &mut sampling, event_output, options)?;
        let (clock_start, own_clock_start, output) = begun.map_or_else(begin, Ok)?;
        // Only now may the drainers' helpers use up a limit on threads.
        sampling.forecast(&rings);
        diagnostics.extend(more);
        // A program that cannot be probed, such as a setuid one, is still seen to its end.
        if let Some(Err(error)) =
            controller.probes().map(|it| it.follow(&processes(&pids, &threads), &rings))
        {
            let message = format!("not watching for new code, since the kernel refused: {error}");
            diagnostics.push(Diagnostic::warning(message));
        }
        let is_whole =
            thread_map.has_descendants && thread_map.threads.is_empty() && !options.paused;
        sampling.only_pids = (options.no_inherit && !is_wide).then(|| pids.clone());
        let (plan, unwinding) = (sampling.plan(), options.unwinding);
        let mut poller = Poller::default();
        (poller.awaited, poller.wakes_at_each_record) = (awaited, plan.reads_blocked_stacks());
        poller.awaited.extend(options.wait_for_children.then_some(Awaited::Descendants));
        // Other probes need the debug registers more.
        let futex_probes =
            (options.off_cpu && plan.waking.is_none() && !plan.has_probes && !is_wide)
                .then(FutexProbes::new);
        let wakeups = plan.waking.map(|_| WakeupSource::Tracepoint);
        let run = Run {
            wakeups: wakeups.or(futex_probes.as_ref().map(|_| WakeupSource::Breakpoints)),
            clock_lead: pids.first().map_or(0, |&pid| clock::lead_of(pid)),
            command,
            pids,
            clock_start: own_clock_start,
            unwinding,
            stack_copy,
            deep_stacks: sampling.has_run_program(),
            off_cpu: options.off_cpu,
            ..here_and_now()
        };

        let mut session = Session {
            run,
            diagnostics,
            clock_start,
            is_from_start: child.is_some() && !options.paused,
            is_sampling: child.is_some() && !options.paused,
            horizon: clock_start,
            deadline: u64::MAX,
            is_behind: false,
            protected: Protected::default(),
            exit_watch: if is_whole && child.is_none() && !is_own_process {
                ExitWatch::Running
            } else {
                ExitWatch::Off
            },
            recorder: Recorder::with_hooks(controller, unwinding, plan.events.len(), clock_start),
            unwinders: Unwinders::new(unwinding, &cpus, clock_start),
            part_reader: None,
            off_cpu_stacks: OffCpuStacks::new(plan.waiting, thread_map, unwinding),
            host: LiveHost::new(deep),
            next_flush: FIRST_FLUSH,
            exits_afterwards: options.exits_afterwards,
            cpus: is_on_all_cpus.then_some(cpus),
            futex_probes,
            timed_calls: Some((Duration::ZERO, 0)),
            poller,
            rings,
            sampling,
            output,
            segments,
            path: None,
        };
        session.begin_segment();
        threads.iter().for_each(|task| session.recorder.lifetimes.found(task.pid));
        if session.is_sampling {
            session.follow_activity(clock_start);
        }
        if child.is_none() {
            // Files are opened while nothing fills the rings, and then only new ones are left.
            threads.iter().for_each(|&task| session.synthesize(task));
            session.switch_events(!options.paused)?;
            threads.iter().for_each(|&task| session.synthesize(task));
        }
        session.sampling.begin(&session.run.pids, child.is_none(), is_whole);
        C::on_start(&mut session);
        if let Some(mut timer) = timer {
            let timer = child.insert(target::spawn(&mut timer)?);
            session.poller.timer = Some(target::watch_exit(timer.id())?);
        }
        let pid = session.run.pids.first().copied().unwrap_or(std::process::id());
        session.path = destination.map(|it| it.commit(pid)).transpose()?;
        session.path.iter().for_each(|path| session.output.set_path(path.clone()));
        let is_patient = session.poller.wakes_at_each_record;
        process::ask_for_wakeups(if is_patient { Wakeups::Patient } else { Wakeups::Prompt });
        Ok((session, child))
    }
}

/// `pids`, and the descendants that `threads` belong to.
fn processes(pids: &[u32], threads: &[Task]) -> Vec<u32> {
    let mut all = Vec::from_iter(pids.iter().copied().chain(threads.iter().map(|task| task.pid)));
    all.sort_unstable();
    all.dedup();
    all
}

fn map_rings(
    cpus: &[u32],
    options: &Options,
    plan: &EventPlan,
    expects_many_hits: bool,
) -> Result<Rings, Error> {
    let mut size = RING_FOR_HITS.min(1 << (RINGS_FOR_HITS / cpus.len()).ilog2());
    while expects_many_hits && options.ring_size.is_none() && size > 4 << 20 {
        match Rings::map(cpus, &Options { ring_size: Some(size), ..options.clone() }, plan) {
            Err(Error::LockedMemory) => size /= 2,
            rings => return rings,
        }
    }
    Rings::map(cpus, options, plan)
}

fn start_output(
    destination: Option<&Destination>,
    options: &Options,
    clock_start: u64,
) -> io::Result<Output> {
    let locator = options.debug_files.clone();
    let cancelled = locator.debuginfod.as_ref().map(|it| it.cancelled.clone()).unwrap_or_default();
    let mut symbolizer = Symbolizer::new(locator, clock_start);
    symbolizer.set_kernel_lookup(host::kernel_lookup());
    let store = |it: &Destination| Store::new(it.file()?, options.retention, options.max_files);
    Output::start(destination.map(store).transpose()?, symbolizer, cancelled)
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
