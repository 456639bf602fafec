//! The rings of all CPUs, read in order of time.
//!
//! Each CPU has a large ring for samples, and a small one for side-band records (PERF_RECORD_MMAP2,
//! FORK, SWITCH and the like), so that a loss of samples costs no mapping. It may have a third for
//! stackless samples, which are read only in place of lost ones.

mod drainers;
mod mapping;
mod reader;
#[cfg(test)]
pub mod simulated;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub use drainers::Drainers;
pub use reader::Reader;

use super::now;
use crate::decode::{Layout, Raw, Stamp};
use crate::sys::Arena;

pub struct Rings {
    /// Those of samples, then those of side-band records unless they share the others, and then any
    /// of stackless samples.
    rings: Vec<CpuRing>,
    cpus: usize,
    /// The time of the next record of each ring that has one to give.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// Holds the backlogs of all.
    arena: Arc<Arena>,
    drainers: Option<Drainers>,
}

struct CpuRing {
    origin: Origin,
    reader: Reader,
    /// It was full when last written to.
    overflowed: bool,
    /// A stackless sample of its CPU has come since its latest record.
    has_sibling: bool,
}

/// The ring that a record comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub cpu: u32,
    pub has_samples: bool,
    pub has_side_band: bool,
}

impl Origin {
    /// Whether it has nothing else.
    pub fn is_side_band(self) -> bool {
        self.has_side_band && !self.has_samples
    }

    pub fn is_stackless(self) -> bool {
        !self.has_samples && !self.has_side_band
    }
}

pub enum Entry<'a> {
    /// With how many samples it stands for. If none, only its first fields are there.
    Record(Stamp, Raw<'a>, u64),
    /// The ring was full after its latest record, which has this time.
    Full(u64),
}

impl Rings {
    /// From now on the rings are emptied even if [`Rings::drain`] is not called in time.
    pub fn empty_by(&mut self, drainers: Drainers) {
        drainers.watch(self.rings.iter().map(|it| it.reader.shared.clone()).collect());
        self.drainers = Some(drainers);
    }

    /// Tells the drainers the bytes that a CPU can write in a second, at most and usually; whether
    /// it has lately been more than usual; and how many threads may compete with them.
    pub fn expect(&self, bytes_a_second: [u64; 2], is_fast: bool, threads: usize) {
        let Some(drainers) = &self.drainers else { return };
        let smallest = self.rings[self.cpus - 1].reader.shared.ring.size();
        let fill_time = |bytes: u64| (smallest as f64 / bytes as f64).clamp(0.002, 0.25);
        drainers.set_crowded(threads > 16 * self.cpus);
        drainers.put_off(bytes_a_second.map(fill_time).map(Duration::from_secs_f64), is_fast);
    }

    /// Whether the drainers have to compete with each thread of the target.
    pub fn lack_priority(&self) -> bool {
        self.drainers.as_ref().is_some_and(Drainers::lack_priority)
    }

    /// The size of the largest ring of samples.
    pub fn size(&self) -> usize {
        self.rings[0].reader.shared.ring.size()
    }

    /// The rings of samples.
    pub fn by_cpu(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        let all = self.all().filter(|(origin, _)| origin.has_samples);
        all.map(|(origin, ring)| (origin.cpu, ring))
    }

    /// The ring of a CPU for samples, or else for side-band records.
    pub fn for_event(&self, cpu: u32, takes_samples: bool) -> BorrowedFd<'_> {
        let suits = |it: Origin| if takes_samples { it.has_samples } else { it.has_side_band };
        self.all().find(|&(it, _)| it.cpu == cpu && suits(it)).expect("each CPU has rings").1
    }

    pub fn has_stackless(&self) -> bool {
        self.rings.len() > 2 * self.cpus
    }

    pub fn for_stackless(&self, cpu: u32) -> Option<BorrowedFd<'_>> {
        Some(self.all().find(|&(it, _)| it.cpu == cpu && it.is_stackless())?.1)
    }

    pub fn all(&self) -> impl Iterator<Item = (Origin, BorrowedFd<'_>)> {
        self.rings.iter().map(|it| (it.origin, it.reader.shared.ring.as_fd()))
    }

    /// Whether samples may have been lost that no PERF_RECORD_LOST has told of yet.
    pub fn may_hide_losses(&self) -> bool {
        self.rings.iter().any(|ring| ring.overflowed && ring.origin.has_samples)
    }

    /// Whether a ring is for both samples and side-band records, so that its losses are of either.
    pub fn are_shared(&self) -> bool {
        self.rings.len() == self.cpus
    }

    /// Whether a reader may be held up, so that it should copy a record before it works on it.
    pub fn may_stall(&self) -> bool {
        self.drainers.as_ref().is_some_and(Drainers::are_alert)
    }

    /// Those of samples, for [`Reader::preview`].
    pub fn readers(&mut self) -> impl Iterator<Item = (u32, &mut Reader)> {
        self.rings[..self.cpus].iter_mut().map(|it| (it.origin.cpu, &mut it.reader))
    }

    /// Takes note of what the rings hold now.
    pub fn look(&mut self) {
        self.rings.iter_mut().for_each(|it| it.reader.look());
    }

    /// Reads what [`Rings::look`] found, up to a `horizon` that was taken before it. If that is not
    /// done by `deadline`, it returns the earlier time up to which it is.
    ///
    /// A record is stamped a moment before it can be seen, so this may miss an older one. But it
    /// never misses one that a sample depends on: a mapping, fork or exec is in its ring before
    /// its system call returns, and so before the time of any sample in the code that it brought.
    pub fn drain(
        &mut self,
        (horizon, deadline): (u64, u64),
        layout: &Layout,
        mut read: impl FnMut(Origin, Entry),
    ) -> u64 {
        let due = |reader: &mut Reader, index| {
            let time = layout.stamp(reader.peek()?).map_or(0, |stamp| stamp.time);
            (time <= horizon).then_some(Reverse((time, index)))
        };
        let may_stall = self.may_stall();
        self.queue.clear();
        let rings = self.rings.iter_mut().enumerate();
        self.queue.extend(rings.filter_map(|(index, it)| due(&mut it.reader, index)));
        for count in 1_u64.. {
            let Some(Reverse((time, index))) = self.queue.pop() else { break };
            if count % 64 == 0 && now() > deadline {
                return time;
            }
            let is_stackless = self.rings[index].origin.is_stackless();
            let stands_in = is_stackless && self.rings[index % self.cpus].needs_stand_in();
            let CpuRing { origin, reader, overflowed, has_sibling } = &mut self.rings[index];
            reader.read(may_stall, |record, stands_for| {
                let is_wanted = !is_stackless || stands_in && record.is_sample();
                if let Some(stamp) = layout.stamp(record).filter(|_| is_wanted) {
                    read(*origin, Entry::Record(stamp, record, stands_for));
                }
            });
            (*overflowed, *has_sibling) = (reader.pop(), false);
            if *overflowed && (!is_stackless || stands_in) {
                read(*origin, Entry::Full(time));
            }
            self.queue.extend(due(reader, index));
        }
        horizon
    }
}

impl CpuRing {
    /// Takes note of a stackless sample, and returns whether it stands in for a lost one. Between two
    /// samples that fitted there is always one that does not.
    fn needs_stand_in(&mut self) -> bool {
        std::mem::replace(&mut self.has_sibling, true)
            && self.reader.peek().map_or(self.overflowed, |next| next.lost().is_some())
    }
}
