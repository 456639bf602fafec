//! Profiles a stretch of the calling program.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use rprof_output::Destination;
use rprof_profile::{Profile, Rate};
use rprof_sampler::live::{self, DEFAULT_FREQUENCY, Session, Target};
use rprof_sampler::{NoHooks, Patience, spec};

use crate::{Error, LoadOptions, Recording};

/// How a [`Profiler`] samples.
#[derive(Clone, Debug)]
pub struct ProfilerOptions {
    /// Samples a second of each thread's running time.
    pub frequency: u64,
    /// As for `rprof record -e`. By default cycles, or cpu-clock without hardware counters.
    pub events: Option<String>,
    /// Record where threads are blocked too.
    pub off_cpu: bool,
    /// Take no samples until [`Profiler::resume`].
    pub paused: bool,
    /// Also write a recording, for `rprof report` and the other commands.
    pub output: Option<PathBuf>,
}

impl Default for ProfilerOptions {
    fn default() -> Self {
        Self {
            frequency: DEFAULT_FREQUENCY,
            events: None,
            off_cpu: false,
            paused: false,
            output: None,
        }
    }
}

/// Samples every thread of this process, new ones too, until it is stopped or dropped.
///
/// The work is done on threads of its own, which are not sampled. It uses no signal, and leaves no
/// thread, descriptor or memory behind.
///
/// ```
/// # #[inline(never)]
/// # fn work() {
/// #     (0..50_000_000_u64).for_each(|step| _ = std::hint::black_box(step));
/// # }
/// let profiler = rprof_api::Profiler::start()?;
/// work();
/// let recording = profiler.stop()?;
/// assert!(recording.function("work")?.inclusive_share > 0.5);
/// # Ok::<(), rprof_api::Error>(())
/// ```
pub struct Profiler {
    commands: Sender<Command>,
    /// Wakes the recorder for a command.
    waker: Arc<EventFd>,
    answers: Receiver<Result<(), live::Error>>,
    recorder: Option<JoinHandle<Result<Profile, live::Error>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
    Pause,
    Resume,
    Stop,
}

impl Profiler {
    pub fn start() -> Result<Profiler, Error> {
        Profiler::start_with(&ProfilerOptions::default())
    }

    pub fn start_with(options: &ProfilerOptions) -> Result<Profiler, Error> {
        let destination = options.output.as_deref().map(Destination::prepare).transpose();
        let destination = destination.map_err(live::Error::from)?;
        let options = live::Options {
            events: options.events.as_deref().map(spec::parse).transpose()?.unwrap_or_default(),
            rate: Rate::Frequency(options.frequency.max(1)),
            off_cpu: options.off_cpu,
            paused: options.paused,
            no_inherit: true,
            debug_files: LoadOptions::default().debug_files,
            ..live::Options::default()
        };
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC);
        let waker = Arc::new(waker.map_err(live::Error::system("make an eventfd"))?);
        let ((commands, received), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let woken = waker.clone();
        let record = move || record(&options, destination, (&received, &woken), &answer);
        let recorder = live::own_thread("recorder").spawn(record);
        let recorder = Some(recorder.map_err(live::Error::system("start a thread"))?);
        let mut profiler = Profiler { commands, waker, answers, recorder };
        profiler.await_answer().map(|()| profiler)
    }

    /// Leaves out what follows, such as a benchmark's set-up.
    pub fn pause(&mut self) -> Result<(), Error> {
        self.send(Command::Pause);
        self.await_answer()
    }

    pub fn resume(&mut self) -> Result<(), Error> {
        self.send(Command::Resume);
        self.await_answer()
    }

    pub fn stop(mut self) -> Result<Recording, Error> {
        let mut profile = self.join()?;
        profile.join_wall_clock();
        Ok(profile.into())
    }

    fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            self.waker.write(1).expect("its count is small");
        }
    }

    /// A recorder that has ended does not answer, and knows why.
    fn await_answer(&mut self) -> Result<(), Error> {
        match self.answers.recv() {
            Ok(answer) => Ok(answer?),
            Err(_) => self.join().and(Err(Error::Stopped)),
        }
    }

    fn join(&mut self) -> Result<Profile, Error> {
        let recorder = self.recorder.take().ok_or(Error::Stopped)?;
        self.send(Command::Stop);
        Ok(recorder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.join().ok();
    }
}

/// The recorder's thread. It answers once it has started, and after each pause or resumption.
fn record(
    options: &live::Options,
    destination: Option<Destination>,
    (commands, waker): (&Receiver<Command>, &EventFd),
    answer: &Sender<Result<(), live::Error>>,
) -> Result<Profile, live::Error> {
    let target = Target::Running { pids: vec![std::process::id()], tids: Vec::new(), timer: None };
    let (mut session, _) = Session::start(target, options, destination, NoHooks)?;
    answer.send(Ok(())).ok();
    while !session.is_over() {
        session.step(&[waker.as_fd()], Duration::MAX)?;
        let Ok(command) = commands.try_recv() else { continue };
        waker.read().map_err(live::Error::system("read an eventfd"))?;
        if command == Command::Stop {
            break;
        }
        answer.send(session.set_sampling(command == Command::Resume)).ok();
    }
    Ok(session.finish(&mut |_| Patience::Wait)?.profile)
}
