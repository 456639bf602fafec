//! Measures a frame from its function's prologue, for when the frame pointer's value is unknown.
//! The registers of a blocked thread lack it, unless one may sample the kernel.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::code::{Code, is_register, moves};
use crate::registers::Reg;
use crate::rule::Row;

/// No longer function is read.
const LONGEST: u64 = 256 << 10;

/// The row at `address`, if the function has a frame pointer and one size of frame throughout.
pub(crate) fn fixed_frame(code: &mut Code, function: Range<u64>, address: u64) -> Option<Row> {
    let word = code.word as i32;
    let end = function.end.min(function.start.saturating_add(LONGEST));
    let mut next = function.start;
    let mut instructions = code.instructions(next..end).inspect(|it| next = it.next_ip());
    let start = instructions.find(sets_frame_pointer)?.next_ip();
    let (mut size, mut body) = (0_i32, None);
    for instruction in instructions {
        let loops_back = |body| (start..body).contains(&instruction.near_branch_target());
        match (growth(&instruction, word)?, body) {
            (0, None) if instruction.flow_control() != FlowControl::Next => {
                // A large frame is made page by page.
                body = Some(Some(instruction.ip()).filter(|&body| !loops_back(body))?);
            }
            (0, _) => {}
            (growth, None) => size = size.checked_add(growth)?,
            (_, Some(_)) => return None,
        }
    }
    let row = Row::with_frame_record(Reg::Sp, size.checked_add(2 * word)?);
    (next == function.end && body? <= address).then_some(row)
}

/// The first instruction of `function` that makes room on the stack.
pub(crate) fn frame_start(code: &mut Code, function: Range<u64>) -> Option<u64> {
    let (word, end) = (code.word as i32, function.end.min(function.start.saturating_add(LONGEST)));
    Some(code.instructions(function.start..end).find(|it| growth(it, word) != Some(0))?.ip())
}

fn sets_frame_pointer(instruction: &Instruction) -> bool {
    moves(instruction, 0, Register::RBP) && moves(instruction, 1, Register::RSP)
}

/// The bytes that an instruction adds to the stack, or `None` if that can vary. An epilogue's
/// instructions count for 0.
fn growth(instruction: &Instruction, word: i32) -> Option<i32> {
    let constant = || instruction.try_immediate(1).ok().map(|value| value as i32);
    match instruction.mnemonic() {
        Mnemonic::Push => Some(word),
        _ if !is_register(instruction, 0, Register::RSP) => Some(0),
        Mnemonic::Sub => Some(constant()?.max(0)),
        Mnemonic::Add => Some(constant()?.checked_neg()?.max(0)),
        Mnemonic::Mov => is_register(instruction, 1, Register::RBP).then_some(0),
        Mnemonic::Lea => (instruction.memory_base().full_register() == Register::RBP).then_some(0),
        Mnemonic::Cmp => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::WordSize;

    /// The size of the frame at the end of `push %rbp; mov %rsp, %rbp` and `rest`.
    fn size(rest: &[&[u8]]) -> Option<i32> {
        let bytes = [b"\x55\x48\x89\xe5", &rest.concat()[..]].concat();
        let read = |address: u64, buffer: &mut [u8]| {
            let rest = &bytes[address as usize..];
            buffer[..rest.len()].copy_from_slice(rest);
            rest.len()
        };
        let end = bytes.len() as u64;
        fixed_frame(&mut Code::new(WordSize::Bits64, &read), 0..end, end).map(|row| row.offset)
    }

    #[test]
    fn only_a_frame_of_one_size_is_measured() {
        let (push, call): (&[u8], &[u8]) = (b"\x53", b"\xff\xd0");
        let (sub_24, sub_rax): (&[u8], &[u8]) = (b"\x48\x83\xec\x18", b"\x48\x29\xc4");
        assert_eq!(size(&[call]), Some(16));
        assert_eq!(size(&[push, sub_24, call, b"\x48\x83\xc4\x18\x5b\xc9\xc3"]), Some(48));
        assert_eq!(size(&[sub_rax, call]), None);
        assert_eq!(size(&[sub_24, call, push, call]), None);
        assert_eq!(size(&[sub_24, b"\x75\xfa", call]), None);
    }
}
