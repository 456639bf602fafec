//! What to record, and getting hold of it.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command};
use std::thread;

use nix::errno::Errno;
use rustc_hash::FxHashSet;

use super::plan::Notice;
use super::sampling::{Sampling, Start, Wiring};
use super::thread_map::ThreadMap;
use super::wide::SystemWide;
use super::{Error, Options, proc};
use crate::Task;
use crate::sys::{inheritance, process};

/// Threads born to a thread that is already covered inherit its events. So only a chain of this
/// many generations, each born before its parent was reached, could escape.
const MAX_LISTINGS: usize = 16;

/// Threads and processes that any of these start are recorded too.
#[derive(Debug)]
pub enum Target {
    /// Processes come with the descendants that they have already.
    Running {
        pids: Vec<u32>,
        tids: Vec<u32>,
        /// A command that is not recorded. The recording ends when it does.
        timer: Option<Command>,
    },
    Command(Command),
    /// Whatever runs on some CPUs.
    SystemWide {
        wide: SystemWide,
        timer: Option<Command>,
    },
}

impl Target {
    /// The CPUs on which it is watched.
    pub fn cpus(&self) -> Result<Vec<u32>, Error> {
        let online = proc::online_cpus().map_err(Error::system("list the CPUs"))?;
        let Target::SystemWide { wide: SystemWide { cpus: Some(cpus), .. }, .. } = self else {
            return Ok(online);
        };
        match cpus.iter().find(|cpu| !online.contains(cpu)) {
            Some(&cpu) => Err(Error::NoSuchCpu(cpu)),
            None => Ok(online.into_iter().filter(|cpu| cpus.contains(cpu)).collect()),
        }
    }

    /// Opens the events. Also returns the timer, which has not been started.
    pub(super) fn hold(
        self,
        sampling: &mut Sampling,
        wiring: Wiring,
        options: &Options,
    ) -> Result<(Held, Option<Command>), Error> {
        Ok(match self {
            Target::Running { pids, tids, timer } => {
                let thread_map = ThreadMap::of(&pids, &tids, !options.no_inherit)?;
                (attach(thread_map, sampling, wiring)?, timer)
            }
            Target::Command(command) => (launch(command, sampling, wiring, options)?, None),
            Target::SystemWide { wide, timer } => {
                let (mut held, folder) = (Held::default(), wide.open()?);
                sampling.cover_cpus(folder.scope(), wiring).map_err(Error::of_cpu)?;
                held.command = vec![wide.to_string()];
                held.awaited.push(Awaited::Never);
                held.thread_map.wide = Some(folder);
                // They may be gone by their first sample's turn, and so may the children they fork.
                held.threads = held.thread_map.threads();
                (held, timer)
            }
        })
    }
}

/// A target whose events are open.
#[derive(Default)]
pub struct Held {
    pub command: Vec<String>,
    pub pids: Vec<u32>,
    /// The threads that were running already.
    pub threads: Vec<Task>,
    /// What has to end for the target to be gone.
    pub awaited: Vec<Awaited>,
    pub child: Option<Child>,
    pub thread_map: ThreadMap,
    pub notices: Vec<Notice>,
}

pub enum Awaited {
    /// Its descriptor becomes readable.
    Process(OwnedFd),
    Thread(Task),
    /// Whatever the others have started.
    Descendants,
    Never,
}

/// A descriptor that becomes readable when a process exits.
pub fn watch_exit(pid: u32) -> Result<OwnedFd, Error> {
    process::pidfd(pid).map_err(|errno| match errno {
        Errno::ESRCH => Error::Exited(pid),
        _ => Error::system("watch for the exit of a process")(errno),
    })
}

/// The thread with this id. A process has that of its main thread.
pub fn find(tid: u32) -> Result<Task, Error> {
    let pid = proc::status_field(tid, "Tgid").ok_or(Error::NoSuchProcess(tid))?;
    Ok(Task { pid, tid })
}

/// The processes whose name or program is `name`. Those of other users count only if there are no
/// others, or for root.
pub fn processes_named(name: &str) -> Result<Vec<u32>, Error> {
    let is_named = |&pid: &u32| {
        let task = Task { pid, tid: pid };
        let program = proc::command_line(task).into_iter().next().unwrap_or_default();
        let has_name = proc::thread_name(task).is_some_and(|it| it == name)
            || Path::new(&program).ends_with(name);
        has_name && !program.is_empty() && pid != std::process::id()
    };
    let all: Vec<u32> = proc::ids_in("/proc").filter(is_named).collect();
    let user = nix::unistd::geteuid();
    let is_ours =
        |pid: &u32| user.is_root() || proc::status_field(pid, "Uid") == Some(user.as_raw());
    let own: Vec<u32> = all.iter().copied().filter(is_ours).collect();
    [own, all].into_iter().find(|it| !it.is_empty()).ok_or_else(|| Error::NoSuchName(name.into()))
}

impl ThreadMap {
    /// An id of a thread among `pids` stands for its process.
    pub fn of(pids: &[u32], tids: &[u32], has_descendants: bool) -> Result<ThreadMap, Error> {
        let mut map = ThreadMap { has_descendants, ..ThreadMap::default() };
        let mut seen = FxHashSet::default();
        for &id in pids {
            map.processes.extend(Some(find(id)?.pid).filter(|&pid| seen.insert(pid)));
        }
        for &tid in tids {
            let task = find(tid)?;
            if !seen.contains(&task.pid) && !map.threads.contains(&task) {
                map.threads.push(task);
            }
        }
        Ok(map)
    }

