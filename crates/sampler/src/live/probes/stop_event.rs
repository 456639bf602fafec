//! A perf event whose overflow has the kernel send SIGSTOP to the thread that caused it.

use std::os::fd::AsFd;

use nix::sys::signal::Signal;
use perf_event_open_sys::bindings::{PERF_COUNT_SW_PAGE_FAULTS, perf_event_attr};
use rprof_address::RuntimeAddress;

use super::events;
use crate::live::events::attrs;
use crate::sys::{Counter, EventTarget, process};

pub struct StopEvent {
    pub counter: Counter,
    /// How often it had been reached at the latest release.
    passed: u64,
}

impl StopEvent {
    fn open(attr: &perf_event_attr, scope: EventTarget) -> nix::Result<StopEvent> {
        let counter = Counter::open(attr, scope, None)?;
        if let EventTarget::Thread(tid) = scope {
            process::send_signals_to(counter.as_fd(), tid)?;
        }
        process::signal_on_activity(counter.as_fd(), Signal::SIGSTOP)?;
        Ok(StopEvent { counter, passed: 0 })
    }

    /// It takes a debug register of that thread.
    pub fn at(address: RuntimeAddress, tid: u32) -> nix::Result<StopEvent> {
        StopEvent::open(&events::breakpoint(attrs::dummy(), address), EventTarget::Thread(tid))
    }

    pub fn at_exec(scope: EventTarget) -> nix::Result<StopEvent> {
        let mut attr = attrs::dummy();
        attr.config = PERF_COUNT_SW_PAGE_FAULTS.into();
        attr.sample_period = 1;
        attr.set_disabled(1);
        attr.set_enable_on_exec(1);
        attr.set_inherit(matches!(scope, EventTarget::CallingThread).into());
        StopEvent::open(&attr, scope)
    }

    pub fn is_newly_reached(&mut self) -> bool {
        let [count] = self.counter.read().unwrap_or([self.passed]);
        std::mem::replace(&mut self.passed, count) < count
    }

    /// Returns whether it has stopped the program since the latest release. Dropping it is not
    /// enough, since another child of rprof has a copy of the descriptor until its exec is over.
    pub fn close(mut self) -> bool {
        self.counter.set_enabled(false).ok();
        self.is_newly_reached()
    }
}
