//! Works out the rule of code that has no CFI, by following it to its function's return.
//! musl, PLT stubs from lld and mold, assembly and JIT code are such code.

mod code;
mod entry;
mod exit;
mod idioms;
mod machine;
mod prologue;

use std::collections::VecDeque;

pub(crate) use code::Code;
pub(crate) use entry::{Reach, reach};
pub(crate) use exit::{Jump, check_exit};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register};
pub(crate) use idioms::{child_after_clone, has_retpoline, is_in_eh_return};
use machine::{Machine, Symbolic, general};
pub(crate) use prologue::{fixed_frame, frame_start};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::registers::Reg;
use crate::rule::Row;

/// How many instructions are looked at for one address.
const BUDGET: usize = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inference {
    /// Every path ends in a loop, a trap or a call that does not return.
    NeverReturns,
    Unknown,
    /// It ends in a computed jump. The row is right if that is a tail call.
    Jumps(Row),
    /// It has popped its return address into a register, as V8 does to move arguments.
    InRegister {
        reg: Reg,
        keeps_frame_pointer: bool,
    },
    /// It has a frame pointer, and keeps its CFA at this offset from that.
    Realigned {
        cfa_at: i64,
    },
    /// It returns on a stack other than the one it is on.
    SwitchesStack {
        has_frame: bool,
    },
    Returns(Row),
    /// It is the code in which a process or thread begins.
    Outermost,
}

#[derive(Clone)]
struct Path {
    address: u64,
    machine: Machine,
    /// The stack pointer at the latest call.
    call_sp: Option<Symbolic>,
    popped_frame_pointer: bool,
    in_retpoline: bool,
}

/// `after_call` says that `address` is a return address, and `ends_function` whether a function
/// is known to end just before an address.
pub(crate) fn infer(
    code: &mut Code,
    address: u64,
    after_call: bool,
    ends_function: impl Fn(u64) -> bool,
) -> Inference {
    let machine = Machine::new(code.word);
    let call_sp = after_call.then(|| machine.get(Reg::Sp));
    let first =
        Path { address, machine, call_sp, popped_frame_pointer: false, in_retpoline: false };
    let mut search = Search {
        paths: VecDeque::from([first]),
        seen: FxHashSet::with_capacity_and_hasher(BUDGET / 16, FxBuildHasher),
        info: InstructionInfoFactory::new(),
        best: Inference::NeverReturns,
    };
    while let Some(path) = search.paths.pop_front() {
        if !(path.ran_off_the_end() && ends_function(path.address))
            && let Some(row) = search.follow(code, path)
        {
            return Inference::Returns(row);
        }
    }
    search.best
}

struct Search {
    /// Paths that cross no call come first, since a call may never return.
    paths: VecDeque<Path>,
    /// A path that has lost track of the stack pointer must not keep others from its instructions.
    seen: FxHashSet<(u64, bool)>,
    info: InstructionInfoFactory,
    best: Inference,
}

