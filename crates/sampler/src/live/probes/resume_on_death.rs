//! Has the kernel send SIGCONT to a held program if rprof dies, once no stop event can stop it again.
//!
//! PR_SET_PDEATHSIG will not do: it can come while another thread of rprof still has
//! those events open, and a program that changes its user no longer gets it.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::Signal;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::sys::process;

/// A socket with an unread SCM_RIGHTS message that holds both ends of a pipe with O_ASYNC. A dying process releases its own
/// descriptors first, and then what those held. The end that goes first makes the other signal.
pub struct ResumeOnDeath {
    _socket: UnixDatagram,
}

impl ResumeOnDeath {
    pub fn new(pid: u32) -> io::Result<ResumeOnDeath> {
        let (reader, writer) = io::pipe()?;
        for end in [reader.as_fd(), writer.as_fd()] {
            process::send_signals_to(end, pid)?;
            process::signal_on_activity(end, Signal::SIGCONT)?;
        }
        let (sender, socket) = UnixDatagram::pair()?;
        let ends = [reader.as_raw_fd(), writer.as_raw_fd()];
        let (text, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&ends)]);
        sendmsg::<()>(sender.as_raw_fd(), &text, &rights, MsgFlags::empty(), None)?;
        Ok(ResumeOnDeath { _socket: socket })
    }
}
