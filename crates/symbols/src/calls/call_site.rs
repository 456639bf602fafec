//! The ways in which a thread can come to a return address.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction, OpKind, Register};
use rprof_address::LinkAddress;

use super::code::MachineCode;
use super::eh_frame::Fde;
use super::instructions::Instructions;
use super::target::Target;
use crate::Binary;
use crate::sites::name_forms;

/// A call instruction, by its return address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallSite {
    /// `None` for a call through a pointer.
    pub callee: Option<Callee>,
    /// Whether a jump may lead to the return address too.
    pub is_jump_target: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    /// In the same binary.
    Address(LinkAddress),
    /// Demangled.
    Imported(String),
}

/// Of one binary, which each call is given.
#[derive(Default)]
pub struct CallSiteReader(MachineCode);

impl CallSiteReader {
    /// `None` unless decoding the function from its start shows a call that ends there.
    pub fn read(&mut self, binary: &Binary, LinkAddress(end): LinkAddress) -> Option<CallSite> {
        let caller = piece_at(binary, end.checked_sub(1)?)?;
        let call = caller.iter().find(|it| it.next_ip() == end)?;
        matches!(call.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
            .then_some(())?;
        // A function's cold part is a piece of its own, and the two jump to each other.
        let extent = caller.first()?.ip()..caller.last()?.next_ip();
        let targets = caller.iter().filter_map(jump_target).filter(|it| !extent.contains(it));
        let starts = targets.filter_map(|it| Some(Fde::around(binary, it)?.extent().start));
        let others = BTreeSet::from_iter(starts).into_iter().filter_map(|it| piece_at(binary, it));
        let may_lead_there = |it: Instruction| jump_target(&it) == Some(end) || may_be_switch(&it);
        let is_jump_target = others.flatten().chain(caller).any(may_lead_there);
        Some(CallSite { callee: self.callee(binary, end), is_jump_target })
    }

    fn callee(&mut self, binary: &Binary, end: u64) -> Option<Callee> {
        let target = match self.0.call_before(binary, end)?.target {
            Target::Address(stub) if binary.is_in_plt(stub) => {
                self.0.body(binary, stub)?.tail_calls.first()?.target
            }
            target => target,
        };
        match target {
            Target::Address(address) => Some(Callee::Address(LinkAddress(address))),
            Target::Symbol(index) => {
                let [name, ..] =
                    name_forms(&String::from_utf8_lossy(&binary.imported_name(index)?));
                Some(Callee::Imported(name))
            }
            Target::Unknown => None,
        }
    }
}

fn piece_at(binary: &Binary, address: u64) -> Option<Vec<Instruction>> {
    let extent = Fde::around(binary, address)?.extent();
    Some(Instructions::read(binary, extent.clone()).decode(extent).collect())
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    let is_jump = matches!(
        instruction.flow_control(),
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
    );
    is_jump.then(|| instruction.near_branch_target())
}

fn may_be_switch(jump: &Instruction) -> bool {
    jump.flow_control() == FlowControl::IndirectBranch
        && (jump.op0_kind() == OpKind::Register || jump.memory_index() != Register::None)
}
