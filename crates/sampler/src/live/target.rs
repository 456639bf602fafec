//! What to record, and getting hold of it.

use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::thread;

use nix::errno::Errno;

use super::counters::{Counters, Wiring};
use super::thread_map::ThreadMap;
use super::wide::SystemWide;
use super::{Error, proc};
use crate::Task;
use crate::sys::{Scope, inheritance, process};

/// Threads and processes that any of these start are recorded too.
#[derive(Debug)]
pub enum Target {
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
        wiring: Wiring,
        paused: bool,
    ) -> Result<(Held, Option<Command>), Error> {
        Ok(match self {
            Target::Running { pids, tids, timer } => (attach(&pids, &tids, wiring)?, timer),
            Target::Command(command) => (launch(command, wiring, paused)?, None),
            Target::SystemWide { wide, timer } => {
                let (mut held, folder) = (Held::default(), wide.open()?);
                held.counters.open(folder.scope(), wiring, false).map_err(Error::of_cpu)?;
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
    pub counters: Counters,
    pub command: Vec<String>,
    pub pids: Vec<u32>,
    /// The threads that were running already.
    pub threads: Vec<Task>,
    /// What has to end for the target to be gone.
    pub awaited: Vec<Awaited>,
    pub child: Option<Child>,
    pub thread_map: ThreadMap,
}

pub enum Awaited {
    /// Its descriptor becomes readable.
    Process(OwnedFd),
    Thread(Task),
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

/// Leaves the events disabled.
fn attach(pids: &[u32], tids: &[u32], wiring: Wiring) -> Result<Held, Error> {
    let mut held = Held::default();
    for &id in pids {
        let pid = find(id)?.pid;
        if !held.pids.contains(&pid) {
            held.awaited.push(Awaited::Process(watch_exit(pid)?));
            let threads = held.counters.cover_process(pid, wiring)?;
            held.add(pid, threads)?;
            held.thread_map.processes.push(pid);
        }
    }
    for &tid in tids {
        let task = find(tid)?;
        if !held.threads.contains(&task) {
            held.awaited.push(Awaited::Thread(task));
            held.thread_map.threads.push(task);
            let alive = held.counters.cover_thread(task, wiring)?;
            held.add(task.pid, alive.then_some(task).into_iter().collect())?;
        }
    }
    Ok(held)
}

impl Held {
    fn add(&mut self, pid: u32, threads: Vec<Task>) -> Result<(), Error> {
        let &first = threads.first().ok_or(Error::Exited(pid))?;
        if self.pids.is_empty() {
            self.command = proc::command_line(first);
        }
        if !self.pids.contains(&pid) {
            self.pids.push(pid);
        }
        self.threads.extend(threads);
        Ok(())
    }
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

fn launch(command: Command, wiring: Wiring, paused: bool) -> Result<Held, Error> {
    let mut held = Held { command: words(&command), ..Held::default() };
    let (child, launcher) =
        spawn_inheriting(command, |scope| held.counters.open(scope, wiring, !paused))?;
    std::mem::forget(launcher);
    held.counters.anchor(child.id(), wiring.plan);
    held.awaited.push(Awaited::Process(watch_exit(child.id())?));
    held.pids.push(child.id());
    held.thread_map.family = Some(child.id());
    held.child = Some(child);
    Ok(held)
}

pub fn words(command: &Command) -> Vec<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Keeps alive the thread that started a child, which may have asked for a signal at its death.
pub type Launcher = crossbeam_channel::Sender<()>;

/// Starts a command from a thread on which `open` has opened events, so that it inherits them.
/// Its exec can enable them, and then not one instruction is missed.
pub fn spawn_inheriting(
    mut command: Command,
    open: impl FnOnce(Scope) -> nix::Result<()>,
) -> Result<(Child, Launcher), Error> {
    let (tell_tid, tid) = crossbeam_channel::bounded(0);
    let (go, may_go) = crossbeam_channel::bounded(0);
    let (tell_child, child) = crossbeam_channel::bounded(0);
    thread::spawn(move || {
        tell_tid.send(nix::unistd::gettid()).ok();
        if may_go.recv() == Ok(()) {
            tell_child.send(spawn(&mut command)).ok();
            may_go.recv().ok();
        }
    });
    let launcher = Scope::Thread(tid.recv().expect("the launcher answers").as_raw() as u32);
    open(launcher).map_err(Error::of_opening)?;
    go.send(()).expect("the launcher waits");
    Ok((child.recv().expect("the launcher answers")?, go))
}
