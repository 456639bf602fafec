//! Settles what to ask of the kernel, by trying each event on rprof itself.

use std::fmt;

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;
use rprof_profile::{Event, EventId, IndexVec, Rate, Unit, Unwinding};

use super::{Error, Options, proc};
use crate::decode::REGISTER_MASK;
use crate::spec::{self, EventSpec};
use crate::sys::{Counter, Scope};

/// The most that a record has room for.
pub const MAX_STACK_COPY: u32 = 65528;

/// The clock events' timer runs no faster.
const SHORTEST_TIMER: u64 = 10_000;

/// Something that is done differently from how the user may expect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    NoHardwareCounters,
    FrequencyLowered(u64),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Notice::NoHardwareCounters => {
                write!(f, "this machine has no hardware counters, so sampling cpu-clock")
            }
            Notice::FrequencyLowered(limit) => {
                write!(f, "sampling at {limit} Hz, since kernel.perf_event_max_sample_rate says so")
            }
        }
    }
}

pub struct Planned {
    pub event: Event,
    pub attr: perf_event_attr,
}

pub struct Plan {
    pub events: IndexVec<EventId, Planned>,
    pub notices: Vec<Notice>,
}

impl Plan {
    pub fn new(options: &Options, cpu: u32) -> Result<Plan, Error> {
        let mut plan = Plan { events: IndexVec::new(), notices: Vec::new() };
        let mut options = options.clone();
        let limit = proc::kernel_setting("perf_event_max_sample_rate").map(|limit| limit as u64);
        if let (Rate::Frequency(asked), Some(limit)) = (options.rate, limit)
            && asked > limit
        {
            options.rate = Rate::Frequency(limit);
            plan.notices.push(Notice::FrequencyLowered(limit));
        }
        let mut add = |specs: &[EventSpec]| {
            specs.iter().try_for_each(|spec| {
                plan.events.push(negotiate(spec, &options, plan.events.is_empty(), cpu)?);
                Ok(())
            })
        };
        let named = |name| spec::parse(name).expect("a generic event");
        if !options.events.is_empty() {
            add(&options.events)?;
        } else if let Err(error) = add(&named("cycles")) {
            let Error::Unsupported(_) = error else { return Err(error) };
            add(&named("cpu-clock"))?;
            plan.notices.push(Notice::NoHardwareCounters);
        }
        Ok(plan)
    }

    pub fn set_stack_copy(&mut self, bytes: u32) {
        for planned in self.events.iter_mut().filter(|planned| planned.attr.sample_stack_user > 0) {
            planned.attr.sample_stack_user = bytes;
        }
    }

    /// When a parent and its short-lived children take turns on a CPU, the kernel swaps their
    /// events, and the parent's progress towards its next sample dies with each child. Samples
    /// that carry their count, possible since Linux 6.12, turn that off.
    pub fn prevents_swaps(&self) -> bool {
        self.events.iter().any(|it| it.attr.sample_type & u64::from(PERF_SAMPLE_READ) != 0)
    }
}

/// An event that counts nothing. Rings belong to these, since they never hang up.
pub fn dummy() -> perf_event_attr {
    let config = PERF_COUNT_SW_DUMMY.into();
    let mut attr = perf_event_attr { type_: PERF_TYPE_SOFTWARE, config, ..Default::default() };
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    use_our_clock(&mut attr);
    attr
}

fn use_our_clock(attr: &mut perf_event_attr) {
    attr.set_use_clockid(1);
    attr.clockid = libc::CLOCK_MONOTONIC;
}

/// Asks for everything, and gives up what is refused.
fn negotiate(spec: &EventSpec, options: &Options, first: bool, cpu: u32) -> Result<Planned, Error> {
    let rate = match options.rate {
        Rate::Period(period) if spec.unit == Unit::Nanoseconds => {
            Rate::Period(period.max(SHORTEST_TIMER))
        }
        rate => rate,
    };
    let mut attr = spec.attr();
    ask_for_samples(&mut attr, rate, options.unwinding);
    if first {
        ask_for_process_news(&mut attr);
    }
    // From the newest to the oldest: Linux 6.12, 6.0 and 5.12.
    let features: [fn(&mut perf_event_attr); 3] = [
        |attr| attr.sample_type &= !u64::from(PERF_SAMPLE_READ),
        |attr| attr.read_format &= !u64::from(PERF_FORMAT_LOST),
        |attr| attr.set_build_id(0),
    ];
    let mut features = features.into_iter();
    while let Err(errno) = Counter::open(&attr, Scope::CallingThread, Some(cpu)) {
        let user_only = attr.exclude_kernel() != 0;
        if errno == Errno::EACCES && !user_only && attr.exclude_user() == 0 {
            attr.set_exclude_kernel(1);
            attr.set_exclude_hv(1);
            attr.set_exclude_callchain_kernel(1);
        } else if let Some(give_up) = (errno == Errno::EINVAL).then(|| features.next()).flatten() {
            give_up(&mut attr);
        } else {
            return Err(Error::of_event(errno, &spec.name, user_only));
        }
    }
    let user_only = attr.exclude_kernel() != 0;
    Ok(Planned { event: Event { name: spec.name.clone(), unit: spec.unit, rate, user_only }, attr })
}

fn ask_for_samples(attr: &mut perf_event_attr, rate: Rate, unwinding: Unwinding) {
    let mut fields = PERF_SAMPLE_IDENTIFIER
        | PERF_SAMPLE_IP
        | PERF_SAMPLE_TID
        | PERF_SAMPLE_TIME
        | PERF_SAMPLE_READ;
    match rate {
        Rate::Frequency(frequency) => {
            attr.set_freq(1);
            attr.sample_freq = frequency;
            fields |= PERF_SAMPLE_PERIOD;
        }
        // If asked for the period too, a software event would sample every occurrence.
        Rate::Period(period) => attr.sample_period = period,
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
    attr.sample_type = fields.into();
    attr.read_format = PERF_FORMAT_LOST.into();
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
    attr.set_sample_id_all(1);
    attr.set_disabled(1);
    attr.set_inherit(1);
    use_our_clock(attr);
}

fn ask_for_process_news(attr: &mut perf_event_attr) {
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
}
