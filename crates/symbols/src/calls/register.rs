//! LLVM loads a function's address once, before a loop, and then calls through that register.
//! Rust calls other crates in this way.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use rustc_hash::FxHashMap;

use super::eh_frame::Fde;
use super::got::Target;
use super::instructions::Instructions;
use crate::Binary;

/// The length of a load from `rip` and a call through the register.
pub(super) const LOOKBEHIND: u64 = 9;

/// The target of the call through a register that returns to `end`, if every path to it loads the
/// same one. `before` are the last bytes up to `end`. `slot` says where a pointer in memory leads.
pub(super) fn called(
    binary: &Binary,
    end: u64,
    before: &[u8],
    slot: impl Fn(u64) -> Target,
) -> Option<Target> {
    let loads = possible_loads(before)?;
    let extent = Fde::around(binary, end - 1)?.extent();
    let code = Instructions::read(binary, extent.clone());
    loads.iter().find_map(|load| memchr::memmem::find(&code.bytes, load))?;
    let code: Vec<Instruction> = code.decode(extent).collect();
    let call = code.iter().position(|it| it.next_ip() == end)?;
    let mut targets = last_writes(&code, call)?.into_iter().map(|write| match write.code() {
        _ if !write.is_ip_rel_memory_operand() => Target::Unknown,
        Code::Mov_r64_rm64 => slot(write.ip_rel_memory_address()),
        // The linker has relaxed the load.
        Code::Lea_r64_m => Target::Address(write.ip_rel_memory_address()),
        _ => Target::Unknown,
    });
    let first = targets.next()?;
    targets.all(|other| other == first).then_some(first)
}

/// The first bytes of a `mov` and of a `lea` from `rip` into the register of the call that ends
/// `before`. Most functions have neither, and need no decoding.
fn possible_loads(before: &[u8]) -> Option<[[u8; 3]; 2]> {
    let (rex, number) = match *before {
        // Unoptimised code loads rax for each call. An optimiser picks a register that calls preserve.
        [.., 0x48, 0x8b | 0x8d, 0x05, _, _, _, _, 0xff, 0xd0] => (0x48, 0),
        [.., 0x41, 0xff, modrm @ 0xd4..=0xd7] => (0x4c, modrm & 7),
        [.., 0xff, modrm @ (0xd3 | 0xd5)] => (0x48, modrm & 7),
        _ => return None,
    };
    Some([0x8b, 0x8d].map(|opcode| [rex, opcode, number << 3 | 5]))
}

/// The instructions that can have been the last to write the register of `code[call]`.
fn last_writes(code: &[Instruction], call: usize) -> Option<Vec<Instruction>> {
    let register = Some(code[call].op0_register()).filter(|&it| it != Register::None)?;
    let mut jumps: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
    let mut switches = Vec::new();
    for (index, instruction) in code.iter().enumerate() {
        match instruction.flow_control() {
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                jumps.entry(instruction.near_branch_target()).or_default().push(index);
            }
            FlowControl::IndirectBranch => switches.push(index),
            _ => {}
        }
    }
    let mut factory = InstructionInfoFactory::new();
    let mut writes_register = |instruction: &Instruction| {
        let is_result = register == Register::RAX && instruction.mnemonic() == Mnemonic::Call;
        is_result
            || factory.info(instruction).used_registers().iter().any(|it| {
                it.register().full_register() == register
                    && !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)
            })
    };
    let (mut pending, mut writes) = (vec![call], Vec::new());
    let mut is_seen = vec![false; code.len()];
    while let Some(index) = pending.pop() {
        // At the function's start, the register is the caller's.
        let before = index.checked_sub(1)?;
        let mut sources = jumps.get(&code[index].ip()).cloned().unwrap_or_default();
        sources.extend(falls_through(&code[before]).then_some(before));
        if sources.is_empty() && !matches!(code[index].mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            // A case of a switch or, in a function without one, the landing pad of an exception.
            sources = Some(switches.clone()).filter(|it| !it.is_empty())?;
        }
        for source in sources {
            match std::mem::replace(&mut is_seen[source], true) {
                true => {}
                false if writes_register(&code[source]) => writes.push(code[source]),
                false => pending.push(source),
            }
        }
    }
    Some(writes)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    /// The offsets of the last writes before the first indirect call.
    fn offsets(pieces: &[&[u8]]) -> Option<Vec<u64>> {
        let bytes = pieces.concat();
        let code = Vec::from_iter(Decoder::new(64, &bytes, DecoderOptions::NONE));
        let call = code.iter().position(Instruction::is_call_near_indirect).unwrap();
        let mut offsets: Vec<_> = last_writes(&code, call)?.iter().map(Instruction::ip).collect();
        offsets.sort_unstable();
        Some(offsets)
    }

    #[test]
    fn every_path_to_a_call_counts() {
        let (load, call): (&[u8], &[u8]) = (&[0x48, 0x8b, 0x1d, 0, 0, 0, 0], &[0xff, 0xd3]);
        let (mov_ebx_eax, jne): (&[u8], _) = (&[0x89, 0xc3], |by: i8| [0x75, by.cast_unsigned()]);
        assert_eq!(offsets(&[load, call, &jne(-4)]), Some(vec![0]));
        assert_eq!(offsets(&[load, call, mov_ebx_eax, &jne(-6)]), Some(vec![0, 9]));
        assert_eq!(offsets(&[&jne(7), load, call]), None);
        let (load_rax, call_rax): (&[u8], &[u8]) = (&[0x48, 0x8b, 0x05, 0, 0, 0, 0], &[0xff, 0xd0]);
        assert_eq!(offsets(&[load_rax, call_rax, &jne(-4)]), Some(vec![0, 7]));
    }
}
