//! Why a recording could not start or go on, and what to do about it.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Uid, User, geteuid};

use super::events::branches::NoBranches;
use super::events::pmu_check::PmuFault;
use super::proc;
use crate::Task;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process or thread {0}; `ps` or `pgrep NAME` gives the right id")]
    NoSuchProcess(u32),
    #[error("no process is called {0:?}; `pgrep -l WORD` finds the names that hold a word")]
    NoSuchName(String),
    #[error("process {0} has already exited")]
    Exited(u32),
    #[error(
        "process {pid} belongs to another user ({owner}); run rprof as that user, or {}",
        with_rights("CAP_SYS_PTRACE")
    )]
    AnotherUsers { pid: u32, owner: String },
    #[error(
        "process {0} may not be inspected, since it is setuid, has capabilities or made itself \
         undumpable; {advice}",
        advice = with_rights("CAP_SYS_PTRACE")
    )]
    Protected(u32),
    #[error(
        "kernel.perf_event_paranoid is {level}, which forbids this; {}, or allow it with `sudo sysctl \
         kernel.perf_event_paranoid={needed}`",
        with_rights(&format!("CAP_{}", capability_for(Some(*level))))
    )]
    Paranoid { level: i64, needed: i64 },
    #[error(
        "a seccomp filter blocks perf_event_open, as it does in most containers; start the \
         container with `--cap-add {}`, or run rprof on the host",
        capability_for(*level)
    )]
    Seccomp { level: Option<i64> },
    #[error("cannot sample the event '{event}': {fault}; cpu-clock always works")]
    Pmu { event: String, fault: PmuFault },
    #[error(
        "there are not enough file descriptors: each thread takes two or more for each CPU, and \
         the limit is {limit}; raise it (`ulimit -Hn`, as root), or choose threads with -t"
    )]
    Descriptors { limit: u64 },
    #[error(
        "this machine cannot sample the event '{0}'; `rprof list` shows what it has. Virtual \
         machines often have no hardware counters, but cpu-clock always works"
    )]
    Unsupported(String),
    #[error(
        "the breakpoint '{0}' was refused: its address must be a multiple of its length, and x86 \
         cannot watch for reads alone"
    )]
    Breakpoint(String),
    #[error("{0} is a pipe or a device, so no further files can be named after it; give -o a file")]
    NotAFile(PathBuf),
    #[error("cannot record branches: {0}")]
    Branches(NoBranches),
    #[error("there are too many breakpoints: a thread has four, which debuggers use too")]
    DebugRegisters,
    #[error(
        "the group {{{0}}} does not fit this machine's counters all at once; split it, or add :W \
         to have that done{watchdog}",
        watchdog = match proc::kernel_setting("nmi_watchdog") {
            Some(1) => ". The NMI watchdog takes one counter, until `sudo sysctl kernel.nmi_watchdog=0`",
            _ => "",
        }
    )]
    Group(String),
    #[error("there is no CPU {0}, or it is offline")]
    NoSuchCpu(u32),
    #[error("there is no cgroup {0:?}; /proc/PID/cgroup gives that of a process")]
    NoSuchCgroup(std::path::PathBuf),
    #[error(
        "there is not enough lockable memory for the ring buffers; end your other profilers, \
         raise `ulimit -l`, or ask for less with -m"
    )]
    LockedMemory,
    #[error("cannot run {program:?}")]
    Launch { program: OsString, source: io::Error },
    #[error(transparent)]
    Output(#[from] rprof_output::Error),
    #[error("cannot {action}")]
    System { action: String, source: io::Error },
}

/// How to get a right that root usually has. In a container it may not.
pub(super) fn with_rights(capabilities: &str) -> String {
    match geteuid().is_root() {
        true => format!("give rprof {capabilities}"),
        false => "run rprof with sudo".to_owned(),
    }
}

/// What lets a process open any event. The levels above 2 are Debian's and Ubuntu's, whose patch
/// does not know CAP_PERFMON.
fn capability_for(paranoid_level: Option<i64>) -> &'static str {
    if paranoid_level > Some(2) { "SYS_ADMIN" } else { "PERFMON" }
}

impl Error {
    pub fn system<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Error {
        move |error| {
            let source = error.into();
            if source.raw_os_error() == Some(libc::EMFILE) {
                let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
                return Error::Descriptors { limit };
            }
            Error::System { action: action.into(), source }
        }
    }

    /// Why rprof could not open an event on itself.
    pub(crate) fn of_event(errno: Errno, event: &str, user_only: bool) -> Error {
        let needed = if user_only { 2 } else { 1 };
        let filtered = proc::status_field("self", "Seccomp") == Some(2);
        match (errno, proc::paranoid_level()) {
            (Errno::EACCES, Some(level)) if level > needed => Error::Paranoid { level, needed },
            (Errno::EACCES | Errno::EPERM | Errno::ENOSYS, _) if filtered => {
                Error::Seccomp { level: proc::paranoid_level() }
            }
            (Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP, _) => {
                Error::Unsupported(event.into())
            }
            _ => Error::system(&format!("open the event '{event}'"))(errno),
        }
    }

    /// Why an event that rprof can open on itself could not be opened on a CPU.
    pub(crate) fn of_cpu(errno: Errno) -> Error {
        match (errno, proc::paranoid_level()) {
            (Errno::EACCES, Some(level @ 1..)) => Error::Paranoid { level, needed: 0 },
            _ => Error::of_opening(errno),
        }
    }

    pub(crate) fn of_opening(errno: Errno) -> Error {
        match errno {
            Errno::ENOSPC => Error::DebugRegisters,
            _ => Error::system("open the events")(errno),
        }
    }

    /// Why an event that rprof can open on itself could not be opened on `task`.
    pub(crate) fn of_task(errno: Errno, Task { pid, tid }: Task) -> Error {
        match (errno, proc::status_field(tid, "Uid").map(Uid::from_raw)) {
            (Errno::EACCES | Errno::EPERM, Some(uid)) if uid != geteuid() => {
                let user = User::from_uid(uid).ok().flatten();
                Error::AnotherUsers { pid, owner: user.map_or(uid.to_string(), |user| user.name) }
            }
            (Errno::EACCES | Errno::EPERM, _) => Error::Protected(pid),
            (Errno::ENOSPC, _) => Error::DebugRegisters,
            _ => Error::system(&format!("attach to thread {tid}"))(errno),
        }
    }
}
