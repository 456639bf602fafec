//! What to record.

mod launch;
mod system_wide;
mod thread_map;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

pub use launch::{Child, exit_status, shell_status, spawn, spawn_with_events, words};
use nix::errno::Errno;
pub use system_wide::SystemWide;
pub use thread_map::{ThreadMap, find, for_each_thread};

use super::{Error, proc};
use crate::Task;
use crate::sys::process;

/// Threads and processes that any of these start are recorded too.
#[derive(Debug)]
pub enum Target {
    /// Processes come with the descendants that they have already. The caller's own comes without
    /// the threads that rprof starts.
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
    /// The CPUs on which it is watched. A thread's events can wait for a CPU that is offline.
    pub fn cpus(&self) -> Result<Vec<u32>, Error> {
        if !matches!(self, Target::SystemWide { .. }) {
            return proc::usable_cpus().map_err(Error::system("list the CPUs"));
        }
        let online = proc::online_cpus().map_err(Error::system("list the CPUs"))?;
        let Target::SystemWide { wide: SystemWide { cpus: Some(cpus), .. }, .. } = self else {
            return Ok(online);
        };
        match cpus.iter().find(|cpu| !online.contains(cpu)) {
            Some(&cpu) => Err(Error::NoSuchCpu(cpu)),
            None => Ok(online.into_iter().filter(|cpu| cpus.contains(cpu)).collect()),
        }
    }

    /// Probes serve whole processes that are known from the start.
    pub fn can_be_probed(&self) -> bool {
        match self {
            Target::Command(_) => true,
            Target::Running { tids, .. } => tids.is_empty(),
            Target::SystemWide { .. } => false,
        }
    }

    /// Whether rprof is a library in the program that it records.
    pub(super) fn is_own_process(&self) -> bool {
        matches!(self, Target::Running { pids, .. } if pids.contains(&std::process::id()))
    }
}

/// A descriptor that becomes readable when a process exits.
pub fn watch_exit(pid: u32) -> Result<OwnedFd, Error> {
    process::pidfd(pid).map_err(|errno| match errno {
        Errno::ESRCH => Error::Exited(pid),
        _ => Error::system("watch for the exit of a process")(errno),
    })
}

/// CAP_PERFMON opens events on any process, but without its mappings no sample has a stack or a name.
pub fn check_inspectable(task: Task) -> Result<(), Error> {
    match std::fs::File::open(proc::task_file(task, "maps")) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(Error::of_task(Errno::EACCES, task))
        }
        _ => Ok(()),
    }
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
