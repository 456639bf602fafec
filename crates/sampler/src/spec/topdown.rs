//! Chooses the events from which a machine's top-down categories follow.

use perf_event_open_sys::bindings::PERF_TYPE_RAW;
use rprof_profile::analysis::topdown::Input::{self, *};

use super::pmu::Pmu;
use super::{Encoding, EventSpec, Machine};

/// The configuration of Intel's `slots`.
pub const SLOTS: u64 = 0x400;

/// What the events are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Sampling,
    Counting,
    /// Counting everything on every CPU, and so on all threads of each core.
    CountingWholeCores,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTopdown {
    #[error("this machine has no hardware counters")]
    NoCounters,
    #[error(
        "this CPU has no top-down events, or its kernel or hypervisor does not offer them: they \
         take AMD Zen 4 or 5, or an Intel CPU with the whole set in \
         /sys/bus/event_source/devices/{0}/events/topdown-*"
    )]
    NoEvents(String),
    #[error(
        "this CPU counts top-down events for both threads of a core together, so they hold only for \
         the whole machine: use `rprof stat --topdown -a`, or turn SMT off"
    )]
    SharedCores,
}

/// What each event counts, and its terms.
type Events = &'static [(Input, &'static str)];

/// Intel's cores from Sandy Bridge to Cascade Lake, and Goldmont.
const BUBBLES: Events = &[
    (Total, "topdown-total-slots"),
    (Retiring, "topdown-slots-retired"),
    (FeBound, "topdown-fetch-bubbles"),
    (Issued, "topdown-slots-issued"),
    (Recovery, "topdown-recovery-bubbles"),
];

/// Intel's large cores from Ice Lake on, which have the PERF_METRICS register.
const PERF_METRICS: Events = &[
    (Total, "slots"),
    (Retiring, "topdown-retiring"),
    (BadSpec, "topdown-bad-spec"),
    (FeBound, "topdown-fe-bound"),
    (BeBound, "topdown-be-bound"),
];

/// The kernel refuses to sample that register, so `record` takes those cores' general counters.
const IN_PLACE_OF_METRICS: Events = &[
    (Total, "slots"),
    (Retiring, "event=0xc2,umask=0x2"), // uops_retired.slots
    (FeBound, "event=0x9c,umask=0x1"),  // idq_uops_not_delivered.core
    (BeBound, "event=0xa4,umask=0x2"),  // topdown.backend_bound_slots
];

/// From Tremont on, Intel's small cores have ordinary events with the names of the perf metrics.
const ATOM: Events = PERF_METRICS.split_at(1).1;

/// The kernel names none of AMD's.
const ZEN: Events = &[
    (Total, "event=0x76"),               // ls_not_halted_cyc
    (Retiring, "event=0xc1"),            // ex_ret_ops
    (FeBound, "event=0x1a0,umask=0x1"),  // de_no_dispatch_per_slot.no_ops_from_frontend
    (BeBound, "event=0x1a0,umask=0x1e"), // de_no_dispatch_per_slot.backend_stalls
    (Issued, "event=0xaa,umask=0x7"),    // de_src_op_disp.all
];

impl Machine {
    /// A group of events for each type of core among `cpus`, or else for all. They have the names
    /// that [`rprof_profile::analysis::topdown::Formula`] knows.
    pub fn topdown(
        &self,
        purpose: Purpose,
        cpus: Option<&[u32]>,
    ) -> Result<Vec<EventSpec>, NoTopdown> {
        let is_used = |pmu: &&Pmu| cpus.is_none_or(|cpus| cpus.iter().any(|&it| pmu.has_cpu(it)));
        let cores = self.pmus.iter().filter(|pmu| pmu.is_core()).filter(is_used);
        let groups = cores.map(|pmu| self.topdown_group(pmu, purpose));
        let specs = groups.collect::<Result<Vec<_>, _>>()?.concat();
        if specs.is_empty() { Err(NoTopdown::NoCounters) } else { Ok(specs) }
    }

    fn topdown_group(&self, pmu: &Pmu, purpose: Purpose) -> Result<Vec<EventSpec>, NoTopdown> {
        let no_events = || NoTopdown::NoEvents(pmu.name.clone());
        let has = |events: Events| events.iter().all(|it| pmu.event_named(it.1).is_some());
        let (events, width) = match [PERF_METRICS, ATOM, BUBBLES].into_iter().find(|it| has(it)) {
            Some(PERF_METRICS) if purpose == Purpose::Sampling => (IN_PLACE_OF_METRICS, 1),
            Some(events) => (events, 1),
            None => (ZEN, self.modalias().and_then(|it| zen_width(&it)).ok_or_else(no_events)?),
        };
        // With SMT on, the kernel gives each thread half of its core's slots, however many it used.
        let is_shared =
            pmu.definition("topdown-total-slots").is_some_and(|it| it.contains("any=1"));
        if is_shared && purpose != Purpose::CountingWholeCores {
            return Err(NoTopdown::SharedCores);
        }
        let members = Vec::from_iter(events.iter().map(|it| format!("{}/{}/", pmu.name, it.1)));
        // The others can take turns if they have to, but perf metrics work only in their group.
        let modifiers = if events == PERF_METRICS { "" } else { ":W" };
        let group = format!("{{{}}}{modifiers}", members.join(","));
        let mut specs = self.parse(&group).map_err(|_| no_events())?;
        for (spec, &(input, _)) in specs.iter_mut().zip(events) {
            let scale = spec.scale.take().map(|(scale, _)| scale as u32);
            let scale = scale.unwrap_or(if input == Total { width } else { 1 });
            spec.name = input.event_name(pmu.is_hybrid.then_some(&pmu.name), scale);
        }
        Ok(specs)
    }
}

/// The slots in a cycle, if the CPU is one of AMD's that have top-down events.
fn zen_width(modalias: &str) -> Option<u32> {
    let (family, rest) = modalias.strip_prefix("cpu:type:x86,ven0002fam")?.split_once("mod")?;
    let number = |digits| u32::from_str_radix(digits, 16).ok();
    match (number(family)?, number(rest.get(..4)?)?) {
        // The other models of this family are Zen 3.
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => Some(6),
        (0x1a, _) => Some(8),
        _ => None,
    }
}

impl Encoding {
    pub fn is_slots(&self) -> bool {
        (self.kind, self.config[0]) == (PERF_TYPE_RAW, SLOTS)
    }

    /// Whether it is a field of PERF_METRICS, which can be opened only in a group that `slots` leads.
    pub fn is_perf_metric(&self) -> bool {
        self.kind == PERF_TYPE_RAW && self.config[0] & !0x700 == 0x8000
    }
}
