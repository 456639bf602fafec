//! Runs instructions on symbols in place of numbers, to learn what becomes of the stack pointer
//! and of the saved registers.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::WordSize;
use crate::registers::Reg;
use crate::rule::Row;

/// A value, in terms of the registers and memory at the first instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    Plus(Reg, i64),
    /// What was in memory at that sum.
    At(Reg, i64),
    Unknown,
}

impl Symbol {
    fn plus(self, more: i64) -> Symbol {
        match self {
            Symbol::Plus(reg, offset) => Symbol::Plus(reg, offset.wrapping_add(more)),
            _ => Symbol::Unknown,
        }
    }
}

#[derive(Clone)]
pub(super) struct Machine {
    word: WordSize,
    registers: [Symbol; Reg::COUNT],
    /// Registers that were saved on the way, by address.
    stores: Vec<(Symbol, Symbol)>,
}

impl Machine {
    pub fn new(word: WordSize) -> Self {
        Self { word, registers: Reg::ALL.map(|reg| Symbol::Plus(reg, 0)), stores: Vec::new() }
    }

    pub fn get(&self, reg: Reg) -> Symbol {
        self.registers[reg as usize]
    }

    fn set(&mut self, reg: Reg, value: Symbol) {
        self.registers[reg as usize] = value;
    }

    /// The rule of the first instruction, if the function returned now.
    pub fn row(&self) -> Option<Row> {
        let Symbol::At(base, slot) = self.load(self.get(Reg::Sp)) else { return None };
        let cfa = slot.checked_add(self.word as i64)?;
        // The return address was on the stack before this began.
        if base == Reg::Sp && slot < 0 {
            return None;
        }
        let mut row = Row::new(base, cfa.try_into().ok()?);
        for reg in Reg::CALLEE_SAVED {
            let kept = match self.get(reg) {
                Symbol::At(from, at) if from == base => {
                    row.save(reg, at.wrapping_sub(cfa), self.word).is_some()
                }
                value => value == Symbol::Plus(reg, 0),
            };
            if !kept {
                row.lose(reg);
            }
        }
        Some(row)
    }

    /// Whether `instruction` takes down a frame that the frame pointer points to.
    pub fn leaves_frame(&self, instruction: &Instruction) -> bool {
        let frame = self.get(Reg::Bp);
        let at_frame_record = frame != Symbol::Unknown && frame == self.get(Reg::Sp);
        instruction.mnemonic() == Mnemonic::Leave
            || (self.pops_frame_pointer(instruction) && at_frame_record)
    }

    pub fn pops_frame_pointer(&self, instruction: &Instruction) -> bool {
        instruction.mnemonic() == Mnemonic::Pop && self.register(instruction, 0) == Some(Reg::Bp)
    }

    pub fn call(&mut self) {
        use Reg::*;
        let scratch: &[Reg] = match self.word {
            WordSize::Bits64 => &[Ax, Cx, Dx, Si, Di, R8, R9, R10, R11],
            WordSize::Bits32 => &[Ax, Cx, Dx],
        };
        scratch.iter().for_each(|&reg| self.set(reg, Symbol::Unknown));
    }

    pub fn run(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = self.register(instruction, 0);
        let immediate = instruction.try_immediate(1).ok().map(|value| match self.word {
            WordSize::Bits32 => i64::from(value as i32),
            WordSize::Bits64 => value as i64,
        });
        match (instruction.mnemonic(), target, immediate) {
            (Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq, ..) => {
                self.push(self.operand(instruction, 0));
            }
            (Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq, ..) => self.pop(target),
            (Mnemonic::Leave, ..) => {
                self.set(Reg::Sp, self.get(Reg::Bp));
                self.pop(Some(Reg::Bp));
            }
            (Mnemonic::Mov, Some(reg), _) => self.set(reg, self.operand(instruction, 1)),
            (Mnemonic::Mov, None, _) if instruction.op0_kind() == OpKind::Memory => {
                self.store(self.address(instruction), self.operand(instruction, 1));
            }
            (Mnemonic::Lea, Some(reg), _) => self.set(reg, self.address(instruction)),
            (Mnemonic::Add, Some(reg), Some(more)) => self.set(reg, self.get(reg).plus(more)),
            (Mnemonic::Sub, Some(reg), Some(less)) => {
                self.set(reg, self.get(reg).plus(less.wrapping_neg()));
            }
            _ => {
                for used in info.info(instruction).used_registers() {
                    let only_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
                    if let Some(reg) = general(used.register()).filter(|_| !only_read) {
                        self.set(reg, Symbol::Unknown);
                    }
                }
            }
        }
    }

    pub fn push(&mut self, value: Symbol) {
        self.set(Reg::Sp, self.get(Reg::Sp).plus(-(self.word as i64)));
        self.store(self.get(Reg::Sp), value);
    }

    fn pop(&mut self, target: Option<Reg>) {
        let top = self.get(Reg::Sp);
        self.set(Reg::Sp, top.plus(self.word as i64));
        target.into_iter().for_each(|reg| self.set(reg, self.load(top)));
    }

    fn store(&mut self, address: Symbol, value: Symbol) {
        if matches!(address, Symbol::Plus(..)) {
            self.stores.retain(|&(earlier, _)| earlier != address);
            self.stores.push((address, value));
        }
    }

    fn load(&self, address: Symbol) -> Symbol {
        match (self.stores.iter().find(|&&(stored, _)| stored == address), address) {
            (Some(&(_, value)), _) => value,
            (None, Symbol::Plus(reg, offset)) => Symbol::At(reg, offset),
            _ => Symbol::Unknown,
        }
    }

    /// The operand, if it is the whole of a general register.
    fn register(&self, instruction: &Instruction, index: u32) -> Option<Reg> {
        let is_register =
            index < instruction.op_count() && instruction.op_kind(index) == OpKind::Register;
        let register = is_register.then(|| instruction.op_register(index))?;
        general(register).filter(|_| register.size() == self.word as usize)
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Symbol {
        match self.register(instruction, index) {
            Some(reg) => self.get(reg),
            None if instruction.op_kind(index) == OpKind::Memory => {
                self.load(self.address(instruction))
            }
            None => Symbol::Unknown,
        }
    }

    fn address(&self, instruction: &Instruction) -> Symbol {
        match general(instruction.memory_base()) {
            Some(base) if instruction.memory_index() == Register::None => {
                self.get(base).plus((instruction.memory_displacement32() as i32).into())
            }
            _ => Symbol::Unknown,
        }
    }
}

fn general(register: Register) -> Option<Reg> {
    use Reg::*;
    let by_encoding = [Ax, Cx, Dx, Bx, Sp, Bp, Si, Di, R8, R9, R10, R11, R12, R13, R14, R15];
    register.is_gpr().then(|| by_encoding[register.full_register().number()])
}
