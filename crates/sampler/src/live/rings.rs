//! One ring for each CPU, read in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, BorrowedFd};

use rprof_profile::{Rate, Unwinding};

use super::plan::{self, MAX_STACK_COPY, Plan};
use super::{Error, Options};
use crate::decode::{Layout, Raw, Stamp};
use crate::sys::{Counter, PAGE, Ring, Scope};

/// The largest record.
const SLOT: usize = 1 << 16;

/// For all rings together, unless the user asks for more.
const BUDGET: usize = 256 << 20;

/// A ring that would hold fewer stack copies than this gets smaller ones.
const FEWEST_SLOTS: usize = 16;

pub struct Rings {
    rings: Vec<CpuRing>,
    /// The time of the next record of each ring that has one to give.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
}

struct CpuRing {
    cpu: u32,
    ring: Ring,
    /// It was full when last written to. The kernel reports a loss only with the next record.
    overflowed: bool,
}

impl Rings {
    /// Maps rings of the best size that the limits on locked memory allow.
    pub fn map(cpus: &[u32], options: &Options, plan: &Plan) -> Result<Rings, Error> {
        let mut size = options.ring_size.unwrap_or_else(|| best_size(cpus.len(), options, plan));
        size = size.max(PAGE).next_power_of_two();
        loop {
            match cpus.iter().map(|&cpu| CpuRing::map(cpu, size, plan.chases_waits())).collect() {
                Ok(rings) => return Ok(Rings { rings, queue: BinaryHeap::new() }),
                Err(Error::LockedMemory) if size > SLOT && options.ring_size.is_none() => size /= 2,
                Err(error) => return Err(error),
            }
        }
    }

    /// The size of each.
    pub fn size(&self) -> usize {
        self.rings[0].ring.size()
    }

    pub fn best_stack_copy(&self) -> u32 {
        (self.size() / FEWEST_SLOTS).min(MAX_STACK_COPY as usize) as u32
    }

    pub fn by_cpu(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.rings.iter().map(|it| (it.cpu, it.ring.as_fd()))
    }

    pub fn may_hide_losses(&self) -> bool {
        self.rings.iter().any(|ring| ring.overflowed)
    }

    /// Takes note of what the rings hold now.
    pub fn look(&mut self) {
        for CpuRing { ring, overflowed, .. } in &mut self.rings {
            let unread = ring.look();
            if unread > 0 {
                *overflowed = unread + SLOT > ring.size();
            }
        }
    }

    /// Reads what [`Rings::look`] found, up to a `horizon` that was taken before it.
    ///
    /// A record is stamped a moment before it can be seen, so this may miss an older one. But it
    /// never misses one that a sample depends on: a mapping, fork or exec is in its ring before
    /// its system call returns, and so before the time of any sample in the code that it brought.
    pub fn drain(&mut self, horizon: u64, layout: &Layout, mut read: impl FnMut(u32, Stamp, Raw)) {
        let due = |ring: &mut Ring, index| {
            let time = layout.stamp(ring.peek()?).map_or(0, |stamp| stamp.time);
            (time <= horizon).then_some(Reverse((time, index)))
        };
        let rings = self.rings.iter_mut().enumerate();
        self.queue.extend(rings.filter_map(|(index, it)| due(&mut it.ring, index)));
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let CpuRing { cpu, ring, .. } = &mut self.rings[index];
            if let Some(record) = ring.peek()
                && let Some(stamp) = layout.stamp(record)
            {
                read(*cpu, stamp, record);
            }
            ring.pop();
            self.queue.extend(due(ring, index));
        }
    }
}

impl CpuRing {
    /// An `eager` ring wakes its reader for each record.
    fn map(cpu: u32, size: usize, eager: bool) -> Result<CpuRing, Error> {
        let mut attr = plan::dummy();
        attr.set_watermark(1);
        attr.wakeup_watermark = if eager { 1 } else { (size / 4) as u32 };
        let owner = Counter::open(&attr, Scope::CallingThread, Some(cpu));
        match Ring::map(owner.map_err(Error::system("open a ring buffer"))?, size) {
            Ok(ring) => Ok(CpuRing { cpu, ring, overflowed: false }),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                Err(Error::LockedMemory)
            }
            Err(error) => Err(Error::system("map a ring buffer")(error)),
        }
    }
}

/// Room for a thirtieth of a second, which outlasts the recorder's wait for a busy CPU.
fn best_size(cpus: usize, options: &Options, plan: &Plan) -> usize {
    let per_second = plan.events.iter().map(|planned| match planned.event.rate {
        Rate::Frequency(frequency) => frequency.min(100_000) as usize,
        Rate::Period(1) => 30_000,
        Rate::Period(_) => 10_000,
    });
    let record = match options.unwinding {
        Unwinding::Auto | Unwinding::Dwarf => options.stack_copy.map_or(SLOT, |size| size as usize),
        Unwinding::FramePointer | Unwinding::None => 0,
    };
    let slots = (per_second.sum::<usize>() / 32).max(64);
    let wanted = (slots * record.max(PAGE)).next_power_of_two();
    wanted.min(1 << (BUDGET / cpus).ilog2()).clamp(512 << 10, 64 << 20)
}
