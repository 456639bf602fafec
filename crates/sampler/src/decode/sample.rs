//! The body of a sample.

use perf_event_open_sys::bindings::*;
use rprof_address::RuntimeAddress;
use rprof_unwind::{Reg, Registers, WordSize};

use super::{Fields, Layout, Raw, RawBranches};
use crate::{RawSample, UserState};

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

const CX: u32 = 2;
const SP: u32 = 7;
const IP: u32 = 8;

/// Asks for all of [`REGISTERS`].
pub const REGISTER_MASK: u64 = 0xff_01ff;

impl Layout {
    pub(super) fn sample<'a>(&self, flags: u32, mut fields: Fields<'a>) -> Option<RawSample<'a>> {
        let (_, ip) = self.sample_head(&mut fields)?;
        let mode = flags & PERF_RECORD_MISC_CPUMODE_MASK;
        let in_kernel = mode == PERF_RECORD_MISC_KERNEL;
        let weight = if self.has(PERF_SAMPLE_PERIOD) { fields.u64()? } else { self.period };
        let values = if self.has(PERF_SAMPLE_READ) { self.values(&mut fields)?.0 } else { &[] };
        let count = values.first().copied().map(u64::from_le_bytes);
        let depth = self.optional(PERF_SAMPLE_CALLCHAIN, &mut fields)?;
        let chain = fields.words(depth as usize)?;
        let size = if self.has(PERF_SAMPLE_RAW) { fields.u32()? } else { 0 };
        let raw = fields.bytes(size as usize)?;
        let branches = match self.has(PERF_SAMPLE_BRANCH_STACK) {
            true => self.branches(&mut fields)?,
            false => RawBranches::default(),
        };
        // The addresses of a guest or the hypervisor mean nothing in the process's mappings.
        if mode > PERF_RECORD_MISC_USER {
            return Some(RawSample { weight, count, ..RawSample::default() });
        }
        let user = self.user_state(fields, in_kernel);
        let is_precise = flags & PERF_RECORD_MISC_EXACT_IP != 0 && !in_kernel;
        // The interrupt of a user-only event can skid into the kernel. The cost is still the user's.
        let (ip, in_kernel) = match &user {
            Some(user) if self.is_user_only => (user.registers.ip(), false),
            // It has come before the kernel saved them, so where the program was is unknown.
            None if self.is_user_only && in_kernel && chain.len() < 2 => (0, false),
            _ => (ip, in_kernel),
        };
        Some(RawSample {
            weight,
            count,
            ip: RuntimeAddress(ip),
            in_kernel,
            is_precise,
            chain,
            raw,
            branches,
            user,
            ..RawSample::default()
        })
    }

    /// The id and the count of each event that a sample was to read, if it has both.
    pub fn counts<'a>(
        &self,
        record: Raw<'a>,
    ) -> Option<impl Iterator<Item = (u64, u64)> + use<'a>> {
        if !self.has(PERF_SAMPLE_READ) || self.read_words(PERF_FORMAT_ID) == 0 {
            return None;
        }
        let (_, _, mut fields) = record.open()?;
        self.sample_head(&mut fields)?;
        self.optional(PERF_SAMPLE_PERIOD, &mut fields)?;
        let (values, stride) = self.values(&mut fields)?;
        let id = stride - 1 - self.read_words(PERF_FORMAT_LOST);
        Some(
            values
                .chunks(stride)
                .map(move |it| (u64::from_le_bytes(it[id]), u64::from_le_bytes(it[0]))),
        )
    }

    fn read_words(&self, parts: u32) -> usize {
        (self.read_format & u64::from(parts)).count_ones() as usize
    }

    /// The words of all events that were read, and how many each has. A group has its times once,
    /// and a single event has them after its count.
    fn values<'a>(&self, fields: &mut Fields<'a>) -> Option<(&'a [[u8; 8]], usize)> {
        let times =
            self.read_words(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
        let stride = 1 + self.read_words(PERF_FORMAT_ID | PERF_FORMAT_LOST);
        if self.read_words(PERF_FORMAT_GROUP) == 0 {
            return Some((fields.words(stride + times)?, stride + times));
        }
        let events = fields.u64()? as usize;
        Some((fields.skip(times)?.words(events.checked_mul(stride)?)?, stride))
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
        let mut registers = Registers::new(word, value(IP)?, value(SP)?);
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
        let in_system_call = in_kernel && value(CX) == Some(registers.ip());
        Some(UserState {
            registers,
            stack,
            stopped_early: stack.len() < slot.len(),
            in_system_call,
        })
    }
}

impl RawSample<'_> {
    /// What marks the record with its user frames, if the kernel has left those for later.
    pub(crate) fn cookie(&self) -> Option<u64> {
        let [marker, cookie] = self.chain.last_chunk()?.map(u64::from_le_bytes);
        (marker == PERF_CONTEXT_USER_DEFERRED).then_some(cookie)
    }
}

impl<'a> Raw<'a> {
    /// The cookie and the frames of a record with the user frames of earlier samples.
    pub fn deferred_chain(self) -> Option<(u64, &'a [[u8; 8]])> {
        let (_, _, mut fields) = self.open()?;
        let (cookie, depth) = (fields.u64()?, fields.u64()?);
        Some((cookie, fields.words(depth as usize)?))
    }
}
