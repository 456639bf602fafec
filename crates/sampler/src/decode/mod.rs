//! Reads the records of perf_event_open(2), where they lie.

mod branches;
mod fields;
mod sample;

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

pub use branches::{MAX_BRANCH_STACK, PRIVILEGE_LEVELS, RawBranches};
pub use fields::Fields;
use perf_event_open_sys::bindings::*;
use rprof_address::{FileOffset, RuntimeAddress};
use rprof_profile::{Basis, BuildId, EventId};
use rprof_symbols::FileIdentity;
pub use sample::REGISTER_MASK;

use crate::{Mapping, Payload, PerfRecord, Switch, Task};

/// The fields of a live sample that say where and when it was taken, and the bytes up to their end.
pub const FIRST_FIELDS: u32 = PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_PERIOD;
pub const FIRST_FIELDS_SIZE: usize = Raw::HEADER + 8 * FIRST_FIELDS.count_ones() as usize;

/// One record, header included.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    pub const HEADER: usize = 8;

    /// The length of the whole record that begins with `header`.
    pub fn length(header: [u8; Raw::HEADER]) -> usize {
        u16::from_le_bytes([header[6], header[7]]).into()
    }

    pub fn is_sample(self) -> bool {
        matches!(self.open(), Some((PERF_RECORD_SAMPLE, ..)))
    }

    /// How many records did not fit the ring, if it tells of that.
    pub fn lost(self) -> Option<u64> {
        match self.open()? {
            (PERF_RECORD_LOST, _, mut fields) => fields.skip(1)?.u64(),
            (PERF_RECORD_LOST_SAMPLES, _, mut fields) => fields.u64(),
            _ => None,
        }
    }

    /// The kind, the flags and the rest.
    pub fn open(self) -> Option<(u32, u32, Fields<'a>)> {
        let mut fields = Fields(self.0);
        Some((fields.u32()?, fields.u32()? & 0xffff, fields))
    }
}

/// Which fields the records of an event have, as its attribute says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub register_mask: u64,
    /// Records other than samples end with a [`Stamp`].
    pub stamps_all: bool,
    /// Each thread has its own counts.
    pub is_inherited: bool,
    /// It has `exclude_kernel`.
    pub is_user_only: bool,
    /// The weight of a sample that states none.
    pub period: u64,
    /// What the event counts, for the weight of its branch records.
    pub basis: Basis,
    /// The machine is no x86.
    pub is_foreign: bool,
}

/// Who wrote a record, and when. What the layout leaves out is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub task: Task,
    pub time: u64,
    /// The event's id. Inherited copies of an event share it.
    pub id: u64,
}

impl Layout {
    pub fn of(attr: &perf_event_attr) -> Layout {
        Layout {
            sample_type: attr.sample_type,
            read_format: attr.read_format,
            branch_sample_type: attr.branch_sample_type,
            register_mask: attr.sample_regs_user,
            stamps_all: attr.sample_id_all() != 0,
            is_inherited: attr.inherit() != 0,
            is_user_only: attr.exclude_kernel() != 0,
            period: if attr.freq() == 0 { attr.sample_period } else { 1 },
            basis: branches::generic_basis(attr),
            is_foreign: false,
        }
    }

    /// The id of the event that wrote a record. An identifier is found whatever else that event
    /// has in its records.
    pub fn id(&self, record: Raw) -> Option<u64> {
        match record.open()? {
            _ if !self.has(PERF_SAMPLE_IDENTIFIER) => Some(self.stamp(record)?.id),
            (PERF_RECORD_SAMPLE, _, mut fields) => fields.u64(),
            (_, _, fields) if self.stamps_all => Some(u64::from_le_bytes(*fields.0.last_chunk()?)),
            _ => Some(0),
        }
    }

    /// `None` if the record is too short.
    pub fn stamp(&self, record: Raw) -> Option<Stamp> {
        match record.open()? {
            (PERF_RECORD_SAMPLE, _, mut fields) => Some(self.sample_head(&mut fields)?.0),
            (_, _, fields) if self.stamps_all => self.trailer(fields),
            _ => Some(Stamp::default()),
        }
    }

