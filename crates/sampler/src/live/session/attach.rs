//! Opens the sampling events on each kind of target.

use std::process::Command;

use super::poller::Awaited;
use crate::Task;
use crate::live::sampling::{EventOutput, Sampling, Start};
use crate::live::target::{self, Child, Target, ThreadMap};
use crate::live::{Diagnostic, Error, Options, proc};

/// A target whose events are open.
#[derive(Default)]
pub struct Attached {
    pub command: Vec<String>,
    pub pids: Vec<u32>,
    /// The threads that were running already.
    pub threads: Vec<Task>,
    /// What has to end for the target to be gone.
    pub awaited: Vec<Awaited>,
    pub child: Option<Child>,
    /// A command that only sets the time. It has not been started.
    pub timer: Option<Command>,
    pub thread_map: ThreadMap,
    pub diagnostics: Vec<Diagnostic>,
}

/// The events are disabled, except that a command's exec enables its own.
pub fn attach(
    target: Target,
    sampling: &mut Sampling,
    event_output: EventOutput,
    options: &Options,
) -> Result<Attached, Error> {
    Ok(match target {
        Target::Running { pids, tids, timer } => {
            let thread_map = ThreadMap::of(&pids, &tids, !options.no_inherit)?;
            Attached { timer, ..to_running(thread_map, sampling, event_output)? }
        }
        Target::Command(command) => launch(command, sampling, event_output, options)?,
        Target::SystemWide { wide, timer } => {
            let folder = wide.open()?;
            sampling.cover_cpus(folder.scope(), event_output).map_err(Error::of_cpu)?;
            let thread_map = ThreadMap { wide: Some(folder), ..ThreadMap::default() };
            Attached {
                command: vec![wide.to_string()],
                awaited: vec![Awaited::Never],
                // They may be gone by their first sample's turn, and so may the children they fork.
                threads: thread_map.threads(),
                thread_map,
                timer,
                ..Attached::default()
            }
        }
    })
}

fn to_running(
    thread_map: ThreadMap,
    sampling: &mut Sampling,
    event_output: EventOutput,
) -> Result<Attached, Error> {
    let mut attached = Attached { pids: thread_map.pids(), ..Attached::default() };
    for &pid in &thread_map.processes {
        attached.awaited.push(Awaited::Process(target::watch_exit(pid)?));
    }
    attached.awaited.extend(thread_map.threads.iter().copied().map(Awaited::Thread));
    let mut covered = thread_map.visit(|pid| match cover_process(pid, sampling, event_output) {
        Err(error @ (Error::AnotherUsers { .. } | Error::Protected(_)))
            if !attached.pids.contains(&pid) =>
        {
            attached.diagnostics.push(Diagnostic::notice(format!("leaving out a child: {error}")));
            Ok(Vec::new())
        }
        outcome => outcome,
    })?;
    for task in covered.extract_if(.., |task| thread_map.threads.contains(task)) {
        target::check_inspectable(task)?;
        attached
            .threads
            .extend(sampling.cover_thread(task, Start::WhenEnabled, event_output)?.then_some(task));
    }
    attached.threads.extend(covered);
    for &pid in attached.pids.iter().rev() {
        let &task =
            attached.threads.iter().find(|task| task.pid == pid).ok_or(Error::Exited(pid))?;
        attached.command = proc::command_line(task);
    }
    Ok(Attached { thread_map, ..attached })
}

/// Returns the threads that got events.
fn cover_process(
    pid: u32,
    sampling: &mut Sampling,
    event_output: EventOutput,
) -> Result<Vec<Task>, Error> {
    target::check_inspectable(Task { pid, tid: pid })?;
    let mut covered = Vec::new();
    target::for_each_thread(pid, |task, _| {
        let is_alive = sampling.cover_thread(task, Start::WhenEnabled, event_output);
        is_alive.map(|is_alive| covered.extend(is_alive.then_some(task)))
    })?;
    Ok(covered)
}

fn launch(
    command: Command,
    sampling: &mut Sampling,
    event_output: EventOutput,
    options: &Options,
) -> Result<Attached, Error> {
    let words = target::words(&command);
    let start = if options.paused { Start::WhenEnabled } else { Start::AtExec };
    let cover = |pid| sampling.cover_thread(Task { pid, tid: pid }, start, event_output).map(drop);
    let child = target::spawn_with_events(command, cover)?;
    let (processes, has_descendants) = (vec![child.id()], !options.no_inherit);
    Ok(Attached {
        command: words,
        pids: processes.clone(),
        awaited: vec![Awaited::Process(target::watch_exit(child.id())?)],
        thread_map: ThreadMap { processes, has_descendants, ..ThreadMap::default() },
        child: Some(child),
        ..Attached::default()
    })
}
