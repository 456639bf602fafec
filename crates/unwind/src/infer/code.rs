//! Machine code, and what a look at a few instructions tells.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::WordSize;

const LONGEST_INSTRUCTION: usize = 15;

/// Reading a live target takes a system call, so code is fetched in windows.
const WINDOW: usize = 512;

pub(crate) struct Code<'a> {
    pub word: WordSize,
    read: &'a dyn Fn(u64, &mut [u8]) -> usize,
    window: [u8; WINDOW],
    start: u64,
    length: usize,
}

impl<'a> Code<'a> {
    /// `read` fills as much of a buffer as it can, and says how much that was.
    pub fn new(word: WordSize, read: &'a dyn Fn(u64, &mut [u8]) -> usize) -> Self {
        Self { word, read, window: [0; WINDOW], start: 0, length: 0 }
    }

    /// More than the longest instruction, unless the code ends.
    pub fn bytes_at(&mut self, address: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start) as usize;
        if offset.saturating_add(LONGEST_INSTRUCTION) >= self.length {
            self.start = address;
            self.length = (self.read)(address, &mut self.window);
        }
        &self.window[(address - self.start) as usize..self.length]
    }

    pub fn instruction_at(&mut self, address: u64) -> Option<Instruction> {
        let bitness = self.word as u32 * 8;
        let mut decoder =
            Decoder::with_ip(bitness, self.bytes_at(address), address, DecoderOptions::NONE);
        Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())
    }

    /// An instruction of up to 7 bytes that ends at `address` and `fits`. Prefixes do not matter
    /// to most callers: what comes after them is the same kind of instruction.
    pub fn instruction_before(
        &mut self,
        address: u64,
        fits: impl Fn(&Instruction) -> bool,
    ) -> Option<Instruction> {
        // One window then serves for all lengths.
        self.bytes_at(address.saturating_sub(7));
        [5, 2, 3, 6, 4, 7].into_iter().find_map(|length| {
            let instruction = self.instruction_at(address.checked_sub(length)?)?;
            (instruction.next_ip() == address && fits(&instruction)).then_some(instruction)
        })
    }

    /// The call that `address` follows, if it can be a return address.
    pub fn call_before(&mut self, address: u64) -> Option<Instruction> {
        self.instruction_before(address, |it| it.is_call_near() || it.is_call_near_indirect())
    }

    /// Whether `call` is that of a retpoline. Its return address leads to a loop that holds
    /// speculation, and is replaced or dropped before the `ret`.
    pub fn is_retpoline(&mut self, call: &Instruction) -> bool {
        let mut next = call.is_call_near().then(|| self.instruction_at(call.next_ip())).flatten();
        // The entries of lld's `-z retpolineplt` share one loop.
        if let Some(jump) = next.filter(Instruction::is_jmp_short_or_near) {
            next = self.instruction_at(jump.near_branch_target());
        }
        next.filter(|it| it.mnemonic() == Mnemonic::Pause)
            .and_then(|pause| self.instruction_at(pause.next_ip()))
            .is_some_and(|it| it.mnemonic() == Mnemonic::Lfence)
    }

    /// The instructions of `addresses` in the order of memory, up to the first invalid one.
    pub fn instructions(&mut self, addresses: Range<u64>) -> impl Iterator<Item = Instruction> {
        let mut next = addresses.start;
        std::iter::from_fn(move || {
            let instruction = (next < addresses.end).then(|| self.instruction_at(next))??;
            next = instruction.next_ip();
            Some(instruction)
        })
    }

    /// Whether this is in `mov $15, %rax; syscall`, the x86-64 return from a signal handler.
    pub fn is_sigreturn(&mut self, address: u64, after_call: bool) -> bool {
        const SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
        let offsets: &[u64] = if after_call { &[0] } else { &[7, 0] };
        self.word == WordSize::Bits64
            && offsets
                .iter()
                .any(|&it| self.bytes_at(address.wrapping_sub(it)).starts_with(SIGRETURN))
    }

    /// Whether a `hlt` comes soon, and no way out before it. No compiler emits one, but start-up
    /// code has one after the call that must not return.
    pub fn ends_in_hlt(&mut self, address: u64) -> bool {
        let is_end = |it: &Mnemonic| {
            matches!(
                it,
                Mnemonic::Hlt | Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Nop | Mnemonic::Int3
            )
        };
        let instructions = self.instructions(address..address.saturating_add(96));
        instructions.map(|it| it.mnemonic()).find(is_end) == Some(Mnemonic::Hlt)
    }

    /// The instructions from `address` up to the first jump, return or padding.
    pub fn straight_line(&mut self, address: u64) -> impl Iterator<Item = Instruction> {
        let mut next = Some(address);
        let instructions = std::iter::from_fn(move || {
            let instruction = self.instruction_at(next?)?;
            let goes_on = matches!(
                instruction.flow_control(),
                FlowControl::Next
                    | FlowControl::Call
                    | FlowControl::IndirectCall
                    | FlowControl::Interrupt
            );
            let is_end = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Hlt);
            next = (goes_on && !is_end).then(|| instruction.next_ip());
            Some(instruction)
        });
        instructions.take(32)
    }
}

/// Whether an operand is the 64-bit `register` or a part of it.
pub(super) fn is_register(instruction: &Instruction, operand: u32, register: Register) -> bool {
    operand < instruction.op_count()
        && instruction.op_kind(operand) == OpKind::Register
        && instruction.op_register(operand).full_register() == register
}

/// Whether `instruction` is a `mov` that writes (operand 0) or reads (1) `register`.
pub(super) fn moves(instruction: &Instruction, operand: u32, register: Register) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && is_register(instruction, operand, register)
}
