//! The rings of samples wake the recorder when they fill. These wake it at a target's first sign of
//! new code, so that it is probed as soon as can be.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::live::events::attrs;
use crate::sys::{Counter, EventTarget, PAGE, Ring};

pub struct WakeupRings(Vec<(u32, Ring)>);

impl WakeupRings {
    pub fn map(cpus: &[u32]) -> io::Result<WakeupRings> {
        let mut attr = attrs::dummy();
        attr.set_watermark(1);
        attr.wakeup_watermark = 1;
        let ring =
            |cpu| Ring::map(Counter::open(&attr, EventTarget::CallingThread, Some(cpu))?, PAGE);
        cpus.iter().map(|&cpu| Ok((cpu, ring(cpu)?))).collect::<Result<_, _>>().map(WakeupRings)
    }

    pub fn by_cpu(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.0.iter().map(|(cpu, ring)| (*cpu, ring.as_fd()))
    }

    /// The rings of samples have the same records, in their place in time.
    pub fn clear(&mut self) {
        self.0.iter().for_each(|(_, ring)| ring.release(ring.head()));
    }
}
