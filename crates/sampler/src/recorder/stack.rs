//! Finds the addresses of a sample's stack, and whether they are all of it.

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use rprof_profile::{FrameKind, Root, Truncation, Unwinding};
use rprof_unwind::{End, Piece, StackFrame, Walker};

use super::Host;
use super::interning::Address;
use super::libraries::{Code, Libraries};
use super::regions::Regions;
use crate::{RawSample, Task, UserState};

/// Where a stack can be on x86-64, with five levels of page tables.
const USER_MEMORY: std::ops::Range<u64> = 0x1_0000..1 << 56;

/// No frame is larger, so an address further up than this is on another stack.
pub const LARGEST_FRAME: u64 = 64 << 20;

/// A sample, and the code of its process.
pub struct Subject<'a> {
    pub task: Task,
    pub time: u64,
    pub sample: &'a RawSample<'a>,
    pub regions: &'a Regions,
    pub libraries: &'a mut Libraries,
}

/// A sample's stack, as far as it was walked.
pub struct Walked<'a> {
    pub task: Task,
    pub time: u64,
    pub user: &'a UserState<'a>,
    pub frames: &'a [StackFrame],
    pub end: End,
}

/// More of a stack than the sample holds.
pub struct RestOfStack<'a> {
    pub pieces: Vec<Piece<'a>>,
    /// If set, the pieces are true only for a stack with a return address in this slot.
    pub only_through: Option<u64>,
}

pub struct StackFinder {
    walker: Walker,
    /// Of the latest sample, innermost first.
    pub addresses: Vec<Address>,
    unwinds: bool,
}

impl StackFinder {
    pub fn new(unwinding: Unwinding) -> Self {
        Self {
            walker: Walker::new(unwinding != Unwinding::Dwarf),
            addresses: Vec::new(),
            unwinds: matches!(unwinding, Unwinding::Auto | Unwinding::Dwarf),
        }
    }

    pub fn find(&mut self, subject: Subject, host: &mut impl Host) -> Root {
        let sample = subject.sample;
        self.addresses.clear();
        self.read_chain(sample, subject.regions);
        // perf can ask for a chain without the kernel's part.
        let lacks_leaf = match self.addresses.first() {
            Some(first) => sample.in_kernel && !first.in_kernel,
            None => sample.in_kernel || sample.user.is_none(),
        };
        if lacks_leaf {
            let (value, in_kernel) = (sample.ip, sample.in_kernel);
            self.addresses.insert(0, Address { value, kind: FrameKind::Interrupted, in_kernel });
        }
        match &sample.user {
            // Exit and exec go on in the kernel after the program and its stack are gone.
            Some(user)
                if user.in_system_call
                    && (user.stack.is_empty()
                        || subject.regions.at(user.registers.ip()).is_none()) =>
            {
                Root::Whole
            }
            Some(user) => self.walk(subject, user, host),
            None if self.unwinds && sample.in_kernel => Root::Whole,
            None => Root::Unchecked,
        }
    }

    /// Takes the kernel's frames, and its walk of user frame pointers if there is no stack copy.
    fn read_chain(&mut self, sample: &RawSample, regions: &Regions) {
        let (mut in_kernel, mut kind) = (sample.in_kernel, FrameKind::Interrupted);
        for value in sample.chain.iter().copied().map(u64::from_le_bytes) {
            match value {
                PERF_CONTEXT_USER if sample.user.is_some() => break,
                PERF_CONTEXT_MAX.. => {
                    (in_kernel, kind) = (value == PERF_CONTEXT_KERNEL, FrameKind::Interrupted);
                }
                // The kernel follows whatever is in the frame pointer's register.
                _ if !in_kernel && kind == FrameKind::Return && regions.at(value).is_none() => {
                    break;
                }
                _ => {
                    self.addresses.push(Address { value, kind, in_kernel });
                    kind = FrameKind::Return;
                }
            }
        }
    }

    fn walk(&mut self, subject: Subject, user: &UserState, host: &mut impl Host) -> Root {
        let Subject { task, time, regions, libraries, .. } = subject;
        let (registers, code) = (&user.registers, &mut Code::new(regions, libraries));
        let copy = Piece { address: registers.sp(), bytes: user.stack };
        let mut end = self.walker.walk(registers, &[copy], code);
        if let End::Unreadable { .. } = end
            && let cut = (Walked { task, time, user, frames: self.walker.frames(), end })
            && let Some(mut rest) = host.rest_of_stack(&cut)
        {
            rest.pieces.insert(0, copy);
            end = self.walker.walk(registers, &rest.pieces, code);
            let walked = Walked { task, time, user, frames: self.walker.frames(), end };
            if rest.only_through.is_some_and(|slot| !walked.return_slots().any(|at| at == slot)) {
                end = self.walker.walk(registers, &[copy], code);
            }
        }
        host.learn(&Walked { task, time, user, frames: self.walker.frames(), end });
        self.addresses.extend(self.walker.frames().iter().map(|frame| Address {
            value: frame.address,
            kind: if frame.after_call { FrameKind::Return } else { FrameKind::Interrupted },
            in_kernel: false,
        }));
        root_of(end, user)
    }
}

impl Walked<'_> {
    /// Where on the stack the return addresses are, from the innermost.
    pub fn return_slots(&self) -> impl Iterator<Item = u64> {
        let returns = self.frames.iter().filter(|frame| frame.after_call);
        returns.map(|frame| frame.sp.wrapping_sub(self.user.registers.word.bytes()))
    }
}

impl UserState<'_> {
    /// Whether it was a missing page that kept `address` out of the copy.
    pub fn stopped_short_of(&self, address: u64) -> bool {
        self.stopped_early && address.wrapping_sub(self.registers.sp()) < LARGEST_FRAME
    }
}

fn root_of(end: End, user: &UserState) -> Root {
    Root::Truncated(match end {
        End::Outermost => return Root::Whole,
        End::Unreadable { address } if user.stopped_short_of(address) => Truncation::MissingPage,
        End::Unreadable { address } if USER_MEMORY.contains(&address) => Truncation::TooDeep,
        End::Unreadable { .. } | End::BadRule => Truncation::BadUnwindInfo,
        End::NoRule => Truncation::NoUnwindInfo,
    })
}
