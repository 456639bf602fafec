//! Processes and signals.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::Signal;

/// How the names of rprof's threads begin. A program that records itself leaves those out.
pub const THREAD_PREFIX: &str = "rprof:";

/// The kernel keeps nine bytes of `job`.
pub fn own_thread(job: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(format!("{THREAD_PREFIX}{job}"))
}

/// A descriptor that becomes readable when the process exits.
pub fn pidfd(pid: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the arguments are no pointers, and the result is a new descriptor.
    unsafe { super::new_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

/// How a thread of rprof competes with the target for a CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wakeups {
    /// It runs before any ordinary thread, if it may. For work that takes microseconds.
    Immediate,
    Prompt,
    /// SCHED_BATCH: it runs when a CPU is free or a time slice is over, and preempts nobody.
    Patient,
}

/// Lets the calling thread run soon after it is woken, even when the target keeps every CPU busy.
/// A short time slice does that for anyone since Linux 6.12, and a priority for root. A policy that
/// the user chose, as with `chrt`, stays. Returns whether the thread runs in real time.
pub fn ask_for_wakeups(wakeups: Wakeups) -> bool {
    // SAFETY: the arguments are no pointers.
    let (policy, niceness) =
        unsafe { (libc::sched_getscheduler(0), libc::getpriority(libc::PRIO_PROCESS, 0)) };
    let policy = policy & !libc::SCHED_RESET_ON_FORK;
    if policy != libc::SCHED_OTHER {
        return matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR);
    }
    let set = |policy: libc::c_int, sched_nice| {
        let attr = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: policy as u32,
            sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
            sched_nice,
            sched_priority: (policy == libc::SCHED_FIFO).into(),
            sched_runtime: if wakeups == Wakeups::Immediate { 100_000 } else { 500_000 },
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: `attr` is as large as it says.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attr, 0) == 0 }
    };
    let fair = if wakeups == Wakeups::Patient { libc::SCHED_BATCH } else { libc::SCHED_OTHER };
    let is_real_time = wakeups == Wakeups::Immediate && set(libc::SCHED_FIFO, 0);
    if !is_real_time && !set(fair, -20) {
        set(fair, niceness);
    }
    is_real_time
}

/// Runs `work` in a session of its own, and returns when it is done. If that cannot be had, it
/// returns an error at once. `work` must start no thread, and must not need rprof's pid.
///
/// The scheduler divides a CPU among sessions first (autogroup), so this escapes from a crowd of the
/// target's threads without any privilege. It has no effect inside a cgroup with a CPU controller.
pub fn in_own_session(work: &(dyn Fn() + Sync)) -> nix::Result<()> {
    extern "C" fn enter(run: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to `run` below, which lives until this process has exited.
        unsafe { (*run.cast::<&dyn Fn()>())() };
        0
    }
    let parent = nix::unistd::getpid();
    let mut run: &dyn Fn() = &|| {
        let is_tied =
            prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && nix::unistd::getppid() == parent;
        if is_tied && nix::unistd::setsid().is_ok() {
            work();
        }
    };
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_FS;
    let mut stack = vec![0_u128; 8 << 10];
    // SAFETY: the child has a stack of its own, which is far larger than a drainer needs. It shares
    // this thread's thread-local storage, but this thread does nothing but wait until the child has
    // exited. So to the allocator and to std, the child is this thread. CLONE_VFORK would say as
    // much, but a thread in that wait cannot be stopped, and Ctrl+Z would never return.
    unsafe {
        let top = stack.as_mut_ptr_range().end.cast();
        let child = Errno::result(libc::clone(enter, top, flags, (&raw mut run).cast()))?;
        while libc::syscall(libc::SYS_wait4, child, 0, libc::__WCLONE, 0) < 0
            && libc::kill(child, 0) == 0
        {}
    }
    Ok(())
}

/// Has `command` write its pid to `tell` after its fork, and exec only when a byte comes from
/// `wait`. `release` is the other end of that pipe. All stay open until the command has started.
pub fn wait_before_exec(command: &mut Command, [tell, wait, release]: [RawFd; 3]) {
    let wait = move || {
        let (pid, mut byte) = (std::process::id(), 0_u8);
        // SAFETY: the buffers have the given sizes. The child closes only its own copy of
        // `release`, so that the death of rprof ends the wait.
        let read = unsafe {
            libc::close(release);
            libc::write(tell, (&raw const pid).cast(), size_of_val(&pid));
            libc::read(wait, (&raw mut byte).cast(), 1)
        };
        if read == 1 { Ok(()) } else { Err(Errno::ECANCELED.into()) }
    };
    // SAFETY: the closure makes four system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(wait) };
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
