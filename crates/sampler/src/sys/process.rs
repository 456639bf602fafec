//! Processes and signals.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::Signal;

/// A descriptor that becomes readable when the process exits.
pub fn pidfd(pid: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the arguments are no pointers, and the result is a new descriptor.
    unsafe { super::new_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

/// Lets the calling thread run soon after it is woken, even when the target keeps every CPU
/// busy. A short time slice does that for anyone since Linux 6.12, and a priority for root.
pub fn ask_for_prompt_wakeups() {
    // SAFETY: the arguments are no pointers.
    let niceness = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    for sched_nice in [niceness.min(-10), niceness] {
        let attr = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
            sched_nice,
            sched_priority: 0,
            sched_runtime: 500_000,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: `attr` is as large as it says.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0) } == 0 {
            return;
        }
    }
}

/// From `linux/fcntl.h`.
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

/// Has a perf event's overflow, or a pipe's hang-up, send `signal` to its owner, if it has one.
pub fn signal_on_activity(file: BorrowedFd, signal: Signal) -> nix::Result<()> {
    // SAFETY: the argument is no pointer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, signal as libc::c_int) })?;
    fcntl(file, FcntlArg::F_SETFL(OFlag::O_ASYNC)).map(drop)
}

/// Makes a thread the owner of an event or a pipe.
pub fn send_signals_to(event: BorrowedFd, tid: u32) -> nix::Result<()> {
    set_owner(event.as_raw_fd(), tid as libc::pid_t)
}

/// Has `command` make itself the owner of an event, which must stay open until it has started.
/// If rprof is killed, the command gets SIGCONT before its process group is orphaned, for which the
/// kernel would send SIGHUP to a stopped one.
pub fn send_signals_to_child(event: BorrowedFd, command: &mut Command) {
    let event = event.as_raw_fd();
    let own = move || {
        prctl::set_pdeathsig(Signal::SIGCONT)?;
        Ok(set_owner(event, nix::unistd::gettid().as_raw())?)
    };
    // SAFETY: the closure makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(own) };
}

fn set_owner(event: RawFd, tid: libc::pid_t) -> nix::Result<()> {
    let owner = [F_OWNER_TID, tid];
    // SAFETY: the kernel reads a `struct f_owner_ex`, which is these two numbers.
    Errno::result(unsafe { libc::fcntl(event, F_SETOWN_EX, owner.as_ptr()) }).map(drop)
}
