//! What rprof was started with. A command gets the same, whatever rprof has changed for itself.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

struct Inheritance {
    blocked: nix::Result<SigSet>,
    /// Of the signals whose handling rprof changes, whether each was ignored.
    ignored: [(Signal, bool); 2],
    open_files: nix::Result<(u64, u64)>,
}

static AT_START: LazyLock<Inheritance> = LazyLock::new(|| Inheritance {
    blocked: SigSet::thread_get_mask(),
    ignored: [Signal::SIGPIPE, Signal::SIGCHLD].map(|it| (it, is_ignored(it))),
    open_files: getrlimit(Resource::RLIMIT_NOFILE),
});

/// By `main`, Rust's runtime has set SIGPIPE to be ignored.
// SAFETY: the section holds functions to call at the start, and this one needs no runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static LOOK_EARLY: extern "C" fn() = {
    extern "C" fn look() {
        LazyLock::force(&AT_START);
    }
    look
};

pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, this only fills in `action`, for which all zeros are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(which: Signal, is_ignored: bool) -> nix::Result<()> {
    let handler = if is_ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither handler runs any code, and the earlier one is not used.
    unsafe { signal(which, handler) }.map(drop)
}

/// Each thread of a target takes a descriptor for each CPU. And while SIGCHLD is ignored, the
/// kernel discards a child's exit status.
pub fn prepare_for_recording() -> nix::Result<()> {
    set_ignored(Signal::SIGCHLD, false)?;
    let (_, hard) = AT_START.open_files?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

pub fn command(program: &OsStr, arguments: &[OsString]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    let Inheritance { blocked, ignored, open_files } = *AT_START;
    let restore = move || {
        ignored.into_iter().try_for_each(|(which, is_ignored)| set_ignored(which, is_ignored))?;
        blocked?.thread_set_mask()?;
        let (soft, hard) = open_files?;
        Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(restore) };
    command
}
