//! LLVM loads a function's address once, before a loop, and then calls through that register.
//! Rust calls other crates in this way.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, Register,
};
use rprof_unwind::Image;
use rustc_hash::FxHashSet;

use super::eh_frame::Fde;
use super::target::Target;
use crate::Binary;

/// The length of a load from `rip` and a call through the register.
pub(super) const LOOKBEHIND: u64 = 9;

/// The function of the latest call. Calls come in order of address, and a function has many.
#[derive(Default)]
pub(super) struct LatestFunction {
    extent: Range<u64>,
    bytes: Vec<u8>,
    flow: Option<Flow>,
}

impl LatestFunction {
    /// The target of the call through a register that returns to `end`, if every path to it loads
    /// the same one. `before` are the last bytes up to `end`. `slot` says where a pointer in memory
    /// leads.
    pub fn called(
        &mut self,
        binary: &Binary,
        end: u64,
        before: &[u8],
        slot: impl Fn(u64) -> Target,
    ) -> Option<Target> {
        let loads = possible_loads(before)?;
        if !self.extent.contains(&(end - 1)) {
            let extent = Fde::around(binary, end - 1)?.extent();
            *self = Self { bytes: binary.code(extent.clone()).into_owned(), extent, flow: None };
        }
        loads.iter().find_map(|load| memchr::memmem::find(&self.bytes, load))?;
        let flow = self.flow.get_or_insert_with(|| Flow::new(&self.bytes, self.extent.start));
        let mut targets =
            flow.last_writes(&self.bytes, end)?.into_iter().map(|write| match write.code() {
                _ if !write.is_ip_rel_memory_operand() => Target::Unknown,
                Code::Mov_r64_rm64 => slot(write.ip_rel_memory_address()),
                // The linker has relaxed the load.
                Code::Lea_r64_m => Target::Address(write.ip_rel_memory_address()),
                _ => Target::Unknown,
            });
        let first = targets.next()?;
        targets.all(|other| other == first).then_some(first)
    }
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

/// What leads to each instruction of a function. Instructions go by their index, and are decoded
/// again when they are needed, since a function can have a hundred thousand.
struct Flow {
    start: u64,
    /// The offset of each.
    offsets: Vec<u32>,
    /// The target and the index of each direct jump, in order.
    jumps: Vec<(u64, usize)>,
    switches: Vec<usize>,
}

impl Flow {
    fn new(bytes: &[u8], start: u64) -> Self {
        let (mut offsets, mut jumps, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        for (index, instruction) in decoder(bytes, start).into_iter().enumerate() {
            offsets.push(instruction.ip().wrapping_sub(start) as u32);
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    jumps.push((instruction.near_branch_target(), index));
                }
                FlowControl::IndirectBranch => switches.push(index),
                _ => {}
            }
        }
        jumps.sort_unstable();
        Self { start, offsets, jumps, switches }
    }

    fn jumps_to(&self, target: u64) -> impl Iterator<Item = usize> {
        let from_first = &self.jumps[self.jumps.partition_point(|it| it.0 < target)..];
        from_first.iter().take_while(move |it| it.0 == target).map(|it| it.1)
    }

    /// The instructions that can have been the last to write the register of the call that returns
    /// to `end`.
    fn last_writes(&self, bytes: &[u8], end: u64) -> Option<Vec<Instruction>> {
        let at = |index: usize| {
            let offset = self.offsets[index];
            decoder(&bytes[offset as usize..], self.start.wrapping_add(offset.into())).decode()
        };
        let is_before = |&offset: &u32| u64::from(offset) < end.wrapping_sub(self.start);
        let index = self.offsets.partition_point(is_before).checked_sub(1)?;
        let call = Some(at(index)).filter(|it| it.next_ip() == end)?;
        let register = Some(call.op0_register()).filter(|&it| it != Register::None)?;
        let mut factory = InstructionInfoFactory::new();
        let mut writes_register = |instruction: &Instruction| {
            let is_result = register == Register::RAX && instruction.mnemonic() == Mnemonic::Call;
            is_result
                || factory.info(instruction).used_registers().iter().any(|it| {
                    it.register().full_register() == register
                        && !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)
                })
        };
        let (mut pending, mut writes) = (vec![(index, call)], Vec::new());
        let (mut seen, mut sources) = (FxHashSet::default(), Vec::new());
        while let Some((index, instruction)) = pending.pop() {
            // At the function's start, the register is the caller's.
            let before = index.checked_sub(1)?;
            sources.extend(self.jumps_to(instruction.ip()).map(|index| (index, at(index))));
            sources.extend(Some((before, at(before))).filter(|(_, it)| falls_through(it)));
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if sources.is_empty() && !is_padding {
                // A case of a switch or, in a function without one, the landing pad of an exception.
                self.switches.first()?;
                sources.extend(self.switches.iter().map(|&index| (index, at(index))));
            }
            for (index, source) in sources.drain(..).filter(|(index, _)| seen.insert(*index)) {
                match writes_register(&source) {
                    true => writes.push(source),
                    false => pending.push((index, source)),
                }
            }
        }
        Some(writes)
    }
}

fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets of the last writes before the first indirect call.
    fn offsets(pieces: &[&[u8]]) -> Option<Vec<u64>> {
        let bytes = pieces.concat();
        let call = decoder(&bytes, 0).into_iter().find(Instruction::is_call_near_indirect).unwrap();
        let writes = Flow::new(&bytes, 0).last_writes(&bytes, call.next_ip())?;
        let mut offsets: Vec<_> = writes.iter().map(Instruction::ip).collect();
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