    /// The processes that were asked for, whole or in part.
    pub fn pids(&self) -> Vec<u32> {
        let all = self.processes.iter().copied().chain(self.threads.iter().map(|task| task.pid));
        let mut seen = FxHashSet::default();
        all.filter(|&pid| seen.insert(pid)).collect()
    }
}

/// Leaves the events disabled.
fn attach(thread_map: ThreadMap, sampling: &mut Sampling, wiring: Wiring) -> Result<Held, Error> {
    let mut held = Held { pids: thread_map.pids(), ..Held::default() };
    for &pid in &thread_map.processes {
        held.awaited.push(Awaited::Process(watch_exit(pid)?));
    }
    held.awaited.extend(thread_map.threads.iter().copied().map(Awaited::Thread));
    let mut covered = thread_map.visit(|pid| match cover_process(pid, sampling, wiring) {
        Err(error @ (Error::AnotherUsers { .. } | Error::Protected(_)))
            if !held.pids.contains(&pid) =>
        {
            held.notices.push(Notice::ChildLeftOut(error.to_string()));
            Ok(Vec::new())
        }
        outcome => outcome,
    })?;
    for task in covered.extract_if(.., |task| thread_map.threads.contains(task)) {
        held.threads
            .extend(sampling.cover_thread(task, Start::WhenEnabled, wiring)?.then_some(task));
    }
    held.threads.extend(covered);
    for &pid in held.pids.iter().rev() {
        let &task = held.threads.iter().find(|task| task.pid == pid).ok_or(Error::Exited(pid))?;
        held.command = proc::command_line(task);
    }
    Ok(Held { thread_map, ..held })
}

/// Lists the threads again and again, since they go on being born. Returns those that it covered.
fn cover_process(pid: u32, sampling: &mut Sampling, wiring: Wiring) -> Result<Vec<Task>, Error> {
    let (mut listed, mut covered) = (FxHashSet::default(), Vec::new());
    for _ in 0..MAX_LISTINGS {
        let mut new = proc::threads(pid);
        new.retain(|&task| listed.insert(task));
        if new.is_empty() {
            break;
        }
        for task in new {
            covered
                .extend(sampling.cover_thread(task, Start::WhenEnabled, wiring)?.then_some(task));
        }
    }
    Ok(covered)
}

/// To be called before any event is opened or command started.
pub fn make_ready() -> Result<(), Error> {
    inheritance::suit_ourselves().map_err(Error::system("raise the limit on open files"))
}

pub fn spawn(command: &mut Command) -> Result<Child, Error> {
    inheritance::hand_down(command);
    command
        .spawn()
        .map_err(|source| Error::Launch { program: command.get_program().into(), source })
}

fn launch(
    command: Command,
    sampling: &mut Sampling,
    wiring: Wiring,
    options: &Options,
) -> Result<Held, Error> {
    let mut held = Held { command: words(&command), ..Held::default() };
    let start = if options.paused { Start::WhenEnabled } else { Start::AtExec };
    let cover = |pid| sampling.cover_thread(Task { pid, tid: pid }, start, wiring).map(drop);
    let (child, launcher) = spawn_with_events(command, cover)?;
    std::mem::forget(launcher);
    held.awaited.push(Awaited::Process(watch_exit(child.id())?));
    held.pids.push(child.id());
    held.thread_map.processes.push(child.id());
    held.thread_map.has_descendants = !options.no_inherit;
    held.child = Some(child);
    Ok(held)
}

pub fn words(command: &Command) -> Vec<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Keeps alive the thread that started a child, which may have asked for a signal at its death.
pub type Launcher = crossbeam_channel::Sender<()>;

/// Starts a command, and has `open` open events on its pid between its fork and its exec. The exec
/// can enable them, and then not one instruction is missed.
pub fn spawn_with_events(
    mut command: Command,
    open: impl FnOnce(u32) -> Result<(), Error>,
) -> Result<(Child, Launcher), Error> {
    let pipe = || io::pipe().map_err(Error::system("make a pipe"));
    let ((mut told, tell), (wait, mut release)) = (pipe()?, pipe()?);
    process::wait_before_exec(
        &mut command,
        [tell.as_raw_fd(), wait.as_raw_fd(), release.as_raw_fd()],
    );
    let (launcher, is_needed) = crossbeam_channel::bounded(0);
    let (tell_child, child) = crossbeam_channel::bounded(0);
    thread::spawn(move || {
        let child = spawn(&mut command);
        drop((tell, wait));
        tell_child.send(child).ok();
        is_needed.recv().ok();
    });
    // Without a pid there was no fork, and the launcher knows why.
    let mut pid = [0; 4];
    let opened = told.read_exact(&mut pid).map_or(Ok(()), |()| open(u32::from_ne_bytes(pid)));
    if opened.is_ok() {
        release.write_all(&[1]).ok();
    }
    drop(release);
    let child = child.recv().expect("the launcher answers");
    opened.and(child).map(|child| (child, launcher))
}
