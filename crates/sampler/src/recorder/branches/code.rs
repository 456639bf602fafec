//! What the instructions at the addresses of a branch record are.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_profile::BranchKind;
use rprof_unwind::Image;

use crate::recorder::address_spaces::{Libraries, Regions};

const LONGEST_INSTRUCTION: u64 = 15;

/// Two records that are further apart are taken to have lost others between them.
const LONGEST_BLOCK: u64 = 64 << 10;

/// The straight code from the target of one branch to the next taken branch, inclusive.
#[derive(Clone, Copy, Default)]
pub struct Block {
    pub instructions: u32,
    /// Taken or not.
    pub branches: u32,
}

/// The records do not follow one another.
pub struct Gap;

/// The code of one process.
pub struct ProcessCode<'a> {
    pub regions: &'a Regions,
    pub libraries: &'a Libraries,
    /// It is not for x86, so none of it can be read.
    pub is_foreign: bool,
}

impl ProcessCode<'_> {
    /// Those that begin in `length` bytes from `start`. `None` if the code is not at hand.
    fn instructions(&self, start: RuntimeAddress, length: u64) -> Option<Vec<Instruction>> {
        let region = self.regions.at(start).filter(|_| !self.is_foreign)?;
        let (binary, _) = self.libraries.file_of(region.library)?;
        let LinkAddress(address) = region.bias.link(start);
        let bytes = binary.code(address..address.saturating_add(length + LONGEST_INSTRUCTION));
        let bitness = 8 * binary.word_size().bytes() as u32;
        let all = Decoder::with_ip(bitness, &bytes, start.0, DecoderOptions::NONE).into_iter();
        Some(all.take_while(|it| it.ip().wrapping_sub(start.0) < length).collect())
    }

    fn instruction(&self, address: RuntimeAddress) -> Option<Instruction> {
        self.instructions(address, 1)?.pop()
    }

    /// An interrupt leaves a record too, from whichever instruction it came before.
    pub fn kind(&self, from: RuntimeAddress, to: RuntimeAddress) -> Option<BranchKind> {
        let instruction = self.instruction(from)?;
        let target = instruction.near_branch_target();
        Some(match instruction.flow_control() {
            _ if is_kernel(to) || target != 0 && target != to.0 => BranchKind::Other,
            FlowControl::ConditionalBranch => BranchKind::Conditional,
            FlowControl::UnconditionalBranch => BranchKind::Jump,
            FlowControl::IndirectBranch => BranchKind::IndirectJump,
            FlowControl::Return => BranchKind::Return,
            _ if instruction.mnemonic() == Mnemonic::Call => BranchKind::Call,
            _ => BranchKind::Other,
        })
    }

    /// `None` if the code is not at hand, and nothing speaks against the block.
    pub fn block(&self, start: RuntimeAddress, last: RuntimeAddress) -> Result<Option<Block>, Gap> {
        let length = last.0.checked_sub(start.0).filter(|&it| it < LONGEST_BLOCK).ok_or(Gap)?;
        if self.regions.at(start) != self.regions.at(last) {
            return Err(Gap);
        }
        let Some(all) = self.instructions(start, length + 1) else { return Ok(None) };
        let (end, before) = all.split_last().ok_or(Gap)?;
        let falls_through = |it: &Instruction| {
            use FlowControl::*;
            matches!(it.flow_control(), Next | ConditionalBranch | XbeginXabortXend)
                || it.mnemonic() == Mnemonic::Syscall
        };
        if end.ip() != last.0 || !before.iter().all(falls_through) {
            return Err(Gap);
        }
        let untaken =
            before.iter().filter(|it| it.flow_control() == FlowControl::ConditionalBranch);
        Ok(Some(Block { instructions: all.len() as u32, branches: untaken.count() as u32 + 1 }))
    }

    /// Where the call at `address` returns to.
    pub fn after_call(&self, address: RuntimeAddress) -> Option<RuntimeAddress> {
        let call = self.instruction(address).filter(|it| it.mnemonic() == Mnemonic::Call)?;
        Some(RuntimeAddress(call.next_ip()))
    }
}

/// A branch record does not say in which mode it was made.
pub fn is_kernel(address: RuntimeAddress) -> bool {
    address.0 >> 63 == 1
}
