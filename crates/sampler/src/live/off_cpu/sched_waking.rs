//! The tracepoint that a thread passes when it wakes another.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use crate::Wakee;
use crate::spec::{EventSpec, Machine};
use crate::sys::tracefs;

/// Bits of `common_flags`, which is the third byte of every tracepoint's fields.
const IN_HARDIRQ_OR_NMI: u8 = 0x08 | 0x40;
const IN_SOFTIRQ: u8 = 0x10;

#[derive(Clone, Copy)]
pub struct SchedWaking {
    /// Of the field with the id of the thread that is woken.
    offset: usize,
}

impl SchedWaking {
    /// Spares the kernel copying the stack of a thread that was only interrupted.
    pub const FILTER: &CStr = c"!(common_flags & 72)";

    /// `None` without the right to read tracefs.
    pub fn find() -> Option<(EventSpec, Self)> {
        let mut machine = Machine::default();
        let log = |errno: &_| log::debug!("cannot mount tracefs: {errno}");
        let mount = (!machine.shows_tracepoints())
            .then(|| tracefs::mount_detached().inspect_err(log).ok())
            .flatten();
        if let Some(mount) = &mount {
            machine.tracing =
                Some(PathBuf::from(format!("/proc/self/fd/{}/events", mount.as_raw_fd())));
        }
        let spec = machine.parse("sched:sched_waking").ok()?.pop()?;
        let format =
            std::fs::read_to_string(machine.tracing?.join("sched/sched_waking/format")).ok()?;
        let (_, rest) = format.split_once(" pid;\toffset:")?;
        Some((spec, Self { offset: rest.split_once(';')?.0.parse().ok()? }))
    }

    /// `None` if a timer or a device does the waking.
    pub fn wakee(self, fields: &[u8]) -> Option<Wakee> {
        let flags = fields.get(2).filter(|&flags| flags & IN_HARDIRQ_OR_NMI == 0)?;
        let tid = u32::from_le_bytes(*fields.get(self.offset..)?.first_chunk()?);
        Some(Wakee::Thread { tid, in_softirq: flags & IN_SOFTIRQ != 0 })
    }
}
