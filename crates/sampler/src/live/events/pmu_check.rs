//! Finds out whether the PMU works, by using it on the calling thread. A hypervisor can offer one
//! that accepts every event and then counts nothing, or never interrupts.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use perf_event_open_sys::bindings::perf_event_attr;

use super::attrs;
use crate::live::clock::thread_cpu_time;
use crate::spec;
use crate::sys::{Counter, EventTarget, PAGE, Ring};

/// A PMU that works has shown it within microseconds. If its counters are taken, the kernel lets
/// events take turns at each tick of the scheduler.
const LONGEST_CHECK: Duration = Duration::from_millis(40);

const PERIOD: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum PmuFault {
    #[error("this machine has no hardware counters")]
    Absent,
    #[error("this machine's hardware counters are all in use by something else")]
    Busy,
    #[error("this machine's hardware counters count nothing")]
    Dead,
    #[error("this machine's hardware counters can count, but not sample")]
    NoInterrupts,
}

/// Tries `cycles`. A refusal for want of rights is no fault of the PMU, and comes up later.
pub fn check(for_samples: bool) -> Result<(), PmuFault> {
    let cycles = spec::generic("cycles:u");
    let mut fault = PmuFault::Absent;
    let mut opened = Vec::new();
    // Only the event for the type of core that the thread is on can run.
    for encoding in &cycles.encodings {
        let mut attr = cycles.attr(encoding);
        attrs::ask_for_counts(&mut attr);
        attr.set_inherit(0);
        attr.set_exclude_guest(0);
        attr.sample_period = if for_samples { PERIOD } else { 0 };
        match open(&attr) {
            Ok(event) => opened.push(event),
            Err(Errno::EACCES | Errno::EPERM) => return Ok(()),
            Err(Errno::EBUSY) => fault = PmuFault::Busy,
            Err(Errno::EOPNOTSUPP) if for_samples && check(false).is_ok() => {
                fault = PmuFault::NoInterrupts
            }
            Err(errno) => log::debug!("perf_event_open refused cycles: {errno}"),
        }
    }
    if opened.is_empty() {
        return Err(fault);
    }
    let state = |(counter, ring): &(Counter, Ring)| match counter.read().unwrap_or_default() {
        [_, _, 0] => Some(PmuFault::Busy),
        [0, _, _] => Some(PmuFault::Dead),
        _ => (for_samples && ring.head() == 0).then_some(PmuFault::NoInterrupts),
    };
    match spin_until(|| opened.iter().any(|event| state(event).is_none())) {
        true => Ok(()),
        false => Err(opened.iter().filter_map(state).max().unwrap_or(fault)),
    }
}

/// The event is enabled until its first overflow.
fn open(attr: &perf_event_attr) -> nix::Result<(Counter, Ring)> {
    let counter = Counter::open(attr, EventTarget::CallingThread, None)?;
    let ring = counter.as_fd().try_clone_to_owned().and_then(|it| Ring::map(it, PAGE));
    let ring = ring.map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(0)))?;
    if attr.sample_period > 0 { counter.enable_once() } else { counter.set_enabled(true) }?;
    Ok((counter, ring))
}

/// Whether an open group of the calling thread gets its counters. The kernel accepts any that would
/// fit an empty PMU, but the NMI watchdog keeps one counter for itself.
pub fn gets_counters(leader: &Counter) -> bool {
    leader.set_enabled(true).is_ok()
        && spin_until(|| leader.read().is_ok_and(|[_, _, running, _]| running > 0))
}

fn spin_until(has_happened: impl Fn() -> bool) -> bool {
    let end = thread_cpu_time() + LONGEST_CHECK;
    while !has_happened() {
        if thread_cpu_time() > end {
            return false;
        }
        (0..PERIOD).for_each(|step| _ = std::hint::black_box(step));
    }
    true
}
