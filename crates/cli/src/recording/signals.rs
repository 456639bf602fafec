//! Requests to stop, and passing them on to a command that rprof started.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rprof_sampler::live::{is_ignored, watch_exit};

/// Why rprof stops before its command has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Ctrl+C, which the terminal sends to the command too.
    Keyboard,
    Other,
}

pub struct Signals(SignalFd);

impl Signals {
    /// Must be called before any thread is started, since threads inherit the mask.
    pub fn catch() -> anyhow::Result<Signals> {
        let mut stops = Signal::SIGINT | Signal::SIGTERM;
        // It is ignored under nohup.
        if !is_ignored(Signal::SIGHUP) {
            stops.add(Signal::SIGHUP);
        }
        // With SIGXFSZ blocked, a file that grows past `ulimit -f` is a write error like others.
        (stops | SigSet::from(Signal::SIGXFSZ)).thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Signals(SignalFd::with_flags(&stops, flags).context("cannot catch signals")?))
    }

    pub fn received(&self) -> Option<Stop> {
        let signal = self.0.read_signal().ok()??;
        let typed = (signal.ssi_signo as i32, signal.ssi_code) == (libc::SIGINT, libc::SI_KERNEL);
        Some(if typed { Stop::Keyboard } else { Stop::Other })
    }

    /// Waits for `child` and gives its status. Dying of a request to stop is a success.
    pub fn see_out(&self, mut child: Child, mut stop: Option<Stop>) -> anyhow::Result<ExitCode> {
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
        let stops = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
        Ok(ExitCode::from(match status.signal() {
            Some(signal) if asked && stops.contains(&signal) => 0,
            Some(signal) => 128 + signal as u8,
            None => status.code().unwrap_or(1) as u8,
        }))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
