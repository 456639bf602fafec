//! Recognises the few sequences of C libraries and linkers that no table describes.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::code::{Code, is_register, moves};

/// If `address` is between a system call and the branch on its result, where the code goes on
/// when that is 0. After `clone` and `clone3` this is the way of the new thread, which is on its
/// own stack already.
pub(crate) fn child_after_clone(code: &mut Code, address: u64) -> Option<u64> {
    const REACH: u64 = 16;
    const SYSCALL_AND_INT_80: [[u8; 2]; 2] = [[0x0f, 0x05], [0xcd, 0x80]];
    let from = address.checked_sub(REACH)?;
    let before = code.bytes_at(from).get(..REACH as usize)?;
    let call =
        before.windows(2).rposition(|it| SYSCALL_AND_INT_80.iter().any(|call| call == it))?;
    let (mut passed, mut tested) = (false, false);
    for instruction in code.instructions(from + call as u64 + 2..address.saturating_add(REACH)) {
        passed |= instruction.ip() == address;
        let child = match instruction.mnemonic() {
            Mnemonic::Test | Mnemonic::Cmp if is_register(&instruction, 0, Register::RAX) => {
                tested = is_register(&instruction, 1, Register::RAX)
                    || instruction.try_immediate(1).is_ok_and(|it| it == 0);
                continue;
            }
            Mnemonic::Pop | Mnemonic::Jl | Mnemonic::Js => continue,
            Mnemonic::Je => instruction.near_branch_target(),
            Mnemonic::Jne => instruction.next_ip(),
            _ => return None,
        };
        return (passed && tested).then_some(child);
    }
    None
}

/// In a function with `__builtin_eh_return`, whether `address` is past the call of libgcc's
/// `uw_install_context_1`: whether the stack is switched before anything else is called but the
/// empty `_Unwind_DebugHook`.
pub(crate) fn is_in_eh_return(code: &mut Code, address: u64) -> bool {
    const BUDGET: usize = 100;
    let (mut pending, mut seen) = (vec![address], Vec::new());
    while let Some(address) = pending.pop().filter(|_| seen.len() < BUDGET) {
        let Some(step) = code.instruction_at(address).filter(|_| !seen.contains(&address)) else {
            continue;
        };
        seen.push(address);
        let (next, target) = (step.next_ip(), step.near_branch_target());
        match step.flow_control() {
            _ if is_eh_return(&step) => return true,
            FlowControl::Next => pending.push(next),
            FlowControl::UnconditionalBranch => pending.push(target),
            FlowControl::ConditionalBranch => pending.extend([next, target]),
            FlowControl::Call if is_empty_function(code, target) => pending.push(next),
            _ => {}
        }
    }
    false
}

/// gcc keeps the stack pointer of the frame that catches in rcx.
pub(super) fn is_eh_return(instruction: &Instruction) -> bool {
    moves(instruction, 0, Register::RSP) && moves(instruction, 1, Register::RCX)
}

fn is_empty_function(code: &mut Code, start: u64) -> bool {
    let is_filler = |it: &Instruction| {
        matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr32 | Mnemonic::Endbr64)
    };
    let mut instructions = code.instructions(start..start.saturating_add(16));
    instructions.find(|it| !is_filler(it)).is_some_and(|it| it.mnemonic() == Mnemonic::Ret)
}

/// Whether `jump` is that of a PLT's first entry, which pushes the slot of the global offset
/// table before the one that it jumps through.
pub(super) fn calls_lazy_binder(code: &mut Code, jump: &Instruction) -> bool {
    let slot = jump.memory_displacement64().wrapping_sub(code.word.bytes());
    let pushes_slot = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Push
            && it.op0_kind() == OpKind::Memory
            && it.memory_displacement64() == slot
    };
    code.instruction_before(jump.ip(), pushes_slot).is_some()
}

/// Whether `bytes` hold `pause; lfence`, which is what a retpoline's loop does.
pub(crate) fn has_retpoline(bytes: &[u8]) -> bool {
    bytes.windows(5).any(|it| it == b"\xf3\x90\x0f\xae\xe8")
}

/// The register from which the epilogue at `address` takes the stack pointer from before gcc
/// realigned it. It holds the CFA, and the return address next to the frame record is a copy.
pub(super) fn realignment_register(code: &mut Code, address: u64) -> Option<Register> {
    let word = code.word as i32;
    let restores = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Lea
            && is_register(it, 0, Register::RSP)
            && [-word, -2 * word].contains(&(it.memory_displacement32() as i32))
    };
    Some(code.straight_line(address).take(3).find(restores)?.memory_base())
}
