//! Holds a launched program whenever it has new code, until that is probed, and at its [`Holds`].
//!
//! One [`StopEvent`] is at the first page fault after exec, and one at the function by which the
//! dynamic loader tells debuggers of libraries. Only rprof's own child is held, since a parent can see a stop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use rprof_address::RuntimeAddress;
use rustc_hash::FxHashMap;

use super::holds::Holds;
use super::resume_on_death::ResumeOnDeath;
use super::stop_event::StopEvent;
use crate::live::proc;
use crate::sys::{EventTarget, process};

pub struct ExecStop {
    pub pid: u32,
    /// Readable once the program has stopped.
    stopped: Arc<EventFd>,
    exec: Option<StopEvent>,
    /// The address of the loader's function, while there are stop events at it.
    loader: Option<RuntimeAddress>,
    /// By thread. Each takes a debug register.
    loads: FxHashMap<u32, StopEvent>,
    pub(super) holds: Holds,
    /// From an exec until the first release after it.
    is_starting: bool,
    /// How often the program has been held at the loader since then.
    load_stops: u32,
    /// Whether the stop events are to stay now that there are threads.
    outlasts_threads: bool,
    /// A stop event has sent a signal that no SIGCONT has followed.
    needs_sigcont: bool,
    _resume_on_death: Option<ResumeOnDeath>,
}

impl ExecStop {
    /// `command` has to be started from a new thread of the calling one, and then be passed to
    /// [`ExecStop::launched`].
    pub(crate) fn prepare(command: &mut Command) -> io::Result<ExecStop> {
        let exec = StopEvent::at_exec(EventTarget::CallingThread)?;
        process::send_signals_to_child(exec.counter.as_fd(), command);
        Ok(ExecStop {
            pid: 0,
            stopped: Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?),
            exec: Some(exec),
            loader: None,
            loads: FxHashMap::default(),
            holds: Holds::default(),
            is_starting: true,
            load_stops: 0,
            outlasts_threads: false,
            needs_sigcont: false,
            _resume_on_death: None,
        })
    }

    pub(crate) fn launched(&mut self, pid: u32) -> io::Result<()> {
        self.pid = pid;
        let stopped = self.stopped.clone();
        // Without WEXITED this reaps nothing, and it fails once the program has exited.
        let stop = move || waitid(Id::Pid(Pid::from_raw(pid as i32)), WaitPidFlag::WSTOPPED);
        let tell = move || {
            while matches!(stop(), Ok(_) | Err(Errno::EINTR)) {
                stopped.write(1).ok();
            }
        };
        process::own_thread("stops").spawn(tell)?;
        self._resume_on_death = Some(ResumeOnDeath::new(pid)?);
        Ok(())
    }

    pub(crate) fn waker(&self) -> BorrowedFd<'_> {
        self.stopped.as_fd()
    }

    /// Whether the program has come to a stop at a stop event. If so, it waits for [`ExecStop::release`].
    pub fn has_caught(&mut self) -> bool {
        if self.stopped.read().is_err() {
            return false;
        }
        if let Some(event) = self.exec.take_if(StopEvent::is_newly_reached) {
            event.close();
            self.needs_sigcont = true;
        }
        self.loads.values_mut().for_each(|event| self.needs_sigcont |= event.is_newly_reached());
        self.needs_sigcont |= self.holds.poll();
        self.needs_sigcont
    }

    /// Whether it has been caught at a probe that holds.
    pub fn is_at_probe(&self) -> bool {
        self.holds.is_reached
    }

    /// Whether the program is held before the first instruction after an exec.
    pub fn is_at_start(&self) -> bool {
        self.exec.is_none()
    }

    /// The program goes on when the result is dropped.
    pub fn release(&mut self) -> Resume {
        let was_at_probe = std::mem::take(&mut self.holds.is_reached);
        if self.is_at_start() {
            let log = |errno: &_| log::debug!("the next exec will not be held: {errno}");
            self.exec = StopEvent::at_exec(EventTarget::Thread(self.pid)).inspect_err(log).ok();
            (self.is_starting, self.load_stops) = (false, 0);
        } else if !was_at_probe {
            self.load_stops += 1;
        }
        self.resume()
    }

    fn resume(&mut self) -> Resume {
        Resume((std::mem::take(&mut self.needs_sigcont) && self.pid != 0).then_some(self.pid))
    }

    /// Whether code that this thread maps cannot run before a release.
    pub fn covers(&self, tid: u32) -> bool {
        (self.is_starting && tid == self.pid) || self.loads.contains_key(&tid)
    }

    pub(super) fn takes_register(&self) -> bool {
        self.loader.is_some()
    }

    /// Puts the stop events at the loader's function, or takes them away.
    pub fn set_loader(&mut self, loader: Option<RuntimeAddress>) {
        self.loader = loader;
        self.loads.drain().for_each(|(_, event)| self.needs_sigcont |= event.close());
        if loader.is_some() {
            proc::threads(self.pid).iter().for_each(|task| self.add_event(task.tid));
        }
    }

    fn add_event(&mut self, tid: u32) {
        if let Some(loader) = self.loader
            && !self.loads.contains_key(&tid)
            && let Ok(event) = StopEvent::at(loader, tid)
        {
            self.loads.insert(tid, event);
        }
    }

    /// A stop makes some system calls of the other threads fail with EINTR. So a program with
    /// threads is held only if `awaits_library`.
    pub fn thread_forked(&mut self, tid: u32, awaits_library: bool) {
        self.outlasts_threads |= awaits_library;
        if self.outlasts_threads {
            self.add_event(tid)
        } else {
            self.set_loader(None)
        }
        self.holds.thread_forked(tid);
    }

    /// Says that a library has something to probe. If it is a plugin, it may be loaded again.
    pub fn library_probed(&mut self) {
        // The loader reports before and after it maps the libraries that a program starts with.
        self.outlasts_threads |= !self.is_starting && self.load_stops >= 2;
    }

    pub(super) fn thread_exited(&mut self, tid: u32) {
        self.needs_sigcont |= self.loads.remove(&tid).is_some_and(StopEvent::close);
        self.holds.thread_exited(tid);
    }

    pub(super) fn executed(&mut self) {
        self.holds.retain(|_| false);
        self.set_loader(None);
        (self.is_starting, self.outlasts_threads) = (true, false);
    }
}

impl Drop for ExecStop {
    fn drop(&mut self) {
        self.set_loader(None);
        self.needs_sigcont |= self.exec.take().is_some_and(StopEvent::close);
        self.holds.retain(|_| false);
        self.needs_sigcont |= self.holds.is_reached;
        drop(self.resume());
    }
}

/// Sends SIGCONT to a held program when it is dropped, on whichever thread.
#[must_use]
pub struct Resume(Option<u32>);

impl Drop for Resume {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            kill(Pid::from_raw(pid as i32), Signal::SIGCONT).ok();
        }
    }
}
