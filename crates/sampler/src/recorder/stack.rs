//! Finds the addresses of a sample's stack, and whether they are all of it.

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_profile::{FrameKind, Root, Sample, Truncation, Unwinding};
use rprof_unwind::{End, Image, Piece, PreciseSamples, Reg, Registers, StackFrame, Walker};

use super::address_spaces::{Libraries, ProcessModules, Region, Regions};
use super::host::{Host, RestOfStack, Walk, returns};
use crate::{RawSample, Task, UserState, WalkedStack};

/// The kernel's entry code has at most this many frames: its own, and that of `error_entry`.
const ENTRY_DEPTH: usize = 2;

/// At least this much of `entry_SYSCALL_64` follows its call, and leads back to user space.
const EXIT_CODE_SIZE: u64 = 192;

const LEAVING_CALLS: [i64; 4] =
    [libc::SYS_exit, libc::SYS_exit_group, libc::SYS_execve, libc::SYS_execveat];

const IN_ENTRY_CODE: Root = Root::Truncated(Truncation::NoUnwindInfo);

/// A frame before its library is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame {
    pub address: RuntimeAddress,
    pub kind: FrameKind,
    pub in_kernel: bool,
}

impl RawFrame {
    fn of_user(frame: &StackFrame) -> Self {
        let kind = if frame.after_call { FrameKind::Return } else { FrameKind::Interrupted };
        Self { address: RuntimeAddress(frame.address), kind, in_kernel: false }
    }

    /// An address within the instruction that is running.
    pub fn inside(self) -> RuntimeAddress {
        self.address - u64::from(self.kind == FrameKind::Return)
    }
}

/// A sample with its stack, whose time is still on the kernel's clock.
#[derive(Clone, Copy)]
pub struct Unwound {
    pub sample: Sample,
    pub root: Root,
    /// Otherwise the hooks leave it out.
    pub counts: bool,
}

/// A sample, and the code of its process.
pub struct SampleContext<'a> {
    pub task: Task,
    pub time: u64,
    pub sample: &'a RawSample<'a>,
    pub regions: &'a Regions,
    pub libraries: &'a mut Libraries,
}

pub struct StackWalker {
    walker: Walker,
    /// Of the latest sample, innermost first.
    pub frames: Vec<RawFrame>,
    unwinds: bool,
    /// From the first precise sample on.
    precise: Option<Box<PreciseSamples>>,
    /// The address in `entry_SYSCALL_64` to which system calls return, once one was sampled.
    system_call_return: RuntimeAddress,
}

impl StackWalker {
    pub fn new(unwinding: Unwinding) -> Self {
        Self {
            walker: walker_for(unwinding),
            frames: Vec::new(),
            unwinds: matches!(unwinding, Unwinding::Auto | Unwinding::Dwarf),
            precise: None,
            system_call_return: RuntimeAddress(0),
        }
    }

    pub fn walk(&mut self, context: SampleContext, host: &mut impl Host) -> Root {
        let sample = context.sample;
        self.frames.clear();
        self.read_chain(sample, context.regions);
        let kernel_depth = self.frames.iter().take_while(|frame| frame.in_kernel).count();
        // perf can ask for a chain without the kernel's part.
        let lacks_leaf = match self.frames.first() {
            Some(first) => sample.in_kernel && !first.in_kernel,
            None => sample.in_kernel || sample.user.is_none(),
        };
        if lacks_leaf {
            let (address, in_kernel) = (sample.ip, sample.in_kernel);
            self.frames.insert(0, RawFrame { address, kind: FrameKind::Interrupted, in_kernel });
        }
        match &sample.user {
            Some(user) if self.may_be_stale(user, kernel_depth) => IN_ENTRY_CODE,
            Some(user) if context.has_left_program(user) => Root::Whole,
            Some(user) if sample.is_precise => self.walk_precise(context, user, host),
            Some(user) => self.walk_user_stack(context, user, host),
            None if sample.is_stackless => Root::Truncated(Truncation::TooDeep),
            None if !self.unwinds || self.frames.iter().any(|it| !it.in_kernel) => Root::Unchecked,
            // `perf_get_regs_user` gives no registers while entry code saves them. Otherwise there
            // are none: the task is a kernel thread, or has lost its memory in `do_exit`.
            None if kernel_depth > ENTRY_DEPTH || context.regions.iter().next().is_none() => {
                Root::Whole
            }
            None => IN_ENTRY_CODE,
        }
    }

