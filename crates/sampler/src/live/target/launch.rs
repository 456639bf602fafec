//! Starts the command that is recorded.

use std::io::{self, Read, Write};
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use rprof_symbols::procfs::Stat;

use crate::live::Error;
use crate::sys::process;

/// A command that has been started. It should be waited for before this is dropped.
pub struct Child {
    process: std::process::Child,
    /// Keeps alive the thread that forked it, whose exit is what PR_SET_PDEATHSIG is about.
    _launcher: Option<crossbeam_channel::Sender<()>>,
}

impl Deref for Child {
    type Target = std::process::Child;

    fn deref(&self) -> &Self::Target {
        &self.process
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.process
    }
}

pub fn spawn(command: &mut Command) -> Result<Child, Error> {
    match command.spawn() {
        Ok(process) => Ok(Child { process, _launcher: None }),
        Err(source) => Err(Error::Launch { program: command.get_program().into(), source }),
    }
}

/// Of a child that has ended, and is left to be waited for. See
/// [`Status::exit_status`](rprof_profile::Status::exit_status).
pub fn exit_status(pid: u32) -> Option<i32> {
    let is_ended_child =
        |it: &Stat| it.state() == Some('Z') && it.field(4) == Some(std::process::id());
    shell_status(ExitStatus::from_raw(Stat::read(pid).filter(is_ended_child)?.field(52)?))
}

/// The exit code, or 128 more than the number of the fatal signal.
pub fn shell_status(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

pub fn words(command: &Command) -> Vec<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Starts a command, and has `open` open events on its pid between its fork and its exec. The exec
/// can enable them, and then not one instruction is missed.
pub fn spawn_with_events(
    mut command: Command,
    open: impl FnOnce(u32) -> Result<(), Error>,
) -> Result<Child, Error> {
    let pipe = || io::pipe().map_err(Error::system("make a pipe"));
    let ((mut told, tell), (wait, mut release)) = (pipe()?, pipe()?);
    process::wait_before_exec(
        &mut command,
        [tell.as_raw_fd(), wait.as_raw_fd(), release.as_raw_fd()],
    );
    let (launcher, is_needed) = crossbeam_channel::bounded(0);
    let (tell_child, child) = crossbeam_channel::bounded(0);
    let launch = move || {
        let child = spawn(&mut command);
        drop((tell, wait));
        tell_child.send(child).ok();
        is_needed.recv().ok();
    };
    process::own_thread("launcher").spawn(launch).map_err(Error::system("start a thread"))?;
    // Without a pid there was no fork, and the launcher knows why.
    let mut pid = [0; 4];
    let opened = told.read_exact(&mut pid).map_or(Ok(()), |()| open(u32::from_ne_bytes(pid)));
    if opened.is_ok() {
        release.write_all(&[1]).ok();
    }
    drop(release);
    let child = child.recv().expect("the launcher answers");
    opened.and(child).map(|child| Child { _launcher: Some(launcher), ..child })
}
