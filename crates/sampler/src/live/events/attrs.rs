//! The fields of `perf_event_attr` that each kind of record needs.

use perf_event_open_sys::bindings::*;
use rprof_profile::{Rate, Unwinding};

use crate::decode::{FIRST_FIELDS, REGISTER_MASK};
use crate::sys::{Counter, EventTarget};

/// The most that a record has room for.
pub const MAX_STACK_COPY: u32 = 65528;

/// Every record has these, in the same places, so that rings can be merged by time.
pub const STAMP: u32 = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;

/// An event that counts nothing. Rings belong to these, since they never hang up.
pub fn dummy() -> perf_event_attr {
    let config = PERF_COUNT_SW_DUMMY.into();
    let mut attr = perf_event_attr { type_: PERF_TYPE_SOFTWARE, config, ..Default::default() };
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    use_our_clock(&mut attr);
    attr
}

/// Counts what `event` does, in user space and without records.
pub fn counter_of(event: &perf_event_attr) -> perf_event_attr {
    let mut attr = dummy();
    (attr.type_, attr.config) = (event.type_, event.config);
    attr
}

/// Samples what `leader` does, in its group, with the address alone.
pub fn stackless_sibling_of(leader: &perf_event_attr, period: u64) -> perf_event_attr {
    let mut attr = *leader;
    attr.sample_period = period;
    attr.sample_type &= u64::from(FIRST_FIELDS);
    (attr.sample_stack_user, attr.sample_regs_user, attr.branch_sample_type) = (0, 0, 0);
    // The few counters that can be precise are left to the leader.
    attr.set_precise_ip(0);
    follow_leader(&mut attr);
    attr
}

/// Clears what only the leader of a group decides.
pub fn follow_leader(attr: &mut perf_event_attr) {
    attr.set_disabled(0);
    attr.set_pinned(0);
    attr.set_exclusive(0);
    attr.set_enable_on_exec(0);
}

fn use_our_clock(attr: &mut perf_event_attr) {
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
}

pub fn ask_for_records(attr: &mut perf_event_attr) {
    ask_for_counts(attr);
    attr.sample_type = STAMP.into();
    attr.set_sample_id_all(1);
    use_our_clock(attr);
}

pub fn ask_for_samples(attr: &mut perf_event_attr, rate: Rate, unwinding: Unwinding) {
    ask_for_records(attr);
    let mut fields = 0;
    match rate {
        Rate::Frequency(frequency) => {
            attr.set_freq(1);
            attr.sample_freq = frequency;
            fields |= PERF_SAMPLE_PERIOD;
        }
        // If asked for the period too, a software event would sample every occurrence.
        Rate::Period(period) => attr.sample_period = period,
    }
    // One hit of a tracepoint can count for many, as sched_stat_runtime's does.
    if rate == Rate::Period(1) && attr.type_ == PERF_TYPE_TRACEPOINT {
        fields |= PERF_SAMPLE_PERIOD;
    }
    match unwinding {
        Unwinding::None => {}
        Unwinding::FramePointer => fields |= PERF_SAMPLE_CALLCHAIN,
        Unwinding::Auto | Unwinding::Dwarf => {
            fields |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
            attr.set_exclude_callchain_user(1);
            attr.sample_regs_user = REGISTER_MASK;
            attr.sample_stack_user = MAX_STACK_COPY;
        }
    }
    attr.sample_type |= u64::from(fields);
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
}

/// For an event of the scheduler. Its own address says nothing, so it needs at least one of the user's.
pub fn ask_for_every_stack(attr: &mut perf_event_attr, unwinding: Unwinding) {
    if unwinding == Unwinding::None {
        ask_for_samples(attr, Rate::Period(1), Unwinding::FramePointer);
        attr.sample_max_stack = 1;
        attr.set_exclude_callchain_kernel(1);
    } else {
        ask_for_samples(attr, Rate::Period(1), unwinding);
    }
}

/// Before Linux 6.15, PEBS gives its own registers only with PERF_SAMPLE_REGS_INTR. Without, a sample
/// has those of the interrupt, many instructions later. The kernel's lockdown forbids it.
pub fn ask_for_precise_registers(attr: &mut perf_event_attr) {
    let add = |attr: &mut perf_event_attr| {
        attr.sample_type |= u64::from(PERF_SAMPLE_REGS_INTR);
        attr.sample_regs_intr = 1;
    };
    if attr.precise_ip() > 1
        && attr.sample_stack_user > 0
        && is_supported("PERF_SAMPLE_REGS_INTR", add)
    {
        add(attr);
    }
}

/// Whether PERF_SAMPLE_STACK_USER is the last field of a sample. Otherwise the kernel does not
/// shorten the copy to fit the 16 bits of a record's size.
pub fn ends_with_stack(attr: &perf_event_attr) -> bool {
    attr.sample_type & u64::from(PERF_SAMPLE_REGS_INTR) == 0
}

pub fn ask_for_side_band(attr: &mut perf_event_attr) {
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
}

pub fn ask_for_counts(attr: &mut perf_event_attr) {
    attr.read_format = (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attr.set_disabled(1);
    attr.set_inherit(1);
}

/// Whether the kernel knows the feature that `add` asks for.
pub fn is_supported(feature: &str, add: fn(&mut perf_event_attr)) -> bool {
    let mut attr = dummy();
    ask_for_records(&mut attr);
    ask_for_side_band(&mut attr);
    add(&mut attr);
    let opened = Counter::open(&attr, EventTarget::CallingThread, None);
    opened.inspect_err(|errno| log::debug!("doing without {feature}: {errno}")).is_ok()
}
