//! Finds the addresses of a sample's stack, and whether they are all of it.

use std::ops::Range;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use rprof_profile::{FrameKind, Root, Truncation, Unwinding};
use rprof_unwind::{End, Image, Piece, Reg, Registers, StackFrame, Walker};

use super::Host;
use super::interning::Address;
use super::libraries::{Code, Libraries};
use super::regions::{Region, Regions};
use crate::{RawSample, Task, UserState};

/// No frame is larger, so an address further up than this is on another stack.
pub const LARGEST_FRAME: u64 = 64 << 20;

/// The kernel's entry code has at most this many frames: its own, and that of `error_entry`.
const ENTRY_DEPTH: usize = 2;

/// At least this much of `entry_SYSCALL_64` follows its call, and leads back to user space.
const EXIT_CODE_SIZE: u64 = 192;

const LEAVING_CALLS: [i64; 4] =
    [libc::SYS_exit, libc::SYS_exit_group, libc::SYS_execve, libc::SYS_execveat];

const IN_ENTRY_CODE: Root = Root::Truncated(Truncation::NoUnwindInfo);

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
    /// From the moment of the sample.
    pub pieces: Vec<Piece<'a>>,
    /// A slot, and an earlier copy that is true for the callers of a return address in it.
    pub only_through: Option<(u64, Vec<Piece<'a>>)>,
}

pub struct StackFinder {
    walker: Walker,
    /// Of the latest sample, innermost first.
    pub addresses: Vec<Address>,
    unwinds: bool,
    /// The address in `entry_SYSCALL_64` to which system calls return, once one was sampled.
    system_call_return: u64,
}

impl StackFinder {
    pub fn new(unwinding: Unwinding) -> Self {
        Self {
            walker: Walker::new(unwinding != Unwinding::Dwarf),
            addresses: Vec::new(),
            unwinds: matches!(unwinding, Unwinding::Auto | Unwinding::Dwarf),
            system_call_return: 0,
        }
    }

    pub fn find(&mut self, subject: Subject, host: &mut impl Host) -> Root {
        let sample = subject.sample;
        self.addresses.clear();
        self.read_chain(sample, subject.regions);
        let kernel_depth = self.addresses.iter().take_while(|address| address.in_kernel).count();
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
            Some(user) if self.may_be_stale(user, kernel_depth) => IN_ENTRY_CODE,
            Some(user) if subject.has_left_program(user) => Root::Whole,
            Some(user) => self.walk(subject, user, host),
            None if !self.unwinds || self.addresses.iter().any(|it| !it.in_kernel) => {
                Root::Unchecked
            }
            // `perf_get_regs_user` gives no registers while entry code saves them. Otherwise there
            // are none: the task is a kernel thread, or has lost its memory in `do_exit`.
            None if kernel_depth > ENTRY_DEPTH || subject.regions.iter().next().is_none() => {
                Root::Whole
            }
            None => IN_ENTRY_CODE,
        }
    }

    /// An NMI can come before the kernel's entry code has saved the user's registers. The sample
    /// then has those of the entry before, which would lead to the callers of another moment.
    fn may_be_stale(&mut self, user: &UserState, kernel_depth: usize) -> bool {
        let Some(outermost) = self.addresses[..kernel_depth].last() else { return false };
        // `entry_SYSCALL_64` saves this as the result, until there is one.
        let is_call_begun = user.registers.value(Reg::Ax) == Some(-libc::ENOSYS as u64);
        if kernel_depth > ENTRY_DEPTH && is_call_begun && user.in_system_call {
            self.system_call_return = outermost.value;
        }
        let is_returning = outermost.value.wrapping_sub(self.system_call_return) < EXIT_CODE_SIZE;
        kernel_depth == 1 && !is_call_begun && !is_returning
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
            && let Some(RestOfStack { mut pieces, only_through }) = host.rest_of_stack(&cut)
        {
            pieces.insert(0, copy);
            if pieces.len() > 1 {
                end = self.walker.walk(registers, &pieces, code);
            }
            if let (End::Unreadable { .. }, Some(earlier)) = (end, only_through) {
                end = self.walk_through(registers, &pieces, earlier, code);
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

    /// Walks on in an `earlier` copy, after a walk of `pieces` that was cut. That counts only if
    /// it comes to `slot` by the frames which were found without it.
    fn walk_through(
        &mut self,
        registers: &Registers,
        pieces: &[Piece],
        (slot, earlier): (u64, Vec<Piece>),
        code: &mut Code,
    ) -> End {
        let inner = self.walker.frames().to_vec();
        let end = self.walker.walk(registers, &[pieces, &earlier].concat(), code);
        let frames = self.walker.frames();
        let slot_of = |frame: &StackFrame| frame.sp.wrapping_sub(registers.word.bytes());
        let through = returns(frames, end).find(|(_, frame)| slot_of(frame) == slot);
        match through.map(|(depth, _)| depth) {
            Some(depth) if inner.starts_with(&frames[..depth]) => end,
            Some(_) if frames.starts_with(&inner) => {
                let address = slot_of(&frames[inner.len()]);
                self.walker.walk(registers, pieces, code);
                End::Unreadable { address }
            }
            _ => self.walker.walk(registers, pieces, code),
        }
    }
}

impl Subject<'_> {
    /// Exit and exec go on in the kernel after the program and its stack are gone. An empty copy
    /// alone proves nothing: the stack's page may be swapped out, or under a NUMA hint.
    fn has_left_program(&self, user: &UserState) -> bool {
        let ip = user.registers.ip();
        let is_leaving = |region: Region| {
            let (binary, _) = self.libraries.file_of(region.library)?;
            let address = ip.wrapping_add(region.shift);
            let code = binary.code_around(address)?;
            let before = code.bytes.get(..address.checked_sub(code.address)? as usize)?;
            Some(LEAVING_CALLS.contains(&system_call_number(before, &user.registers)?))
        };
        user.in_system_call
            && self
                .regions
                .at(ip)
                .is_none_or(|region| user.stack.is_empty() && is_leaving(region) == Some(true))
    }
}

/// Of the `syscall` that ends `code`, since the kernel overwrites `rax`. glibc's `_exit` takes it
/// from `esi` or `edx`, and other wrappers from a constant.
fn system_call_number(code: &[u8], registers: &Registers) -> Option<i64> {
    Some(match *code.strip_suffix(&[0x0f, 0x05])? {
        [.., 0xb8, low, high, 0, 0] => u16::from_le_bytes([low, high]).into(),
        [.., 0x89, 0xf0] => registers.value(Reg::Si)? as i64,
        [.., 0x89, 0xd0] => registers.value(Reg::Dx)? as i64,
        _ => return None,
    })
}

impl Walked<'_> {
    /// Where a stack can be on x86-64, with five levels of page tables.
    pub const USER_MEMORY: Range<u64> = 0x1_0000..1 << 56;

    /// Where on the stack the return addresses are, from the innermost.
    pub fn return_slots(&self) -> impl Iterator<Item = u64> {
        let word = self.user.registers.word.bytes();
        returns(self.frames, self.end).map(move |(_, frame)| frame.sp.wrapping_sub(word))
    }
}