    /// An NMI can come before the kernel's entry code has saved the user's registers. The sample
    /// then has those of the entry before, which would lead to the callers of another moment.
    fn may_be_stale(&mut self, user: &UserState, kernel_depth: usize) -> bool {
        let Some(outermost) = self.frames[..kernel_depth].last() else { return false };
        // `entry_SYSCALL_64` saves this as the result, until there is one.
        let is_call_begun = user.registers.value(Reg::Ax) == Some(-libc::ENOSYS as u64);
        if kernel_depth > ENTRY_DEPTH && is_call_begun && user.in_system_call {
            self.system_call_return = outermost.address;
        }
        let is_returning = outermost.address - self.system_call_return < EXIT_CODE_SIZE;
        kernel_depth == 1 && !is_call_begun && !is_returning
    }

    /// Takes the kernel's frames, and its walk of user frame pointers if there is no stack copy.
    fn read_chain(&mut self, sample: &RawSample, regions: &Regions) {
        let (mut in_kernel, mut kind) = (sample.in_kernel, FrameKind::Interrupted);
        for word in sample.chain.iter().copied().map(u64::from_le_bytes) {
            let address = RuntimeAddress(word);
            match word {
                PERF_CONTEXT_USER if sample.user.is_some() => break,
                PERF_CONTEXT_MAX.. => {
                    (in_kernel, kind) = (word == PERF_CONTEXT_KERNEL, FrameKind::Interrupted);
                }
                // The kernel follows whatever is in the frame pointer's register.
                _ if !in_kernel && kind == FrameKind::Return && regions.at(address).is_none() => {
                    break;
                }
                _ => {
                    self.frames.push(RawFrame { address, kind, in_kernel });
                    kind = FrameKind::Return;
                }
            }
        }
    }

    fn walk_precise(
        &mut self,
        context: SampleContext,
        user: &UserState,
        host: &mut impl Host,
    ) -> Root {
        let SampleContext { regions, libraries, .. } = context;
        let (leaf, address) = (self.frames.len(), RuntimeAddress(user.registers.ip()));
        let mut precise = self.precise.take().unwrap_or_default();
        let aligned = precise.align(
            &user.registers,
            user.stack,
            &mut ProcessModules::new(regions, libraries),
        );
        let root = if let Some((registers, stack)) = aligned {
            let user = UserState { registers, stack, ..*user };
            let root = self.walk_user_stack(SampleContext { libraries, ..context }, &user, host);
            self.frames[leaf].address = address;
            precise.learn(self.walker.frames(), &mut ProcessModules::new(regions, libraries));
            root
        } else {
            self.frames.push(RawFrame { address, kind: FrameKind::Interrupted, in_kernel: false });
            Root::Truncated(Truncation::TooDeep)
        };
        self.precise = Some(precise);
        root
    }

    fn walk_user_stack(
        &mut self,
        context: SampleContext,
        user: &UserState,
        host: &mut impl Host,
    ) -> Root {
        let SampleContext { task, time, sample, regions, libraries } = context;
        if let Some(WalkedStack { generation, frames }) = sample.walked
            && generation == regions.generation
        {
            host.learn(&Walk { task, time, user, frames, end: End::Outermost });
            self.frames.extend(frames.iter().map(RawFrame::of_user));
            return Root::Whole;
        }
        let (registers, code) = (&user.registers, &mut ProcessModules::new(regions, libraries));
        let copy = Piece { address: registers.sp(), bytes: user.stack };
        let mut end = self.walker.walk(registers, &[copy], code);
        if let End::Unreadable { .. } = end
            && let partial = (Walk { task, time, user, frames: self.walker.frames(), end })
            && let Some(RestOfStack { mut pieces, only_through }) = host.rest_of_stack(&partial)
        {
            pieces.insert(0, copy);
            if pieces.len() > 1 {
                end = self.walker.walk(registers, &pieces, code);
            }
            if let (End::Unreadable { .. }, Some(earlier)) = (end, only_through) {
                end = self.walk_through(registers, &pieces, earlier, code);
            }
        }
        host.learn(&Walk { task, time, user, frames: self.walker.frames(), end });
        self.finish(end, user)
    }

    /// Walks only what `user` holds.
    pub fn walk_copy(
        &mut self,
        user: &UserState,
        regions: &Regions,
        libraries: &mut Libraries,
    ) -> Root {
        let copy = Piece { address: user.registers.sp(), bytes: user.stack };
        let end = self.walker.walk(
            &user.registers,
            &[copy],
            &mut ProcessModules::new(regions, libraries),
        );
        self.frames.clear();
        self.finish(end, user)
    }

