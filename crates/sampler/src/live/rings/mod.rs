//! The rings of all CPUs, read in order of time.
//!
//! Each CPU has a large ring for samples, and a small one for side-band records (PERF_RECORD_MMAP2,
//! FORK, SWITCH and the like), so that a loss of samples costs no mapping. It may have a third for
//! stackless samples, which are read only in place of lost ones.

mod drainers;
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
use reader::RecordSizes;
use rprof_profile::Unwinding;

use super::events::attrs::{self, MAX_STACK_COPY};
use super::events::plan::EventPlan;
use super::{Error, Options, now};
use crate::decode::{FIRST_FIELDS_SIZE, Layout, Raw, Stamp};
use crate::sys::{Arena, Counter, EventTarget, PAGE, Ring};

/// The largest record.
const SLOT: usize = 1 << 16;

/// For all rings of samples together, unless the user asks for more.
const BUDGET: usize = 256 << 20;

/// A ring that would hold fewer stack copies than this gets smaller ones.
const FEWEST_SLOTS: usize = 16;

/// The sizes of a side-band ring, as far as locked memory allows.
const SIDE_BAND_SIZES: [usize; 4] = [256 << 10, 128 << 10, 64 << 10, 32 << 10];

const SIDE_BAND_RECORDS: RecordSizes =
    RecordSizes { longest: PAGE, before_stack: None, stub: None };

/// Eight short threads write this much side-band, and rprof has to hear of them soon.
const SIDE_BAND_WATERMARK: usize = 1024;

/// The bytes for the stackless samples of all CPUs, at best and at least. A thousand threads can each run
/// ahead of the drainers once, and write half a KiB in a millisecond.
const STACKLESS_TOTALS: [usize; 2] = [2 << 20, 512 << 10];
const SMALLEST_STACKLESS: usize = 16 << 10;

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
    fn is_stackless(self) -> bool {
        !self.has_samples && !self.has_side_band
    }
}

pub enum Entry<'a> {
    /// With how many samples it stands for. If none, only its first fields are there.
    Record(Stamp, Raw<'a>, u64),
    /// The ring was full after its latest record.
    Full,
}

impl Rings {
    /// Maps rings of the best size that the limits on locked memory allow.
    pub fn map(cpus: &[u32], options: &Options, plan: &EventPlan) -> Result<Rings, Error> {
        // The stack of a thread that blocks has to be read at once, so the ring that tells of that
        // wakes the recorder with each record.
        let is_prompt = plan.reads_blocked_stacks();
        let rings =
            Rings::map_for_samples(cpus, options, plan, false)?.with_side_band(cpus, is_prompt);
        if !is_prompt || !rings.are_shared() {
            return Ok(rings);
        }
        drop(rings);
        Rings::map_for_samples(cpus, options, plan, true)
    }

    fn map_for_samples(
        cpus: &[u32],
        options: &Options,
        plan: &EventPlan,
        is_prompt: bool,
    ) -> Result<Rings, Error> {
        let mut rings = Rings::of(cpus.len()).map_err(Error::system("reserve memory"))?;
        let mut size = options.ring_size.unwrap_or_else(|| best_size(cpus.len(), options, plan));
        size = size.max(PAGE).next_power_of_two();
        loop {
            let watermark = if is_prompt { 1 } else { size / 4 };
            let longest = slot(options).min(size / 2).max(PAGE / 2);
            let sizes = RecordSizes {
                longest,
                before_stack: plan.bytes_before_stack(),
                stub: plan.stub_size(),
            };
            match rings.add(cpus, size, watermark, sizes) {
                Err(Error::LockedMemory) if size > SLOT && options.ring_size.is_none() => {
                    log::debug!("too little lockable memory for rings of {size} bytes");
                    size /= 2;
                }
                outcome => return outcome.map(|()| rings),
            }
        }
    }

    fn with_side_band(mut self, cpus: &[u32], is_prompt: bool) -> Rings {
        let watermark = if is_prompt { 1 } else { SIDE_BAND_WATERMARK };
        let add = |size| self.add(cpus, size, watermark, SIDE_BAND_RECORDS).is_ok();
        if SIDE_BAND_SIZES.into_iter().any(add) {
            self.assign_contents();
        }
        self
    }