impl Search {
    /// Follows one path to its end, and queues those that branch off.
    fn follow(&mut self, code: &mut Code, mut path: Path) -> Option<Row> {
        while self.seen.insert((path.address, path.knows_sp())) {
            let instruction =
                code.instruction_at(path.address).filter(|_| self.seen.len() < BUDGET);
            let Some(instruction) = instruction else { return self.settle_for(Inference::Unknown) };
            path.address = instruction.next_ip();
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                _ if is_trap(&instruction) => return None,
                FlowControl::Return
                    if path.in_retpoline && path.machine.replaced_return_address() =>
                {
                    path.machine.pop(None);
                    return self.on_jump(&path);
                }
                FlowControl::Return => return self.on_return(&path),
                FlowControl::IndirectBranch if is_through_table(&instruction) => {
                    if idioms::calls_lazy_binder(code, &instruction) {
                        // It drops the link map and the number of the relocation.
                        (0..2).for_each(|_| path.machine.pop(None));
                    }
                    return self.on_return(&path);
                }
                FlowControl::IndirectBranch => return self.on_jump(&path),
                FlowControl::UnconditionalBranch => {
                    // A tail call may move the stack pointer once more, and lose what was pushed.
                    if !path.knows_sp()
                        && let inference @ Inference::InRegister { .. } = path.without_row()
                    {
                        self.settle_for(inference);
                    }
                    path.address = target;
                }
                FlowControl::ConditionalBranch => {
                    self.paths.push_front(Path { address: target, ..path.clone() });
                }
                // i386 code learns its own address by calling the next instruction.
                FlowControl::Call if target == path.address => path.machine.push(Symbolic::Unknown),
                FlowControl::Call if code.is_retpoline(&instruction) => {
                    path.machine.push(Symbolic::Unknown);
                    (path.address, path.in_retpoline) = (target, true);
                }
                _ if instruction.mnemonic() == Mnemonic::Call => {
                    path.machine.call();
                    path.call_sp = Some(path.machine.get(Reg::Sp));
                    self.paths.push_back(path);
                    return None;
                }
                _ => {
                    // Whatever comes later, the return address is next to the frame record.
                    let leaves_frame = path.machine.leaves_frame(&instruction);
                    path.popped_frame_pointer |= path.machine.pops_frame_pointer(&instruction);
                    path.machine.run(&instruction, &mut self.info);
                    if !leaves_frame {
                        continue;
                    }
                    let realigned = idioms::realignment_register(code, path.address);
                    match realigned.and_then(general).map(|reg| path.machine.get(reg)) {
                        None => return self.on_return(&path),
                        Some(Symbolic::At(Reg::Bp, cfa_at)) => {
                            return self.settle_for(Inference::Realigned { cfa_at });
                        }
                        Some(_) => {}
                    }
                }
            }
        }
        None
    }

    fn on_jump(&mut self, path: &Path) -> Option<Row> {
        let row = path.machine.row().filter(|_| !path.ran_off_the_end());
        self.settle_for(row.map_or_else(|| path.without_row(), Inference::Jumps))
    }

    fn on_return(&mut self, path: &Path) -> Option<Row> {
        match (path.machine.row(), path.without_row()) {
            (None, Inference::Unknown) if !path.knows_sp() => {
                self.settle_for(Inference::SwitchesStack { has_frame: path.popped_frame_pointer })
            }
            _ if path.ran_off_the_end() => None,
            (row, otherwise) => row.or_else(|| self.settle_for(otherwise)),
        }
    }

    fn settle_for(&mut self, inference: Inference) -> Option<Row> {
        let rank = |inference| match inference {
            Inference::NeverReturns => 0,
            Inference::Unknown => 1,
            Inference::Jumps(_) => 2,
            Inference::InRegister { .. } => 4,
            _ => 3,
        };
        if rank(inference) > rank(self.best) {
            self.best = inference;
        }
        None
    }
}

impl Path {
    fn knows_sp(&self) -> bool {
        matches!(self.machine.get(Reg::Sp), Symbolic::Plus(..))
    }

    fn without_row(&self) -> Inference {
        let keeps_frame_pointer = self.machine.get(Reg::Bp) == Symbolic::Plus(Reg::Bp, 0);
        // A push that aligns the stack for a call is of any register.
        let reg = self.machine.return_register().filter(|_| self.call_sp.is_none());
        reg.map_or(Inference::Unknown, |reg| Inference::InRegister { reg, keeps_frame_pointer })
    }

    /// Whether the path went on past a call that never returns, and is now leaving the function
    /// that happens to come next. The stack is aligned at a call, so it cannot be level with a
    /// return.
    fn ran_off_the_end(&self) -> bool {
        self.call_sp == Some(self.machine.get(Reg::Sp))
    }
}

fn is_trap(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
        || instruction.flow_control() == FlowControl::Exception
}

/// Whether a jump goes through one fixed slot of the global offset table: a certain tail call.
fn is_through_table(jump: &Instruction) -> bool {
    jump.op0_kind() == iced_x86::OpKind::Memory
        && jump.memory_index() == Register::None
        && matches!(jump.memory_base(), Register::RIP | Register::EBX | Register::None)
}
