//! Events by name.

use perf_event_open_sys::bindings::*;
use rprof_profile::Unit;

#[derive(Debug, thiserror::Error)]
#[error("there is no event named '{0}'")]
pub struct Error(String);

/// An event that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    pub name: String,
    pub unit: Unit,
    kind: u32,
    config: u32,
}

const NAMES: [(&str, u32, u32); 10] = [
    ("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
    ("branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
    ("cpu-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
    ("context-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
];

/// Reads the argument of `-e`.
pub fn parse(list: &str) -> Result<Vec<EventSpec>, Error> {
    let find = |name: &str| {
        let known = NAMES.into_iter().find(|known| known.0 == name);
        let (_, kind, config) = known.ok_or_else(|| Error(name.into()))?;
        let unit = if name.ends_with("-clock") { Unit::Nanoseconds } else { Unit::Count };
        Ok(EventSpec { name: name.into(), unit, kind, config })
    };
    list.split(',').map(find).collect()
}

impl EventSpec {
    /// The fields that select the event.
    pub fn attr(&self) -> perf_event_attr {
        perf_event_attr { type_: self.kind, config: self.config.into(), ..Default::default() }
    }
}
