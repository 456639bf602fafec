//! The events of a perf.data file, and which of them wrote a record.

use perf_event_open_sys::bindings::*;
use rprof_profile::{Event, EventId, IndexVec, Rate, Unit, Unwinding};
use rustc_hash::FxHashMap;

use crate::decode::{Fields, Layout, Raw};
use crate::spec;

const MOST_EVENTS: usize = 1 << 15;

#[derive(Clone, Default)]
pub struct Events {
    pub all: Vec<Evsel>,
    sampling: usize,
    by_id: FxHashMap<u64, usize>,
}

/// One `perf_event_attr` of the file, which perf calls an event selector.
#[derive(Clone)]
pub struct Evsel {
    pub layout: Layout,
    event: Event,
    /// `None` for one that is there only to report mappings and threads.
    pub id: Option<EventId>,
    stack_copy: u32,
}

impl Events {
    /// An attribute may be older and shorter than ours, or newer and longer.
    pub fn add(&mut self, bytes: &[u8], ids: &[u8]) -> Option<()> {
        if bytes.len() < PERF_ATTR_SIZE_VER0 as usize || self.all.len() == MOST_EVENTS {
            return None;
        }
        let attr = attr(bytes)?;
        let rate = if attr.freq() == 0 { Rate::Period } else { Rate::Frequency };
        let event = Event {
            name: spec::name_of(attr.type_, attr.config),
            unit: spec::unit_of(attr.type_, attr.config),
            rate: rate(attr.sample_period),
            user_only: attr.exclude_kernel() != 0,
            cpus: None,
        };
        let is_dummy =
            (attr.type_, attr.config) == (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
        let id = (!is_dummy).then(|| EventId::new(self.sampling));
        self.sampling += usize::from(!is_dummy);
        let ids = ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.all.len()));
        self.by_id.extend(ids);
        let (layout, stack_copy) = (Layout::of(&attr), attr.sample_stack_user);
        self.all.push(Evsel { layout, event, id, stack_copy });
        Some(())
    }

    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn name(&mut self, index: usize, name: String) {
        let Some(Evsel { event, layout, .. }) = self.all.get_mut(index) else { return };
        *layout = layout.with_event_name(&name);
        if name.starts_with("offcpu-time") {
            event.unit = Unit::Nanoseconds;
        }
        event.name = name;
    }

    /// perf sees to it that all events have their ids in the same place. The records that it
    /// makes up itself have the id 0, and are laid out as the first event's.
    pub fn evsel_of(&self, record: Raw) -> Option<&Evsel> {
        let first = self.all.first()?;
        match if self.all.len() == 1 { 0 } else { first.layout.id(record)? } {
            0 => Some(first),
            id => Some(&self.all[self.index_of(id)?]),
        }
    }

    pub fn sampled(&self) -> IndexVec<EventId, Event> {
        self.all.iter().filter(|it| it.id.is_some()).map(|it| it.event.clone()).collect()
    }

    pub fn stack_copy(&self) -> u32 {
        self.all.iter().map(|evsel| evsel.stack_copy).max().unwrap_or(0)
    }

    pub fn unwinding(&self) -> Unwinding {
        let have = |field| self.all.iter().any(|it| it.id.is_some() && it.layout.has(field));
        match (have(PERF_SAMPLE_STACK_USER), have(PERF_SAMPLE_CALLCHAIN)) {
            (true, _) => Unwinding::Auto,
            (_, true) => Unwinding::FramePointer,
            _ => Unwinding::None,
        }
    }
}

/// The fields that decide what an event is and how its records are laid out.
fn attr(bytes: &[u8]) -> Option<perf_event_attr> {
    let mut padded = bytes[..bytes.len().min(PERF_ATTR_SIZE_VER3 as usize)].to_vec();
    padded.resize(PERF_ATTR_SIZE_VER3 as usize, 0);
    let mut fields = Fields(&padded);
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.size, attr.config) = (fields.u32()?, fields.u32()?, fields.u64()?);
    attr.sample_period = fields.u64()?;
    (attr.sample_type, attr.read_format) = (fields.u64()?, fields.u64()?);
    attr._bitfield_1.set(0, 64, fields.u64()?);
    attr.branch_sample_type = fields.skip(3)?.u64()?;
    (attr.sample_regs_user, attr.sample_stack_user) = (fields.u64()?, fields.u32()?);
    Some(attr)
}
