//! Stops a launched program at the probes that ask for it.
//!
//! The inherited copies of an event signal the owner of the original, and not the thread that they
//! are in. So each thread gets a [`StopEvent`] beside the breakpoint. If the main thread has no debug
//! register for that, the breakpoint itself signals it.

use std::os::fd::AsFd;
use std::rc::Rc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use rprof_address::RuntimeAddress;
use rustc_hash::FxHashMap;

use super::stop_event::StopEvent;
use super::{Breakpoint, Probe};
use crate::live::proc;
use crate::sys::process;

#[derive(Default)]
pub struct Holds {
    all: Vec<Hold>,
    /// Whether one of them has sent a signal since the latest release.
    pub is_reached: bool,
}

struct Hold {
    pid: u32,
    breakpoint: Rc<Breakpoint>,
    by_thread: FxHashMap<u32, StopEvent>,
    /// While the breakpoint signals, how many of its hits have been seen.
    signalled: Option<u64>,
    /// Whether another process has hit it, whose signals would stop this one.
    is_shared: bool,
}

impl Holds {
    /// Takes on those of a process's breakpoints that hold, and gives them its free registers.
    pub(super) fn arm(&mut self, pid: u32, breakpoints: &[Rc<Breakpoint>]) {
        for breakpoint in breakpoints.iter().filter(|it| it.probe.holds) {
            if !self.all.iter().any(|hold| Rc::ptr_eq(&hold.breakpoint, breakpoint)) {
                let (breakpoint, by_thread) = (breakpoint.clone(), FxHashMap::default());
                self.all.push(Hold {
                    pid,
                    breakpoint,
                    by_thread,
                    signalled: None,
                    is_shared: false,
                });
            }
        }
        for hold in &mut self.all {
            proc::threads(pid).iter().for_each(|task| hold.add_thread(task.tid));
            self.is_reached |= hold.set_signalling(!hold.by_thread.contains_key(&pid));
        }
    }

    /// Until the next [`Holds::arm`]. Returns whether there were any to free.
    pub(super) fn free_registers(&mut self) -> bool {
        let had_any = self.all.iter().any(|hold| !hold.by_thread.is_empty());
        for hold in &mut self.all {
            self.is_reached |= hold.set_signalling(true) | hold.close_threads();
        }
        had_any
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(Probe) -> bool) {
        for mut hold in self.all.extract_if(.., |hold| !is_wanted(hold.breakpoint.probe)) {
            self.is_reached |= hold.set_signalling(false) | hold.close_threads();
        }
    }

    /// To be told of every hit of a probe.
    pub(super) fn hit(&mut self, pid: u32, address: RuntimeAddress) {
        for hold in &mut self.all {
            if hold.pid != pid && hold.breakpoint.probe.address == address {
                hold.is_shared = true;
                self.is_reached |= hold.set_signalling(false);
            }
        }
    }

    pub(super) fn thread_forked(&mut self, tid: u32) {
        self.all.iter_mut().for_each(|hold| hold.add_thread(tid));
    }

    pub(super) fn thread_exited(&mut self, tid: u32) {
        for hold in &mut self.all {
            self.is_reached |= hold.by_thread.remove(&tid).is_some_and(StopEvent::close);
        }
    }

    /// Brings [`Holds::is_reached`] up to date, and returns it.
    pub(super) fn poll(&mut self) -> bool {
        for hold in &mut self.all {
            self.is_reached |= hold.has_signalled();
            hold.by_thread.values_mut().for_each(|it| self.is_reached |= it.is_newly_reached());
        }
        self.is_reached
    }
}

/// Whatever takes a source of signals away returns whether that has sent one which nobody has seen.
impl Hold {
    fn add_thread(&mut self, tid: u32) {
        if !self.by_thread.contains_key(&tid) {
            let log = |errno: &_| log::debug!("thread {tid} has no stop event of its own: {errno}");
            let event = StopEvent::at(self.breakpoint.probe.address, tid).inspect_err(log);
            self.by_thread.extend(event.map(|event| (tid, event)));
        }
    }

    fn close_threads(&mut self) -> bool {
        self.by_thread.drain().fold(false, |is_reached, (_, event)| is_reached | event.close())
    }

    fn set_signalling(&mut self, is_wanted: bool) -> bool {
        let is_on = is_wanted && !self.is_shared;
        if is_on == self.signalled.is_some() {
            return false;
        }
        // The count is read before the first signal and after the last, so that it covers all.
        if is_on {
            self.signalled = Some(self.hits());
        }
        for event in self.breakpoint.counters.events.iter().map(AsFd::as_fd) {
            let outcome = match is_on {
                true => process::send_signals_to(event, self.pid)
                    .and_then(|()| process::signal_on_activity(event, Signal::SIGSTOP)),
                false => fcntl(event, FcntlArg::F_SETFL(OFlag::empty())).map(drop),
            };
            outcome.unwrap_or_else(|errno| log::debug!("a breakpoint will not hold: {errno}"));
        }
        !is_on && self.signalled.take().is_some_and(|seen| seen < self.hits())
    }

    fn has_signalled(&mut self) -> bool {
        self.signalled.is_some_and(|seen| seen < *self.signalled.insert(self.hits()))
    }

    fn hits(&self) -> u64 {
        let events = self.breakpoint.counters.events.iter();
        events.filter_map(|event| event.read().ok()).map(|[count, _lost]| count).sum()
    }
}
