//! Divides the memory that may be locked among the rings.

use std::collections::BinaryHeap;

use rprof_profile::Unwinding;

use super::reader::{self, Reader, RecordSizes};
use super::{CpuRing, Origin, Rings};
use crate::decode::FIRST_FIELDS_SIZE;
use crate::live::events::attrs::{self, MAX_STACK_COPY};
use crate::live::events::plan::EventPlan;
use crate::live::{Error, Options};
use crate::sys::{Arena, Counter, EventTarget, PAGE, Ring};

/// The largest record.
const SLOT: usize = 1 << 16;

/// For all rings of samples together, unless the user asks for more.
const BUDGET: usize = 256 << 20;

/// If the largest rings would hold fewer stack copies than this, the copies are shorter.
const FEWEST_SLOTS: usize = 16;

/// The sizes of a side-band ring, as far as locked memory allows.
pub const SIDE_BAND_SIZES: [usize; 4] = [256 << 10, 128 << 10, 64 << 10, 32 << 10];

pub const SIDE_BAND_RECORDS: RecordSizes =
    RecordSizes { longest: PAGE, before_stack: None, stub: None };

/// Eight short threads write this much side-band, and rprof has to hear of them soon.
const SIDE_BAND_WATERMARK: usize = 1024;

/// The bytes for the stackless samples of all CPUs. A thousand threads can each run ahead of the drainers
/// for 4 ms, and write 2 KiB meanwhile.
const STACKLESS_TOTAL: usize = 2 << 20;
const SMALLEST_STACKLESS: usize = 16 << 10;

const STACKLESS_RECORDS: RecordSizes =
    RecordSizes { longest: FIRST_FIELDS_SIZE, ..SIDE_BAND_RECORDS };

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
        if !SIDE_BAND_SIZES.into_iter().any(add) {
            log::debug!("side-band records share the rings of samples");
        }
        self.assign_contents();
        self
    }

    /// Adds rings for stackless samples. If locked memory is short, a quarter of the rings of samples
    /// give up half of their room for that.
    pub fn with_stackless(mut self, options: &Options) -> Result<Rings, Error> {
        let cpus = Vec::from_iter(self.by_cpu().map(|(cpu, _)| cpu));
        let best = (STACKLESS_TOTAL / cpus.len()).max(SMALLEST_STACKLESS).ilog2();
        if self.replace_small_rings(&cpus, 1 << best) {
            return Ok(self);
        }
        if options.ring_size.is_none() && self.size() >= FEWEST_SLOTS * SLOT {
            let (size, sizes) = (self.size() / 2, self.rings[0].reader.shared.sizes);
            self.rings.truncate(cpus.len() * 3 / 4);
            self.add(&cpus[self.rings.len()..], size, size / 4, sizes)?;
        }
        let mut sizes = (SMALLEST_STACKLESS.ilog2()..=best).rev().map(|bits| 1 << bits);
        if sizes.any(|size| self.replace_small_rings(&cpus, size)) {
            return Ok(self);
        }
        log::debug!("too little lockable memory for stackless samples");
        self.rings.truncate(cpus.len());
        Ok(self.with_side_band(&cpus, false))
    }

    /// Returns whether there is room for `stackless` rings, with side-band rings in proportion.
    fn replace_small_rings(&mut self, cpus: &[u32], stackless: usize) -> bool {
        let least = stackless.min(SIDE_BAND_SIZES[1]);
        let has_room = SIDE_BAND_SIZES.into_iter().filter(|&size| size >= least).any(|size| {
            self.rings.truncate(cpus.len());
            self.add(cpus, size, SIDE_BAND_WATERMARK, SIDE_BAND_RECORDS).is_ok()
                && self.add(cpus, stackless, stackless / 4, STACKLESS_RECORDS).is_ok()
        });
        self.assign_contents();
        has_room
    }

    pub(super) fn assign_contents(&mut self) {
        let are_shared = self.are_shared();
        for (index, CpuRing { origin, .. }) in self.rings.iter_mut().enumerate() {
            origin.has_samples = index / self.cpus == 0;
            origin.has_side_band = index / self.cpus == 1 || are_shared;
        }
    }

    pub(super) fn of(cpus: usize) -> std::io::Result<Rings> {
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

    pub(super) fn push(&mut self, cpu: u32, ring: Ring, sizes: RecordSizes) {
        let origin = Origin { cpu, has_samples: true, has_side_band: true };
        let reader = Reader::new(ring, sizes, self.arena.clone());
        self.rings.push(CpuRing { origin, reader, overflowed: false, has_sibling: false });
    }

    pub fn best_stack_copy(&self) -> u32 {
        (self.size() / FEWEST_SLOTS).min(MAX_STACK_COPY as usize) as u32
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
pub fn best_size(cpus: usize, options: &Options, plan: &EventPlan) -> usize {
    let slots = (plan.samples_a_second() as usize / 32).max(64);
    let wanted = (slots * slot(options).max(PAGE)).next_power_of_two();
    wanted.min(1 << (BUDGET / cpus).ilog2()).clamp(512 << 10, 64 << 20)
}
