//! What the kernel reports, in the one form that live rings, files and tests all use.

use std::ops::Range;
use std::path::PathBuf;

use rprof_address::{FileOffset, LoadBias, RuntimeAddress};
use rprof_profile::EventId;
use rprof_symbols::{Binary, FileIdentity};
use rprof_unwind::{Registers, StackFrame};

use crate::RawBranches;

/// The name of thread 0, which a CPU runs when it has nothing to do.
pub(crate) const IDLE: &str = "swapper";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    /// The -1 of perf, for cost that belongs to no known thread.
    pub const UNKNOWN: Task = Task { pid: u32::MAX, tid: u32::MAX };
}

#[derive(Clone, Debug)]
pub struct PerfRecord<'a> {
    /// Nanoseconds on the samples' clock.
    pub time: u64,
    pub task: Task,
    /// The event that reported it.
    pub event: EventId,
    pub payload: Payload<'a>,
}

#[derive(Clone, Debug)]
pub enum Payload<'a> {
    Sample(RawSample<'a>),
    Mmap(Mapping),
    Fork {
        parent: Task,
    },
    Comm {
        name: String,
        exec: bool,
    },
    Exit,
    /// This many records did not fit the ring.
    Lost(u64),
    Throttle,
    Switch(Switch<'a>),
    /// The thread wakes another, with this stack.
    Wakeup(Wakee, RawSample<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wakee {
    Thread {
        tid: u32,
        in_softirq: bool,
    },
    /// Up to `count` of those that wait on an address.
    Futex {
        address: u64,
        count: u32,
    },
}

/// A thread leaves its CPU, or gets one.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a sample must allocate nothing")]
pub enum Switch<'a> {
    /// Its stack. Why it leaves comes next.
    Leaving(RawSample<'a>),
    Blocked,
    /// It could have run on.
    Preempted,
    Resumed,
    /// It was found blocked, and may have been so for long.
    Asleep,
}

#[derive(Clone, Debug, Default)]
pub struct RawSample<'a> {
    pub weight: u64,
    /// What its event had counted in this thread, if the sample has PERF_SAMPLE_READ.
    pub count: Option<u64>,
    pub ip: RuntimeAddress,
    pub in_kernel: bool,
    /// PERF_RECORD_MISC_EXACT_IP in user code: the other registers are from after the instruction.
    pub is_precise: bool,
    /// The kernel's own walk, innermost first, in little-endian words with its context markers.
    pub chain: &'a [[u8; 8]],
    /// The fields of a tracepoint.
    pub raw: &'a [u8],
    pub branches: RawBranches<'a>,
    pub user: Option<UserState<'a>>,
    /// It stands in for a sample whose stack did not fit the ring.
    pub is_stackless: bool,
    pub walked: Option<WalkedStack<'a>>,
}

/// The frames of a whole user stack, which another thread has found.
#[derive(Clone, Copy, Debug)]
pub struct WalkedStack<'a> {
    /// Of the regions that it went by.
    pub generation: u64,
    pub frames: &'a [StackFrame],
}

/// A thread's registers and the top of its stack.
#[derive(Clone, Debug)]
pub struct UserState<'a> {
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
    /// The kernel copied less than it was asked to, because it came to a missing page.
    pub stopped_early: bool,
    pub in_system_call: bool,
}

impl UserState<'_> {
    /// At a function's entry and at its `ret`, this is the return address.
    pub fn top_word(&self) -> Option<u64> {
        let bytes = self.stack.get(..self.registers.word.bytes() as usize)?;
        Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }
}

/// Executable memory. It replaces whatever it overlaps.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub offset: FileOffset,
    /// As the kernel spells it: `//anon`, `[vdso]` and `/bin/x (deleted)` are paths too.
    pub path: PathBuf,
    pub identity: FileIdentity,
}

impl Mapping {
    pub fn addresses(&self) -> Range<RuntimeAddress> {
        self.start..self.end
    }

    pub fn offsets(&self) -> Range<FileOffset> {
        self.offset.span(self.end - self.start)
    }

    pub fn offset_of(&self, address: RuntimeAddress) -> FileOffset {
        self.offset + (address - self.start)
    }

    /// `None` if it has no segment of `binary`.
    pub fn bias_of(&self, binary: &Binary) -> Option<LoadBias> {
        Some(LoadBias::new(self.start, binary.link_address(self.offset, self.end - self.start)?))
    }

    /// Whether no file that anyone could open is behind it.
    pub fn is_anonymous(&self) -> bool {
        let path = self.path.as_os_str().as_encoded_bytes();
        let made_up: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        !path.starts_with(b"/") || made_up.iter().any(|name| path.starts_with(name))
    }
}
