//! Holds a launched program whenever it has new code, until that is probed.
//!
//! A gate is a perf event whose overflow has the kernel send SIGSTOP to the thread that caused it.
//! One is at the first page fault after exec, and one at the function by which the dynamic loader
//! tells debuggers of libraries. Only rprof's own child is held, since a parent can see a stop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use perf_event_open_sys::bindings::{PERF_COUNT_SW_PAGE_FAULTS, perf_event_attr};
use rustc_hash::FxHashMap;

use super::events;
use super::resume_on_death::ResumeOnDeath;
use crate::live::{plan, proc};
use crate::sys::{Counter, Scope, process};

struct Gate {
    counter: Counter,
    /// How often it had been reached at the latest release.
    passed: u64,
}

impl Gate {
    fn open(attr: &perf_event_attr, scope: Scope) -> nix::Result<Gate> {
        let counter = Counter::open(attr, scope, None)?;
        if let Scope::Thread(tid) = scope {
            process::send_signals_to(counter.as_fd(), tid)?;
        }
        process::signal_on_activity(counter.as_fd(), Signal::SIGSTOP)?;
        Ok(Gate { counter, passed: 0 })
    }

    fn at_exec(scope: Scope) -> nix::Result<Gate> {
        let mut attr = plan::dummy();
        attr.config = PERF_COUNT_SW_PAGE_FAULTS.into();
        attr.sample_period = 1;
        attr.set_disabled(1);
        attr.set_enable_on_exec(1);
        attr.set_inherit(matches!(scope, Scope::CallingThread).into());
        Gate::open(&attr, scope)
    }

    fn is_newly_reached(&mut self) -> bool {
        let [count] = self.counter.read().unwrap_or([self.passed]);
        std::mem::replace(&mut self.passed, count) < count
    }

    /// Returns whether it has stopped the program since the latest release. Dropping it is not
    /// enough, since another child of rprof has a copy of the descriptor until its exec is over.
    fn close(mut self) -> bool {
        self.counter.set_enabled(false).ok();
        self.is_newly_reached()
    }
}

pub struct ExecStop {
    pub pid: u32,
    /// Readable once the program has stopped.
    stopped: Arc<EventFd>,
    exec: Option<Gate>,
    /// The address of the loader's function, while there are gates at it.
    loader: Option<u64>,
    /// By thread. Each takes a debug register.
    loads: FxHashMap<u32, Gate>,
    /// From an exec until the first release after it.
    is_starting: bool,
    /// How often the program has been held at the loader since then.
    load_stops: u32,
    /// Whether the gates are to stay now that there are threads.
    outlasts_threads: bool,
    /// A gate has sent a signal that no SIGCONT has followed.
    is_owed: bool,
    _lifeline: Option<ResumeOnDeath>,
}

impl ExecStop {
    /// `command` has to be started from a new thread of the calling one, and then be passed to
    /// [`ExecStop::launched`].
    pub fn prepare(command: &mut Command) -> io::Result<ExecStop> {
        let exec = Gate::at_exec(Scope::CallingThread)?;
        process::send_signals_to_child(exec.counter.as_fd(), command);
        Ok(ExecStop {
            pid: 0,
            stopped: Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?),
            exec: Some(exec),
            loader: None,
            loads: FxHashMap::default(),
            is_starting: true,
            load_stops: 0,
            outlasts_threads: false,
            is_owed: false,
            _lifeline: None,
        })
    }

    pub fn launched(&mut self, pid: u32) -> io::Result<()> {
        self.pid = pid;
        let stopped = self.stopped.clone();
        // Without WEXITED this reaps nothing, and it fails once the program has exited.
        let stop = move || waitid(Id::Pid(Pid::from_raw(pid as i32)), WaitPidFlag::WSTOPPED);
        let tell = move || {
            while matches!(stop(), Ok(_) | Err(Errno::EINTR)) {
                stopped.write(1).ok();
            }
        };
        thread::Builder::new().name("hold".into()).spawn(tell)?;
        self._lifeline = Some(ResumeOnDeath::new(pid)?);
        Ok(())
    }

    pub fn waker(&self) -> BorrowedFd<'_> {
        self.stopped.as_fd()
    }

    /// Whether the program has come to a stop at a gate. If so, it waits for [`ExecStop::release`].
    pub fn has_caught(&mut self) -> bool {
        if self.stopped.read().is_err() {
            return false;
        }
        if let Some(gate) = self.exec.take_if(Gate::is_newly_reached) {
            gate.close();
            self.is_owed = true;
        }
        self.loads.values_mut().for_each(|gate| self.is_owed |= gate.is_newly_reached());
        self.is_owed
    }

    /// Whether the program is held before the first instruction after an exec.
    pub fn is_at_start(&self) -> bool {
        self.exec.is_none()
    }

    pub fn release(&mut self) {
        if self.is_at_start() {
            self.exec = Gate::at_exec(Scope::Thread(self.pid)).ok();
            (self.is_starting, self.load_stops) = (false, 0);
        } else {
            self.load_stops += 1;
        }
        self.resume();
    }

    fn resume(&mut self) {
        if std::mem::take(&mut self.is_owed) && self.pid != 0 {
            kill(Pid::from_raw(self.pid as i32), Signal::SIGCONT).ok();
        }
    }

    /// Whether code that this thread maps cannot run before a release.
    pub fn covers(&self, tid: u32) -> bool {
        (self.is_starting && tid == self.pid) || self.loads.contains_key(&tid)
    }

    pub fn takes_register(&self) -> bool {
        self.loader.is_some()
    }

    /// Puts the gates at the loader's function, or takes them away.
    pub fn set_loader(&mut self, loader: Option<u64>) {
        self.loader = loader;
        self.loads.drain().for_each(|(_, gate)| self.is_owed |= gate.close());
        if loader.is_some() {
            proc::threads(self.pid).iter().for_each(|task| self.add_gate(task.tid));
        }
    }

    fn add_gate(&mut self, tid: u32) {
        if let Some(loader) = self.loader
            && !self.loads.contains_key(&tid)
            && let attr = events::breakpoint(plan::dummy(), loader)
            && let Ok(gate) = Gate::open(&attr, Scope::Thread(tid))
        {
            self.loads.insert(tid, gate);
        }
    }

    /// A stop makes some system calls of the other threads fail with EINTR. So a program with
    /// threads is held only if `awaits_library`.
    pub fn thread_born(&mut self, tid: u32, awaits_library: bool) {
        self.outlasts_threads |= awaits_library;
        if self.outlasts_threads { self.add_gate(tid) } else { self.set_loader(None) }
    }

    /// Says that a library has something to probe. If it is a plugin, it may be loaded again.
    pub fn library_probed(&mut self) {
        // The loader reports before and after it maps the libraries that a program starts with.
        self.outlasts_threads |= !self.is_starting && self.load_stops >= 2;
    }

    pub fn thread_exited(&mut self, tid: u32) {
        self.is_owed |= self.loads.remove(&tid).is_some_and(Gate::close);
    }

    pub fn executed(&mut self) {
        self.set_loader(None);
        (self.is_starting, self.outlasts_threads) = (true, false);
    }
}

impl Drop for ExecStop {
    fn drop(&mut self) {
        self.set_loader(None);
        self.is_owed |= self.exec.take().is_some_and(Gate::close);
        self.resume();
    }
}
