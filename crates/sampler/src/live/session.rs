//! A recording in progress.

use std::cell::LazyCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use rprof_profile::{EventId, IndexVec, Profile, Record, Run, Status};
use rprof_symbols::{Finder, Namer, Progress};

use super::counters::{Counters, Wiring};
use super::deep::DeepStacks;
use super::host::LiveHost;
use super::plan::{Notice, Plan};
use super::rings::Rings;
use super::sleepers::Sleepers;
use super::target::{self, Awaited, Held, Target};
use super::{Error, Options, now, proc};
use crate::decode::Layout;
use crate::output::Output;
use crate::sys::bpf::SymbolPrinter;
use crate::sys::process;
use crate::{Destination, OutputError, Recorder, Task, What};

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
    sleepers: Sleepers,
    output: Output,
    path: std::path::PathBuf,
    next_flush: Duration,
}

impl Session {
    /// Also returns the process that it launched, if any.
    pub fn start(
        mut target: Target,
        options: &Options,
        destination: Destination,
    ) -> Result<(Session, Option<Child>), Error> {
        target.lift_descriptor_limit()?;
        let cpus = target.cpus()?;
        let mut plan = Plan::new(options, &cpus)?;
        let rings = Rings::map(&cpus, options, &plan)?;
        let fitting = (rings.size() / 2) as u32;
        plan.set_stack_copy(
            options.stack_copy.map_or(rings.best_stack_copy(), |it| it.min(fitting)),
        );
        let stack_copy = plan.stack_copy();
        let deep = DeepStacks::new(stack_copy, cpus.len());

        let clock_start = now();
        let path = destination.path().to_owned();
        let namer = namer(clock_start);
        let output = destination.file().and_then(|file| Output::start(file, namer));
        let output = output.map_err(|source| OutputError::Io { path: path.clone(), source })?;

        let wiring = Wiring { plan: &plan, rings: &rings, program: deep.program() };
        let (held, timer) = target.hold(wiring, options.paused)?;
        let Held { counters, command, pids, threads, awaited, mut child, roster } = held;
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

        let mut session = Session {
            run,
            layouts: plan.layouts(),
            recorder: Recorder::new(unwinding, plan.events.len(), clock_start),
            sleepers: Sleepers::new(plan.waiting, roster, unwinding),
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
        self.set_sampling(!paused)?;
        threads.iter().for_each(|&task| self.recorder.meet(task, &mut self.host));
        Ok(())
    }

    pub fn set_sampling(&mut self, on: bool) -> Result<(), Error> {
        self.counters.set_enabled(on).map_err(Error::system("switch the events"))?;
        if on {
            // Disabled events report no mappings.
            self.recorder.doubt_mappings();
        }
        self.sleepers.set_sampling(on, &mut self.recorder, &mut self.host);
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
        // Early samples teach how to get the later ones whole, so they are read promptly.
        let prompt = (self.elapsed() / 50).clamp(Duration::from_millis(1), LONGEST_WAIT);
        self.wait(wakers, prompt.min(limit)).map_err(Error::system("wait for samples"))?;
        self.drain();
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
        self.rings.drain(horizon, &self.layouts[0], |cpu, stamp, record| {
            let Some(event) = self.counters.event(stamp.id) else { return };
            let Some(observation) = self.layouts[event].decode(record, event) else { return };
            let Some(observation) = self.counters.admit(cpu, stamp.id, observation) else { return };
            if let What::Exited | What::Named { exec: true, .. } = observation.what {
                self.host.deep.forget(observation.task.tid);
            }
            self.host.deep.cpu = cpu;
            self.recorder.observe(observation, &mut self.host);
        });
        self.sleepers.look(horizon, &mut self.recorder, &mut self.host);
    }

    fn flush(&mut self) {
        let mut batch = self.recorder.flush();
        self.counters.scale(&mut batch.records, &mut self.recorder.tallies);
        self.output.add(batch);
    }

    fn status(&self) -> Status {
        let tallies = self.recorder.tallies.raw.clone();
        Status { duration: now() - self.run.clock_start, finished: false, tallies }
    }

    /// Stops sampling and completes the file. Returns the profile with its samples folded.
    pub fn finish(mut self, progress: &mut dyn FnMut(Progress)) -> Result<Profile, Error> {
        self.set_sampling(false)?;
        self.drain();
        self.flush();
        let mut status = Status { finished: true, ..self.status() };
        self.counters.complete(&mut status.tallies, &self.rings);
        drop(self.counters);
        let profile = self.output.finish(Record::Status(status), progress);
        Ok(profile.map_err(|source| OutputError::Io { path: self.path, source })?)
    }
}

fn namer(clock_start: u64) -> Namer {
    let mut namer = Namer::new(Finder::default(), clock_start);
    let printer = LazyCell::new(|| SymbolPrinter::new().ok());
    namer.set_kernel_lookup(Box::new(move |address| printer.as_ref()?.print(address)));
    namer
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
