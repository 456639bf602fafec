//! What to record, and getting hold of it without ever stopping it.

use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::thread;

use nix::errno::Errno;

use super::counters::{Counters, Wiring};
use super::{Error, proc};
use crate::Task;
use crate::sys::{Scope, process};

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
}

pub enum Awaited {
    /// Its descriptor becomes readable.
    Process(OwnedFd),
    Thread(Task),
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
pub fn attach(pids: &[u32], tids: &[u32], wiring: Wiring) -> Result<Held, Error> {
    let mut held = Held::default();
    for &id in pids {
        let pid = find(id)?.pid;
        if !held.pids.contains(&pid) {
            held.awaited.push(Awaited::Process(watch_exit(pid)?));
            let threads = held.counters.cover_process(pid, wiring)?;
            held.add(pid, threads)?;
        }
    }
    for &tid in tids {
        let task = find(tid)?;
        if !held.threads.contains(&task) {
            held.awaited.push(Awaited::Thread(task));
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

pub fn spawn(command: &mut Command) -> Result<Child, Error> {
    command
        .spawn()
        .map_err(|source| Error::Launch { program: command.get_program().into(), source })
}

/// Starts a command from a thread that has the events, so that it inherits them. Its exec enables
/// them unless `paused`, and not one instruction is missed.
pub fn launch(mut command: Command, wiring: Wiring, paused: bool) -> Result<Held, Error> {
    let mut held = Held::default();
    let words = [command.get_program()].into_iter().chain(command.get_args());
    held.command = words.map(|word| word.to_string_lossy().into_owned()).collect();

    let (tell_tid, tid) = crossbeam_channel::bounded(0);
    let (go, may_go) = crossbeam_channel::bounded(0);
    let (tell_child, child) = crossbeam_channel::bounded(0);
    thread::spawn(move || {
        tell_tid.send(nix::unistd::gettid()).ok();
        if may_go.recv() == Ok(()) {
            tell_child.send(spawn(&mut command)).ok();
            // A child may ask for a signal at the death of the thread that started it.
            loop {
                thread::park();
            }
        }
    });
    let launcher = Scope::Thread(tid.recv().expect("the launcher answers").as_raw() as u32);
    held.counters.open(launcher, wiring, !paused).map_err(Error::system("open the events"))?;
    go.send(()).expect("the launcher waits");
    let child = child.recv().expect("the launcher answers")?;

    held.counters.anchor(child.id(), wiring.plan);
    held.awaited.push(Awaited::Process(watch_exit(child.id())?));
    held.pids.push(child.id());
    held.child = Some(child);
    Ok(held)
}
