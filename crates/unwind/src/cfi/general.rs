//! Any rule that CFI can state. Signal frames, PLT stubs and realigned stacks need these.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Value};

use crate::memory::Memory;
use crate::registers::{Content, Reg, Registers};
use crate::rule::is_popped;
use crate::walk::End;

/// Real expressions take about ten steps, and damaged ones may loop.
const MAX_STEPS: u32 = 100;

/// Where a value of the caller is.
#[derive(Clone, Debug)]
pub(crate) enum RegisterLocation {
    Lost,
    RegisterPlus(Reg, i64),
    CfaPlus(i64),
    AtCfaPlus(i64),
    /// The result of a DWARF expression.
    Computed(Box<[u8]>),
    AtComputed(Box<[u8]>),
}

#[derive(Clone, Debug)]
pub(crate) struct General {
    pub cfa: RegisterLocation,
    pub locations: Vec<(Reg, RegisterLocation)>,
    /// The caller made no call: a signal interrupted it.
    pub signal: bool,
    /// The frame is about to go to one that catches, and is being given that one's registers.
    pub in_eh_return: bool,
}

impl General {
    /// For an x86-64 signal trampoline without CFI, where the stack pointer is at a `ucontext_t`.
    pub fn signal_context() -> General {
        use Reg::*;
        const FIRST_REGISTER: i64 = 40;
        let saved = [R8, R9, R10, R11, R12, R13, R14, R15, Di, Si, Bp, Bx, Dx, Ax, Cx, Sp, Ip];
        let locations = (FIRST_REGISTER..).step_by(8).map(RegisterLocation::AtCfaPlus);
        let locations = saved.into_iter().zip(locations).collect();
        General {
            cfa: RegisterLocation::RegisterPlus(Sp, 0),
            locations,
            signal: true,
            in_eh_return: false,
        }
    }

    /// Only a function that uses `__builtin_eh_return` saves the registers that carry an exception.
    pub fn has_eh_return(&self) -> bool {
        !self.signal && [Reg::Ax, Reg::Dx].iter().all(|&reg| self.place_of(reg).is_some())
    }

    /// The registers of the caller.
    pub fn apply(&self, registers: &Registers, memory: &Memory) -> Result<Registers, End> {
        let frame = Frame { registers, memory };
        let Content::Value(cfa) = frame.locate(&self.cfa, None)? else { return Err(End::BadRule) };
        let mut caller = registers.clone();
        caller.set(Reg::Sp, cfa);
        for (reg, location) in &self.locations {
            match frame.locate(location, Some(cfa)).unwrap_or(Content::Unknown) {
                Content::SavedAt(slot) if self.is_restored(*reg, slot, registers.sp(), cfa) => {}
                content => caller.put(*reg, content),
            }
        }
        for reg in [Reg::Sp, Reg::Ip] {
            caller.set(reg, caller.get(reg, memory)?);
        }
        Ok(caller)
    }

    /// Besides popped slots: gcc places the registers of a realigned frame relative to the frame
    /// pointer, and goes on doing so once that is the caller's again and points out of the frame.
    fn is_restored(&self, reg: Reg, slot: u64, sp: u64, cfa: u64) -> bool {
        let by_frame_pointer =
            matches!(self.place_of(Reg::Bp), Some(RegisterLocation::AtComputed(_)));
        let outside = is_popped(slot, sp) || (by_frame_pointer && !(sp..cfa).contains(&slot));
        outside && !self.signal && reg != Reg::Ip
    }

    fn place_of(&self, reg: Reg) -> Option<&RegisterLocation> {
        self.locations.iter().find(|(saved, _)| *saved == reg).map(|(_, location)| location)
    }
}

struct Frame<'a> {
    registers: &'a Registers,
    memory: &'a Memory<'a>,
}

impl Frame<'_> {
    fn locate(&self, location: &RegisterLocation, cfa: Option<u64>) -> Result<Content, End> {
        let plus = |base: u64, offset| self.memory.word.truncate(base.wrapping_add_signed(offset));
        let cfa_plus = |offset| cfa.map(|cfa| plus(cfa, offset)).ok_or(End::BadRule);
        Ok(match location {
            RegisterLocation::Lost => Content::Unknown,
            &RegisterLocation::RegisterPlus(reg, offset) => {
                Content::Value(plus(self.registers.get(reg, self.memory)?, offset))
            }
            &RegisterLocation::CfaPlus(offset) => Content::Value(cfa_plus(offset)?),
            &RegisterLocation::AtCfaPlus(offset) => Content::SavedAt(cfa_plus(offset)?),
            RegisterLocation::Computed(bytecode) => Content::Value(self.evaluate(bytecode, cfa)?),
            RegisterLocation::AtComputed(bytecode) => {
                Content::SavedAt(self.evaluate(bytecode, cfa)?)
            }
        })
    }

    fn evaluate(&self, bytecode: &[u8], cfa: Option<u64>) -> Result<u64, End> {
        let word = self.memory.word;
        let encoding = Encoding { address_size: word as u8, format: Format::Dwarf32, version: 4 };
        let expression = Expression(EndianSlice::new(bytecode, LittleEndian));
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| End::BadRule)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } if size == word as u8 => {
                    evaluation.resume_with_memory(Value::Generic(self.memory.word(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let reg = Reg::from_dwarf(register, word).ok_or(End::BadRule)?;
                    let value = self.registers.get(reg, self.memory)?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return Err(End::BadRule),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
            _ => Err(End::BadRule),
        }
    }
}
