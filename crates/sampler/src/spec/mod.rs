//! Events, as perf's `-e` spells them.

mod error;
mod generic;
mod machine;
mod modifiers;
mod pmu;
mod resolve;
mod syntax;
#[cfg(test)]
mod tests;
mod topdown;

pub use error::Error;
pub use generic::Tool;
pub use machine::{Family, Listed, Machine};
pub use modifiers::Modifiers;
use perf_event_open_sys::bindings::*;
use rprof_profile::{Rate, Unit};
pub(crate) use syntax::number;
pub(crate) use topdown::SLOTS;
pub use topdown::{NoTopdown, Purpose};

/// An event that was asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct EventSpec {
    /// As it was written, unless it has a `name=` term.
    pub name: String,
    /// Their counts add up. A hybrid CPU has one for each type of core, and a [`Tool`] has none.
    pub encodings: Vec<Encoding>,
    pub tool: Option<Tool>,
    pub modifiers: Modifiers,
    /// Its own rate, from a `period=` or `freq=` term.
    pub rate: Option<Rate>,
    /// It is in one group with the event before it.
    pub follows: bool,
    /// What to multiply a count by, and the unit of the product.
    pub scale: Option<(f64, String)>,
}

/// How one PMU knows an event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    pub kind: u32,
    /// `config` to `config3`. A breakpoint has its address and length in the middle two.
    pub config: [u64; 4],
    pub breakpoint: u32,
    /// The CPUs of the PMU, unless it has all.
    pub cpus: Option<Vec<u32>>,
}

/// Reads the argument of `-e`, for this machine.
pub fn parse(list: &str) -> Result<Vec<EventSpec>, Error> {
    Machine::default().parse(list)
}

/// One of the events that need no sysfs entry, such as `cycles`.
///
/// # Panics
/// If `name` is not one.
pub fn generic(name: &str) -> EventSpec {
    parse(name).expect("a generic event").remove(0)
}

/// A name for an event of which only the attribute is known.
pub fn name_of(kind: u32, config: u64) -> String {
    generic::name_of(kind, config).unwrap_or_else(|| match kind {
        PERF_TYPE_RAW => format!("r{config:x}"),
        PERF_TYPE_TRACEPOINT => format!("tracepoint:{config}"),
        PERF_TYPE_BREAKPOINT => "breakpoint".to_owned(),
        _ => format!("pmu{kind}/config={config:#x}/"),
    })
}

pub fn unit_of(kind: u32, config: u64) -> Unit {
    let clocks = [PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
    let is_clock = kind == PERF_TYPE_SOFTWARE && clocks.contains(&config);
    if is_clock { Unit::Nanoseconds } else { Unit::Count }
}

impl EventSpec {
    /// The fields that select the event.
    pub fn attr(&self, encoding: &Encoding) -> perf_event_attr {
        let [config, config1, config2, config3] = encoding.config;
        let (type_, bp_type) = (encoding.kind, encoding.breakpoint);
        let mut attr = perf_event_attr { type_, config, bp_type, config3, ..Default::default() };
        (attr.config1, attr.config2) = (config1, config2);
        self.modifiers.apply(&mut attr);
        attr
    }

    pub fn unit(&self) -> Unit {
        self.encodings.first().map_or(Unit::Nanoseconds, |it| unit_of(it.kind, it.config[0]))
    }

    /// Whether it is a clock, or counts cycles.
    pub fn measures_time(&self) -> bool {
        self.unit() == Unit::Nanoseconds || self.is("cycles") || self.is("ref-cycles")
    }

    /// Whether it takes one of the PMU's few counters, and so may have to share it.
    pub fn is_hardware(&self) -> bool {
        self.is_of(|kind| {
            !matches!(kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT | PERF_TYPE_BREAKPOINT)
        })
    }

    /// Whether the cores count it, and not another PMU such as a memory controller's.
    pub fn is_on_core_pmu(&self) -> bool {
        self.is_of(|kind| matches!(kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE | PERF_TYPE_RAW))
    }

    /// Whether each occurrence is a sample, unless a rate is given.
    pub fn is_traced(&self) -> bool {
        self.is_of(|kind| matches!(kind, PERF_TYPE_TRACEPOINT | PERF_TYPE_BREAKPOINT))
    }

    /// Whether it would always count 0 with the kernel left out.
    pub fn is_only_in_kernel(&self) -> bool {
        let switches = [
            PERF_COUNT_SW_CONTEXT_SWITCHES,
            PERF_COUNT_SW_CPU_MIGRATIONS,
            PERF_COUNT_SW_CGROUP_SWITCHES,
        ];
        self.encodings.iter().any(|it| match it.kind {
            PERF_TYPE_SOFTWARE => switches.map(u64::from).contains(&it.config[0]),
            // These fire with the registers of the program.
            PERF_TYPE_TRACEPOINT => !["syscalls:", "probe_", "sdt_", "uprobes:"]
                .iter()
                .any(|system| self.name.starts_with(system)),
            _ => false,
        })
    }

    /// Whether it is the generic event `name`, under any of its names and with any modifiers.
    pub fn is(&self, name: &str) -> bool {
        // The upper half of the configuration tells the type of core.
        let own = self.encodings.first().map(|it| (it.kind, it.config[0] & u64::from(u32::MAX)));
        own.is_some() && own == generic::find(name)
    }

    fn is_of(&self, wanted: impl Fn(u32) -> bool) -> bool {
        self.encodings.iter().any(|encoding| wanted(encoding.kind))
    }
}

impl Encoding {
    fn new(kind: u32, config: u64) -> Encoding {
        Encoding { kind, config: [config, 0, 0, 0], ..Encoding::default() }
    }
}

/// Reads a list of CPUs or bits such as `0-3,8`, in its own order.
pub fn number_list(list: &str) -> Option<Vec<u32>> {
    const MOST: usize = 1 << 16;
    let mut numbers = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = first.parse::<u16>().ok()?..=last.parse().ok()?;
        if range.is_empty() || numbers.len() > MOST {
            return None;
        }
        numbers.extend(range.map(u32::from));
    }
    Some(numbers)
}