    /// `None` if the record is too short, or of a kind that a profile has no use for.
    pub fn decode<'a>(&self, record: Raw<'a>, event: EventId) -> Option<PerfRecord<'a>> {
        let Stamp { mut task, time, .. } = self.stamp(record)?;
        let (kind, flags, mut fields) = record.open()?;
        let payload = match kind {
            PERF_RECORD_SAMPLE => Payload::Sample(self.sample(flags, fields)?),
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 => {
                task = fields.task()?;
                Payload::Mmap(mapping(kind, flags, fields)?)
            }
            PERF_RECORD_COMM => {
                task = fields.task()?;
                let name = fields.text()?.to_string_lossy().into_owned();
                Payload::Comm { name, exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0 }
            }
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let (pids, tids) = (fields.task()?, fields.task()?);
                task = Task { pid: pids.pid, tid: tids.pid };
                let parent = Task { pid: pids.tid, tid: tids.tid };
                if kind == PERF_RECORD_FORK { Payload::Fork { parent } } else { Payload::Exit }
            }
            PERF_RECORD_LOST | PERF_RECORD_LOST_SAMPLES => Payload::Lost(record.lost()?),
            PERF_RECORD_THROTTLE => Payload::Throttle,
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE => Payload::Switch(match flags {
                _ if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 => Switch::Resumed,
                _ if flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 => Switch::Preempted,
                _ => Switch::Blocked,
            }),
            _ => return None,
        };
        Some(PerfRecord { time, task, event, payload })
    }

    /// For reading only the first fields of a sample.
    pub fn without_stack(self) -> Layout {
        Layout { sample_type: self.sample_type & u64::from(FIRST_FIELDS), ..self }
    }

    pub fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// The next word if records have `field`, else 0.
    fn optional(&self, field: u32, fields: &mut Fields) -> Option<u64> {
        if self.has(field) { fields.u64() } else { Some(0) }
    }

    fn optional_task(&self, fields: &mut Fields) -> Option<Task> {
        if self.has(PERF_SAMPLE_TID) { fields.task() } else { Some(Task::default()) }
    }

    fn trailer(&self, fields: Fields) -> Option<Stamp> {
        let after_id = [PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_CPU];
        let others = [PERF_SAMPLE_TID, PERF_SAMPLE_TIME, PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER];
        let words = |fields: &[u32]| fields.iter().filter(|&&field| self.has(field)).count();
        let start = fields.0.len().checked_sub(8 * (words(&after_id) + words(&others)))?;
        let mut fields = Fields(&fields.0[start..]);
        let task = self.optional_task(&mut fields)?;
        let time = self.optional(PERF_SAMPLE_TIME, &mut fields)?;
        let id = self.optional(PERF_SAMPLE_ID, &mut fields)?;
        let identifier = self.optional(PERF_SAMPLE_IDENTIFIER, fields.skip(words(&after_id))?)?;
        Some(Stamp { task, time, id: id.max(identifier) })
    }

    /// The stamp and the instruction pointer, which come first in a sample.
    fn sample_head(&self, fields: &mut Fields) -> Option<(Stamp, u64)> {
        let identifier = self.optional(PERF_SAMPLE_IDENTIFIER, fields)?;
        let ip = self.optional(PERF_SAMPLE_IP, fields)?;
        let task = self.optional_task(fields)?;
        let time = self.optional(PERF_SAMPLE_TIME, fields)?;
        self.optional(PERF_SAMPLE_ADDR, fields)?;
        let id = self.optional(PERF_SAMPLE_ID, fields)?;
        self.optional(PERF_SAMPLE_STREAM_ID, fields)?;
        self.optional(PERF_SAMPLE_CPU, fields)?;
        Some((Stamp { task, time, id: id.max(identifier) }, ip))
    }
}

/// `None` for memory that is not executable.
fn mapping(kind: u32, flags: u32, mut fields: Fields) -> Option<Mapping> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let identity = if kind == PERF_RECORD_MMAP {
        FileIdentity::Inode { major: 0, minor: 0, inode: 0 }
    } else if flags & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        let length = fields.u32()? & 0xff;
        FileIdentity::BuildId(BuildId(fields.bytes(20)?.get(..length as usize)?.to_vec()))
    } else {
        let (major, minor, inode) = (fields.u32()?, fields.u32()?, fields.u64()?);
        fields.skip(1)?;
        FileIdentity::Inode { major, minor, inode }
    };
    let protection_and_flags = usize::from(kind == PERF_RECORD_MMAP2);
    let path = OsStr::from_bytes(fields.skip(protection_and_flags)?.text()?.to_bytes()).into();
    let Range { start, end } = RuntimeAddress(start).span(length);
    let mapping = Mapping { start, end, offset: FileOffset(offset), path, identity };
    (flags & PERF_RECORD_MISC_MMAP_DATA == 0).then_some(mapping)
}