    /// Adds rings for stackless samples, as far as locked memory allows. If that is not enough, it makes
    /// room for them at the cost of large rings of samples.
    pub fn with_stackless(mut self, options: &Options, plan: &EventPlan) -> Result<Rings, Error> {
        let cpus = Vec::from_iter(self.by_cpu().map(|(cpu, _)| cpu));
        let records = RecordSizes { longest: FIRST_FIELDS_SIZE, ..SIDE_BAND_RECORDS };
        let may_shrink = options.ring_size.is_none() && self.size() > FEWEST_SLOTS * SLOT;
        let [best, enough] = STACKLESS_TOTALS.map(|it| (it / cpus.len()).max(SMALLEST_STACKLESS));
        let least = if may_shrink { enough } else { SMALLEST_STACKLESS };
        let mut sizes = (least.ilog2()..=best.ilog2()).rev().map(|bits| 1 << bits);
        if !self.are_shared() && sizes.any(|size| self.add(&cpus, size, size / 4, records).is_ok())
        {
            self.assign_contents();
        } else if may_shrink {
            let options = Options { ring_size: Some(self.size() / 2), ..options.clone() };
            drop(self);
            return Rings::map(&cpus, &options, plan)?.with_stackless(&options, plan);
        } else {
            log::debug!("too little lockable memory for stackless samples");
        }
        Ok(self)
    }

    fn assign_contents(&mut self) {
        for (index, CpuRing { origin, .. }) in self.rings.iter_mut().enumerate() {
            origin.has_samples = index / self.cpus == 0;
            origin.has_side_band = index / self.cpus == 1;
        }
    }

    fn of(cpus: usize) -> std::io::Result<Rings> {
        // `ulimit -v` may not allow as much.
        let arena = Arena::new(reader::MOST_BACKLOG).or_else(|_| Arena::new(4 << 20))?;
        Ok(Rings { rings: Vec::new(), cpus, queue: BinaryHeap::new(), arena, drainers: None })
    }

    /// Adds one for each CPU, or none.
    fn add(
        &mut self,
        cpus: &[u32],
        size: usize,
        watermark: usize,
        sizes: RecordSizes,
    ) -> Result<(), Error> {
        let rings: Result<Vec<_>, _> = cpus.iter().map(|&cpu| map(cpu, size, watermark)).collect();
        cpus.iter().zip(rings?).for_each(|(&cpu, ring)| self.push(cpu, ring, sizes));
        Ok(())
    }

    fn push(&mut self, cpu: u32, ring: Ring, sizes: RecordSizes) {
        let origin = Origin { cpu, has_samples: true, has_side_band: true };
        let reader = Reader::new(ring, sizes, self.arena.clone());
        self.rings.push(CpuRing { origin, reader, overflowed: false, has_sibling: false });
    }

    /// From now on the rings are emptied even if [`Rings::drain`] is not called in time.
    pub fn empty_by(&mut self, drainers: Drainers) {
        drainers.watch(self.rings.iter().map(|it| it.reader.shared.clone()).collect());
        self.drainers = Some(drainers);
    }

    /// Tells the drainers the bytes that a CPU can write in a second, at most and usually; whether
    /// it has lately been more than usual; and how many threads may compete with them.
    pub fn expect(&self, bytes_a_second: [u64; 2], is_fast: bool, threads: usize) {
        let Some(drainers) = &self.drainers else { return };
        let fill_time = |bytes: u64| (self.size() as f64 / bytes as f64).clamp(0.002, 0.25);
        drainers.set_crowded(threads > 16 * self.cpus);
        drainers.put_off(bytes_a_second.map(fill_time).map(Duration::from_secs_f64), is_fast);
    }

    /// Whether the drainers have to compete with each thread of the target.
    pub fn lack_priority(&self) -> bool {
        self.drainers.as_ref().is_some_and(Drainers::lack_priority)
    }

    /// The size of each ring of samples.
    pub fn size(&self) -> usize {
        self.rings[0].reader.shared.ring.size()
    }

    pub fn best_stack_copy(&self) -> u32 {
        (self.size() / FEWEST_SLOTS).min(MAX_STACK_COPY as usize) as u32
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
            if *overflowed && !is_stackless {
                read(*origin, Entry::Full);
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

fn map(cpu: u32, size: usize, watermark: usize) -> Result<Ring, Error> {
    let mut attr = attrs::dummy();
    attr.set_watermark(1);
    attr.wakeup_watermark = watermark as u32;
    let owner = Counter::open(&attr, EventTarget::CallingThread, Some(cpu));
    let ring = Ring::map(owner.map_err(Error::system("open a ring buffer"))?, size);
    ring.map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM | libc::ENOMEM) => Error::LockedMemory,
        _ => Error::system("map a ring buffer")(error),
    })
}

/// The room for a sample.
fn slot(options: &Options) -> usize {
    match options.unwinding {
        Unwinding::Auto | Unwinding::Dwarf => options.stack_copy.map_or(SLOT, |size| size as usize),
        Unwinding::FramePointer | Unwinding::None => 0,
    }
}

/// Room for a thirtieth of a second, which outlasts most waits for a busy CPU.
fn best_size(cpus: usize, options: &Options, plan: &EventPlan) -> usize {
    let slots = (plan.samples_a_second() as usize / 32).max(64);
    let wanted = (slots * slot(options).max(PAGE)).next_power_of_two();
    wanted.min(1 << (BUDGET / cpus).ilog2()).clamp(512 << 10, 64 << 20)
}