    fn finish(&mut self, end: End, user: &UserState) -> Root {
        self.frames.extend(self.walker.frames().iter().map(RawFrame::of_user));
        root_of(end, user)
    }

    /// Walks on in an `earlier` copy, after a walk of `pieces` that was truncated. That counts only if
    /// it comes to `slot` by the frames which were found without it.
    fn walk_through(
        &mut self,
        registers: &Registers,
        pieces: &[Piece],
        (slot, earlier): (u64, Vec<Piece>),
        code: &mut ProcessModules,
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

impl SampleContext<'_> {
    /// Exit and exec go on in the kernel after the program and its stack are gone. An empty copy
    /// alone proves nothing: the stack's page may be swapped out, or under a NUMA hint.
    fn has_left_program(&self, user: &UserState) -> bool {
        let ip = RuntimeAddress(user.registers.ip());
        let is_leaving = |region: Region| {
            let (binary, _) = self.libraries.file_of(region.library)?;
            let LinkAddress(address) = region.bias.link(ip);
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

pub fn walker_for(unwinding: Unwinding) -> Walker {
    Walker::new(unwinding != Unwinding::Dwarf)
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

impl UserState<'_> {
    /// Whether it was a missing page that kept `address` out of the copy.
    pub fn stopped_short_of(&self, address: u64) -> bool {
        self.stopped_early && address.wrapping_sub(self.registers.sp()) < Walk::LARGEST_FRAME
    }
}

fn root_of(end: End, user: &UserState) -> Root {
    Root::Truncated(match end {
        End::Outermost => return Root::Whole,
        End::Unreadable { address } if user.stopped_short_of(address) => Truncation::MissingPage,
        End::Unreadable { address } if Walk::USER_MEMORY.contains(&address) => Truncation::TooDeep,
        End::Unreadable { .. } | End::BadRule => Truncation::BadUnwindInfo,
        End::NoRule => Truncation::NoUnwindInfo,
    })
}

#[cfg(test)]
mod tests {
    use rprof_address::LoadBias;
    use rprof_unwind::WordSize;

    use super::super::LibraryIndex;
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
    fn find(walker: &mut StackWalker, chain: &[u64], ax: Option<i32>) -> (Root, usize) {
        let user = ax.map(|ax| {
            let mut registers = Registers::new(WordSize::Bits64, CODE, 0x7000_0000);
            registers.set(Reg::Ax, ax as u64);
            UserState { registers, stack: &[0; 64], stopped_early: true, in_system_call: true }
        });
        let words = [PERF_CONTEXT_KERNEL].iter().chain(chain).map(|word| word.to_le_bytes());
        let (ip, chain) = (RuntimeAddress(chain[0]), &Vec::from_iter(words));
        let sample = &RawSample { ip, in_kernel: true, chain, user, ..RawSample::default() };
        let (mut regions, libraries) = (Regions::default(), &mut Libraries::default());
        regions.insert(Region {
            start: RuntimeAddress(CODE),
            end: RuntimeAddress(2 * CODE),
            bias: LoadBias::NONE,
            library: LibraryIndex::UNMAPPED,
        });
        let context =
            SampleContext { task: Task::default(), time: 0, sample, regions: &regions, libraries };
        let root = walker.walk(context, &mut Nowhere);
        (root, walker.frames.iter().filter(|frame| !frame.in_kernel).count())
    }

    #[test]
    fn a_sample_without_user_registers_is_cut_in_entry_code() {
        let walker = &mut StackWalker::new(Unwinding::Auto);
        assert_eq!(find(walker, &[ENTRY], None), (IN_ENTRY_CODE, 0));
        assert_eq!(find(walker, &[ENTRY + 900, ENTRY + 800, RETURN], None), (Root::Whole, 0));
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
        let walker = &mut StackWalker::new(Unwinding::Auto);
        let mut user_frames = |chain, ax| find(walker, chain, Some(ax)).1;
        assert_eq!(user_frames(&[ENTRY + 900, ENTRY + 800, RETURN], -libc::ENOSYS), 1);
        assert_eq!(user_frames(&[ENTRY], 0), 0);
        assert_eq!(user_frames(&[RETURN - 8], -libc::ENOSYS), 1);
        assert_eq!(user_frames(&[RETURN + 8], 0), 1);
    }
}
