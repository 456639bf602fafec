//! Requests to stop, and the signals that are for a command that rprof started.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rprof_sampler::live::{Child, shell_status, watch_exit};

use super::inherited::{self, is_ignored};
use crate::messages::say;

/// Why rprof stops before its command has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Ctrl+C, which the terminal sends to the command too.
    Keyboard,
    Other,
}

const STOPS: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// Programs have their own uses for these. Without a command, they ask rprof to stop.
const OTHERS: [Signal; 3] = [Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2];

pub struct Signals {
    caught: SignalFd,
    /// A command that has not been waited for, and whether even [`STOPS`] are for it alone.
    command: Option<(u32, bool)>,
    /// Whether SIGUSR2 asks for a file, as it does of perf, and then whether one has come.
    save_request: Option<Cell<bool>>,
}

impl Signals {
    /// Readies the process for a target. It must be called before any thread is started, since
    /// threads inherit the signal mask.
    pub fn catch() -> anyhow::Result<Signals> {
        inherited::prepare_for_recording().context("cannot raise the limit on open files")?;
        let mut signals = SigSet::from_iter(STOPS.into_iter().chain(OTHERS));
        // It is ignored under nohup.
        if is_ignored(Signal::SIGHUP) {
            signals.remove(Signal::SIGHUP);
        }
        // With SIGXFSZ blocked, a file that grows past `ulimit -f` is a write error like others.
        (signals | SigSet::from(Signal::SIGXFSZ)).thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let caught = SignalFd::with_flags(&signals, flags).context("cannot catch signals")?;
        Ok(Signals { caught, command: None, save_request: None })
    }

    /// Keeps SIGUSR2 for [`Signals::take_save_request`].
    pub fn expect_save_requests(&mut self) {
        self.save_request = Some(Cell::new(false));
    }

    /// Whether [`Signals::received`] has met one since the last call.
    pub fn take_save_request(&self) -> bool {
        self.save_request.as_ref().is_some_and(Cell::take)
    }

    /// Passes signals on until [`Signals::wait_for`]. With `stops_too`, rprof takes none for itself.
    pub fn pass_on_to(&mut self, command: Option<&Child>, stops_too: bool) {
        self.command = command.map(|command| (command.id(), stops_too));
    }

    pub fn received(&self) -> Option<Stop> {
        loop {
            let info = self.caught.read_signal().ok()??;
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            if let (Signal::SIGUSR2, Some(request)) = (signal, &self.save_request) {
                request.set(true);
                continue;
            }
            // A hang-up comes from the kernel too, but may go to the session's leader alone.
            let is_typed = info.ssi_code == libc::SI_KERNEL && signal != Signal::SIGHUP;
            match self.command {
                Some((pid, stops_too)) if stops_too || OTHERS.contains(&signal) => {
                    // What the command sends to its group or its parent must not come back to it.
                    if !is_typed && info.ssi_pid != pid {
                        kill(Pid::from_raw(pid as i32), signal).ok();
                    }
                }
                _ => return Some(if is_typed { Stop::Keyboard } else { Stop::Other }),
            }
        }
    }

    /// Waits for `child` and gives its status. Dying of a request to stop is a success.
    pub fn wait_for(
        &mut self,
        mut child: Child,
        mut stop: Option<Stop>,
    ) -> anyhow::Result<ExitCode> {
        let mut asked = false;
        let status = loop {
            stop = self.received().or(stop);
            asked |= stop.is_some();
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if stop.take() == Some(Stop::Other) {
                kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).ok();
            }
            let exit = watch_exit(child.id())?;
            let mut fds = [self.as_fd(), exit.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            poll(&mut fds, PollTimeout::NONE).ok();
        };
        self.command = None;
        // A shell would have told of it, and now sees only a status.
        let is_notable = |signal: &Signal| !STOPS.contains(signal) && *signal != Signal::SIGPIPE;
        if let Some(signal) = status.signal().and_then(|it| it.try_into().ok()).filter(is_notable) {
            let core = if status.core_dumped() { " (core dumped)" } else { "" };
            say(format_args!("the command was killed by {signal}{core}"));
        }
        Ok(ExitCode::from(match status.signal() {
            Some(signal) if asked && STOPS.iter().any(|&stop| stop as i32 == signal) => 0,
            _ => shell_status(status).unwrap_or(1) as u8,
        }))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.caught.as_fd()
    }
}