/// The frames whose addresses were read from a slot, with their depths. A fiber's outermost frame
/// is one, though no call put it there.
fn returns(frames: &[StackFrame], end: End) -> impl Iterator<Item = (usize, &StackFrame)> {
    let is_root = move |depth: usize| end == End::Outermost && depth + 1 == frames.len();
    frames.iter().enumerate().skip(1).filter(move |&(depth, it)| it.after_call || is_root(depth))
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
        End::Unreadable { address } if Walked::USER_MEMORY.contains(&address) => {
            Truncation::TooDeep
        }
        End::Unreadable { .. } | End::BadRule => Truncation::BadUnwindInfo,
        End::NoRule => Truncation::NoUnwindInfo,
    })
}

#[cfg(test)]
mod tests {
    use rprof_unwind::WordSize;

    use super::super::libraries::Slot;
    use super::*;
    use crate::{Backing, Mapping};

    const ENTRY: u64 = 0xffff_ffff_8100_0000;
    const RETURN: u64 = ENTRY + 0x70;
    const CODE: u64 = 0x1000;

    struct Nowhere;

    impl Host for Nowhere {
        fn open(&mut self, _: Task, _: &Mapping) -> Backing {
            Backing::unknown()
        }
    }

    /// The root and the number of user frames of a sample in the kernel, with this in `rax`.
    fn find(finder: &mut StackFinder, chain: &[u64], ax: Option<i32>) -> (Root, usize) {
        let user = ax.map(|ax| {
            let mut registers = Registers::new(WordSize::Bits64, CODE, 0x7000_0000);
            registers.set(Reg::Ax, ax as u64);
            UserState { registers, stack: &[0; 64], stopped_early: true, in_system_call: true }
        });
        let words = [PERF_CONTEXT_KERNEL].iter().chain(chain).map(|word| word.to_le_bytes());
        let (ip, chain) = (chain[0], &Vec::from_iter(words));
        let sample = &RawSample { ip, in_kernel: true, chain, user, ..RawSample::default() };
        let (mut regions, libraries) = (Regions::default(), &mut Libraries::new());
        regions.insert(Region { start: CODE, end: 2 * CODE, shift: 0, library: Slot::UNMAPPED });
        let subject =
            Subject { task: Task::default(), time: 0, sample, regions: &regions, libraries };
        let root = finder.find(subject, &mut Nowhere);
        (root, finder.addresses.iter().filter(|address| !address.in_kernel).count())
    }

    #[test]
    fn a_sample_without_user_registers_is_cut_in_entry_code() {
        let finder = &mut StackFinder::new(Unwinding::Auto);
        assert_eq!(find(finder, &[ENTRY], None), (IN_ENTRY_CODE, 0));
        assert_eq!(find(finder, &[ENTRY + 900, ENTRY + 800, RETURN], None), (Root::Whole, 0));
    }

    #[test]
    fn the_number_of_a_system_call_is_read_from_the_code() {
        let mut registers = Registers::new(WordSize::Bits64, CODE, 0);
        registers.set(Reg::Si, 231);
        let number = |code| system_call_number(code, &registers);
        assert_eq!(number(&[0xb8, 0x42, 1, 0, 0, 0x0f, 0x05]), Some(libc::SYS_execveat));
        assert_eq!(number(&[0x89, 0xf0, 0x0f, 0x05]), Some(libc::SYS_exit_group));
        assert_eq!(number(&[0x31, 0xc0, 0x0f, 0x05]), None);
    }

    #[test]
    fn the_registers_of_an_earlier_entry_are_not_followed() {
        let finder = &mut StackFinder::new(Unwinding::Auto);
        let mut user_frames = |chain, ax| find(finder, chain, Some(ax)).1;
        assert_eq!(user_frames(&[ENTRY + 900, ENTRY + 800, RETURN], -libc::ENOSYS), 1);
        assert_eq!(user_frames(&[ENTRY], 0), 0);
        assert_eq!(user_frames(&[RETURN - 8], -libc::ENOSYS), 1);
        assert_eq!(user_frames(&[RETURN + 8], 0), 1);
    }
}
