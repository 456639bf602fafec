//! Checks the rule of an interrupted instruction against the way out of its function, if no
//! branch or call comes first. That is where CFI is wrong: in epilogues, retpolines, switches
//! between fibers and the end of a throw.

use std::sync::Arc;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::code::{Code, moves};
use super::idioms::is_eh_return;
use super::is_through_table;
use super::machine::{Machine, Symbolic};
use crate::memory::Memory;
use crate::registers::{Content, Reg, Registers};
use crate::rule::{Row, Rule};

/// The most instructions that are followed.
const LONGEST: usize = 64;

/// Instructions that end in a jump whose target only the values of a sample tell.
#[derive(Debug)]
pub(crate) struct Jump {
    instructions: Box<[Instruction]>,
    /// Whether it ends in a `ret` that is not that of a retpoline.
    pub returns: bool,
    /// The rule for when the sample lacks those values, unless it is known to be wrong.
    pub otherwise: Option<Rule>,
}

impl Jump {
    /// The registers at the target.
    pub fn run(&self, registers: &Registers, memory: &Memory) -> Option<Registers> {
        let (mut machine, mut info) = (Machine::new(registers.word), InstructionInfoFactory::new());
        let number = |value: Option<u64>| value.map_or(Symbolic::Unknown, Symbolic::Number);
        for reg in Reg::ALL {
            machine.set(reg, number(registers.get(reg, memory).ok()));
        }
        for instruction in &self.instructions {
            machine.run(instruction, &mut info);
            for reg in Reg::ALL {
                if let Symbolic::AtNumber(address) = machine.get(reg) {
                    machine.set(reg, number(memory.word(address).ok()));
                }
            }
        }
        let mut after = registers.clone();
        for reg in Reg::ALL {
            match machine.get(reg) {
                Symbolic::Number(value) => after.set(reg, value),
                _ if matches!(reg, Reg::Ip | Reg::Sp) => return None,
                _ => after.put(reg, Content::Unknown),
            }
        }
        // What was pushed on the way is not in the sample.
        (!machine.replaced_return_address() || after.sp() > registers.sp()).then_some(after)
    }
}

/// `stated` is what the tables say of `address`.
pub(crate) fn check_exit(code: &mut Code, address: u64, stated: Rule) -> Rule {
    let Some(instructions) = way_out(code, address) else { return stated };
    let (exit, before) = instructions.split_last().expect("the exit is among them");
    let (mut machine, mut info) = (Machine::new(code.word), InstructionInfoFactory::new());
    before.iter().for_each(|instruction| machine.run(instruction, &mut info));

    let is_call = |it: &Instruction| it.mnemonic() == Mnemonic::Call;
    let is_ret = exit.mnemonic() == Mnemonic::Ret;
    let is_replaced = is_ret && machine.replaced_return_address();
    let is_retpoline = is_replaced && before.iter().any(is_call);
    let is_prepared = is_ret && is_prepared_jump(code, exit);
    if is_retpoline {
        machine.pop(None);
    }
    let row = machine.row().filter(|row| matches!(row.base, Reg::Sp | Reg::Bp));
    let contradicts =
        |stated: &Row| row.is_none_or(|it| it.base == stated.base && it.offset != stated.offset);
    let otherwise = match (&stated, row) {
        // An ordinary return.
        (_, Some(row)) if is_ret && !is_replaced && !is_prepared => match stated {
            Rule::Missing => return Rule::Row(row),
            Rule::Row(it) if it.base != row.base => return Rule::Row(row),
            Rule::Row(it) if it.offset != row.offset => Some(Rule::Row(row)),
            _ => return stated,
        },
        // A `switch` or a tail call. A thunk cannot know which of them it serves.
        (Rule::Row(stated_row), _)
            if (!is_ret || is_retpoline && !is_call(&instructions[0]))
                && (machine.get(Reg::Sp) == Symbolic::Plus(Reg::Sp, 0)
                    || !contradicts(stated_row)) =>
        {
            return stated;
        }
        // Whoever wrote such CFI, as for `longjmp`, knew of the jump.
        (Rule::General(_), _) => Some(stated),
        // glibc's `swapcontext` pushes the return address only after it has switched stacks.
        _ if is_replaced
            && !is_retpoline
            && matches!(machine.get(Reg::Sp), Symbolic::Plus(Reg::Sp, _)) =>
        {
            None
        }
        _ => Some(stated),
    };
    let returns = is_ret && !is_retpoline && !is_prepared;
    Rule::Jump(Arc::new(Jump { instructions: instructions.into(), returns, otherwise }))
}

/// The instructions from `address` to a return or a computed jump, if nothing can come between.
fn way_out(code: &mut Code, mut address: u64) -> Option<Vec<Instruction>> {
    let mut instructions = Vec::with_capacity(LONGEST / 4);
    for _ in 0..LONGEST {
        let instruction = code.instruction_at(address)?;
        address = instruction.next_ip();
        match instruction.flow_control() {
            FlowControl::Next if moves(&instruction, 0, Register::RSP) => {
                // Code that trades its stack for another leaves on the one what it takes from the
                // other. Without the trade it returns to its present caller.
                let saves = |it: &Instruction| moves(it, 1, Register::RSP);
                if !moves(&instruction, 1, Register::RBP)
                    && code.instruction_before(instruction.ip(), saves).is_some()
                {
                    continue;
                }
                // The stack that it is still on is the one in the sample.
                if instruction.op1_kind() == OpKind::Memory {
                    return None;
                }
            }
            FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => {}
            FlowControl::UnconditionalBranch => address = instruction.near_branch_target(),
            FlowControl::Call if code.is_retpoline(&instruction) => {
                address = instruction.near_branch_target();
            }
            FlowControl::IndirectBranch if is_through_table(&instruction) => return None,
            FlowControl::IndirectBranch | FlowControl::Return => {
                instructions.push(instruction);
                return Some(instructions);
            }
            _ => return None,
        }
        instructions.push(instruction);
    }
    None
}

/// Whether the instruction before `ret` puts another address than a caller's on top of the stack.
fn is_prepared_jump(code: &mut Code, ret: &Instruction) -> bool {
    let prepares = |it: &Instruction| {
        let stores = it.mnemonic() == Mnemonic::Mov && it.op0_kind() == OpKind::Memory;
        let on_top =
            it.memory_base().full_register() == Register::RSP && it.memory_displacement64() == 0;
        stores && on_top || is_eh_return(it)
    };
    code.instruction_before(ret.ip(), prepares).is_some()
}
