//! Reads the records of perf_event_open(2), where they lie.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings::*;
use rprof_profile::{BuildId, EventId};
use rprof_symbols::Identity;
use rprof_unwind::{Reg, Registers, WordSize};

use crate::{Mapping, Observation, RawSample, Switch, Task, UserState, What};

/// The kernel's numbering of registers. The gaps are the flags and the segment registers.
const REGISTERS: [(u32, Reg); 17] = {
    use Reg::*;
    #[rustfmt::skip]
    let numbering = [
        (0, Ax), (1, Bx), (2, Cx), (3, Dx), (4, Si), (5, Di), (6, Bp), (7, Sp), (8, Ip),
        (16, R8), (17, R9), (18, R10), (19, R11), (20, R12), (21, R13), (22, R14), (23, R15),
    ];
    numbering
};

/// Asks for all of [`REGISTERS`].
pub const REGISTER_MASK: u64 = 0xff_01ff;

/// One record, header included.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    pub const HEADER: usize = 8;

    /// The length of the whole record that begins with `header`.
    pub fn length(header: [u8; Raw::HEADER]) -> usize {
        u16::from_le_bytes([header[6], header[7]]).into()
    }

    /// The kind, the flags and the rest.
    fn open(self) -> Option<(u32, u32, Fields<'a>)> {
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
    /// The weight of a sample that states none.
    pub period: u64,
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
            period: if attr.freq() == 0 { attr.sample_period } else { 1 },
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
    pub fn decode<'a>(&self, record: Raw<'a>, event: EventId) -> Option<Observation<'a>> {
        let Stamp { mut task, time, .. } = self.stamp(record)?;
        let (kind, flags, mut fields) = record.open()?;
        let what = match kind {
            PERF_RECORD_SAMPLE => What::Sample(self.sample(flags, fields)?),
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 => {
                task = fields.task()?;
                What::Mapped(mapping(kind, flags, fields)?)
            }
            PERF_RECORD_COMM => {
                task = fields.task()?;
                let name = fields.text()?.to_string_lossy().into_owned();
                What::Named { name, exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0 }
            }
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let (pids, tids) = (fields.task()?, fields.task()?);
                task = Task { pid: pids.pid, tid: tids.pid };
                let parent = Task { pid: pids.tid, tid: tids.tid };
                if kind == PERF_RECORD_FORK { What::Born { parent } } else { What::Exited }
            }
            PERF_RECORD_LOST => What::Lost(fields.skip(1)?.u64()?),
            PERF_RECORD_LOST_SAMPLES => What::Lost(fields.u64()?),
            PERF_RECORD_THROTTLE => What::Throttled,
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE => What::Switched(match flags {
                _ if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 => Switch::Resumed,
                _ if flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 => Switch::Preempted,
                _ => Switch::Blocked,
            }),
            _ => return None,
        };
        Some(Observation { time, task, event, what })
    }

    fn has(&self, field: u32) -> bool {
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

    fn sample<'a>(&self, flags: u32, mut fields: Fields<'a>) -> Option<RawSample<'a>> {
        let (_, ip) = self.sample_head(&mut fields)?;
        let in_kernel = flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL;
        let weight = if self.has(PERF_SAMPLE_PERIOD) { fields.u64()? } else { self.period };
        if self.has(PERF_SAMPLE_READ) {
            self.skip_counts(&mut fields)?;
        }
        let depth = self.optional(PERF_SAMPLE_CALLCHAIN, &mut fields)?;
        let chain = fields.words(depth as usize)?;
        if self.has(PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size as usize)?;
        }
        if self.has(PERF_SAMPLE_BRANCH_STACK) {
            self.skip_branches(&mut fields)?;
        }
        let user = self.user_state(fields, in_kernel);
        Some(RawSample { weight, ip, in_kernel, chain, user })
    }

    fn skip_counts(&self, fields: &mut Fields) -> Option<()> {
        let words = |parts: u32| (self.read_format & u64::from(parts)).count_ones() as usize;
        let events = if words(PERF_FORMAT_GROUP) == 1 { fields.u64()? as usize } else { 1 };
        fields.skip(words(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING))?;
        fields.skip(events.checked_mul(1 + words(PERF_FORMAT_ID | PERF_FORMAT_LOST))?).map(drop)
    }

    fn skip_branches(&self, fields: &mut Fields) -> Option<()> {
        let words = |part: u32| usize::from(self.branch_sample_type & u64::from(part) != 0);
        let branches = fields.u64()? as usize;
        fields.skip(words(PERF_SAMPLE_BRANCH_HW_INDEX))?;
        fields.skip(branches.checked_mul(3 + words(PERF_SAMPLE_BRANCH_COUNTERS))?).map(drop)
    }

    /// `None` if the task has no user side, as a kernel thread or one that is exiting.
    fn user_state<'a>(&self, mut fields: Fields<'a>, in_kernel: bool) -> Option<UserState<'a>> {
        let word = match self.optional(PERF_SAMPLE_REGS_USER, &mut fields)? as u32 {
            PERF_SAMPLE_REGS_ABI_32 => WordSize::Bits32,
            PERF_SAMPLE_REGS_ABI_64 => WordSize::Bits64,
            _ => return None,
        };
        let values = fields.words(self.register_mask.count_ones() as usize)?;
        let value = |number: u32| {
            let earlier = (self.register_mask & ((1 << number) - 1)).count_ones() as usize;
            (self.register_mask >> number & 1 == 1).then(|| u64::from_le_bytes(values[earlier]))
        };
        let mut registers = Registers::new(word, 0, 0);
        for (number, reg) in REGISTERS {
            // An NMI in the kernel finds some user registers unsaved, and reports all ones.
            if let Some(value) = value(number).filter(|&value| !in_kernel || value != u64::MAX) {
                registers.set(reg, value);
            }
        }
        let size = self.optional(PERF_SAMPLE_STACK_USER, &mut fields).filter(|&size| size > 0)?;
        let slot = fields.bytes(size as usize)?;
        let stack = slot.get(..fields.u64()? as usize)?;
        // The syscall instruction leaves its return address in rcx.
        let in_system_call = in_kernel && value(2) == Some(registers.ip());
        Some(UserState {
            registers,
            stack,
            stopped_early: stack.len() < slot.len(),
            in_system_call,
        })
    }
}

/// `None` for memory that is not executable.
fn mapping(kind: u32, flags: u32, mut fields: Fields) -> Option<Mapping> {
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let identity = if kind == PERF_RECORD_MMAP {
        Identity::Inode { major: 0, minor: 0, inode: 0 }
    } else if flags & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        let length = fields.u32()? & 0xff;
        Identity::BuildId(BuildId(fields.bytes(20)?.get(..length as usize)?.to_vec()))
    } else {
        let (major, minor, inode) = (fields.u32()?, fields.u32()?, fields.u64()?);
        fields.skip(1)?;
        Identity::Inode { major, minor, inode }
    };
    let protection_and_flags = usize::from(kind == PERF_RECORD_MMAP2);
    let path = OsStr::from_bytes(fields.skip(protection_and_flags)?.text()?.to_bytes()).into();
    let mapping = Mapping { start, end: start.saturating_add(length), offset, path, identity };
    (flags & PERF_RECORD_MISC_MMAP_DATA == 0).then_some(mapping)
}

/// What is left to read of a record.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn words(&mut self, count: usize) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0)
    }

    fn skip(&mut self, words: usize) -> Option<&mut Self> {
        self.words(words)?;
        Some(self)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.words(1)?[0]))
    }

    fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    fn text(&self) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.0).ok()
    }
}
