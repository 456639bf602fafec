//! Follows a function from its start to an address. This tests a word on the stack that follows a
//! call of that function: it may be the frame's return address, or be left from an earlier call.

use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;

use super::machine::Machine;
use super::{BUDGET, Code, is_trap};
use crate::rule::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It gets to the address, which then has this row.
    At(Row),
    /// It gets there, but has realigned or switched its stack.
    WithoutRow,
    Never,
    Unknown,
}

pub(crate) fn reach(code: &mut Code, start: u64, goal: u64) -> Reach {
    let (mut paths, mut seen) = (vec![(start, Machine::new(code.word))], FxHashSet::default());
    let (mut info, mut otherwise) = (InstructionInfoFactory::new(), Reach::Never);
    while let Some((mut address, mut machine)) = paths.pop() {
        while seen.insert(address) {
            if address == goal {
                return machine.row_since_entry().map_or(Reach::WithoutRow, Reach::At);
            }
            let instruction = code.instruction_at(address).filter(|_| seen.len() < BUDGET);
            let Some(instruction) = instruction else { return Reach::Unknown };
            address = instruction.next_ip();
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                _ if is_trap(&instruction) => break,
                FlowControl::Return if !machine.replaced_return_address() => break,
                FlowControl::Return | FlowControl::IndirectBranch => {
                    otherwise = Reach::Unknown;
                    break;
                }
                FlowControl::UnconditionalBranch => address = target,
                FlowControl::ConditionalBranch => paths.push((target, machine.clone())),
                FlowControl::Call if target == address || code.is_retpoline(&instruction) => {
                    machine.run(&instruction, &mut info);
                    address = target;
                }
                _ if instruction.mnemonic() == Mnemonic::Call => machine.call(),
                _ => machine.run(&instruction, &mut info),
            }
        }
    }
    otherwise
}
