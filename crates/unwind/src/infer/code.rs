//! Machine code, and what a look at a few instructions tells.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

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

    fn bytes_at(&mut self, address: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start) as usize;
        if offset.saturating_add(LONGEST_INSTRUCTION) > self.length {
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

    /// The call that `address` follows, if it can be a return address.
    pub fn call_before(&mut self, address: u64) -> Option<Instruction> {
        // Prefixes do not matter: what comes after them is a call too.
        [5, 2, 3, 6, 4, 7].into_iter().find_map(|length| {
            let instruction = self.instruction_at(address.checked_sub(length)?)?;
            let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
            (is_call && instruction.next_ip() == address).then_some(instruction)
        })
    }

    /// Whether this is `mov $15, %rax; syscall`, the x86-64 return from a signal handler.
    pub fn is_sigreturn(&mut self, address: u64) -> bool {
        self.word == WordSize::Bits64
            && self.bytes_at(address).starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05")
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
