//! The perf events behind probes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::LazyLock;

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;
use rprof_address::RuntimeAddress;

use crate::decode::REGISTER_MASK;
use crate::live::events::attrs;
use crate::live::target;
use crate::sys::{Counter, EventTarget};

/// A call that is further than this from its outer call does not count as recursive.
const STACK_COPY: u32 = 16 << 10;

/// Since Linux 6.0, an event tells how many of its own records a full ring has cost.
static TELLS_LOSSES: LazyLock<bool> = LazyLock::new(|| {
    attrs::is_supported("PERF_FORMAT_LOST", |attr| attr.read_format = PERF_FORMAT_LOST.into())
});

/// Since Linux 5.12.
static TELLS_BUILD_IDS: LazyLock<bool> =
    LazyLock::new(|| attrs::is_supported("build_id", |attr| attr.set_build_id(1)));

/// Since Linux 5.13. Before, a child keeps its inherited breakpoints in its next program. They take
/// debug registers there, and their hits are at no known site.
static REMOVES_ON_EXEC: LazyLock<bool> =
    LazyLock::new(|| attrs::is_supported("remove_on_exec", |attr| attr.set_remove_on_exec(1)));

/// To be asked once a ring has been full. A sample is far larger than a hit, so it is lost first.
pub fn may_have_lost(event: &Counter) -> bool {
    !*TELLS_LOSSES || !matches!(event.read(), Ok([_, 0]))
}

/// Events whose losses are remembered when they are closed.
pub struct LossTracked {
    pub events: Vec<Counter>,
    pub have_lost: Rc<Cell<bool>>,
}

impl Drop for LossTracked {
    fn drop(&mut self) {
        self.have_lost.set(self.have_lost.get() || self.events.iter().any(may_have_lost));
    }
}

/// Its records begin and end as those of the sampling events do, so the rings can sort them.
fn stamped() -> perf_event_attr {
    let mut attr = attrs::dummy();
    attr.sample_type = attrs::STAMP.into();
    attr.set_sample_id_all(1);
    attr.read_format = if *TELLS_LOSSES { PERF_FORMAT_LOST.into() } else { 0 };
    attr
}

/// Reports mappings, births and deaths, as the sampling events do while they are enabled.
pub fn side_band() -> perf_event_attr {
    let mut attr = stamped();
    attrs::ask_for_side_band(&mut attr);
    attr.set_build_id((*TELLS_BUILD_IDS).into());
    attr
}

/// Writes a record at every hit. The least that it copies is the return address.
pub fn hits(needs_stack: bool) -> perf_event_attr {
    let mut attr = stamped();
    attr.sample_period = 1;
    attr.sample_type |= u64::from(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    attr.sample_regs_user = REGISTER_MASK;
    attr.sample_stack_user = if needs_stack { STACK_COPY } else { 8 };
    // Such a hit may end a part.
    attr.wakeup_events = needs_stack.into();
    attr
}

/// Has `attr` overflow whenever the instruction at `address` is about to run.
pub fn breakpoint(mut attr: perf_event_attr, address: RuntimeAddress) -> perf_event_attr {
    (attr.type_, attr.config, attr.bp_type) = (PERF_TYPE_BREAKPOINT, 0, HW_BREAKPOINT_X);
    attr.bp_addr = address.0;
    attr.bp_len = size_of::<u64>() as u64;
    attr.sample_period = 1;
    attr.set_remove_on_exec((*REMOVES_ON_EXEC).into());
    attr
}

/// Opens `attr` for all threads of a process and for whatever they start, into one ring a CPU.
pub fn cover<'r>(
    pid: u32,
    mut attr: perf_event_attr,
    rings: impl Iterator<Item = (u32, std::os::fd::BorrowedFd<'r>)>,
) -> nix::Result<Vec<Counter>> {
    attr.set_inherit(1);
    let rings: Vec<_> = rings.collect();
    let mut counters = Vec::new();
    target::for_each_thread(pid, |task, is_new| {
        for &(cpu, ring) in &rings {
            match Counter::open(&attr, EventTarget::Thread(task.tid), Some(cpu)) {
                Ok(counter) => counter.write_to(ring).map(|()| counters.push(counter))?,
                Err(Errno::ESRCH) => {}
                // The thread has inherited the breakpoint.
                Err(Errno::ENOSPC) if is_new => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    })?;
    Ok(counters)
}
