//! Runs instructions to learn what becomes of the stack pointer and of the saved registers:
//! on symbols, for a rule that holds in every sample, or on the numbers of one.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::WordSize;
use crate::registers::Reg;
use crate::rule::Row;

/// A value, in terms of the registers and memory at the first instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbolic {
    Plus(Reg, i64),
    /// What was in memory at that sum.
    At(Reg, i64),
    /// An offset from where the stack pointer was when it last moved by an unknown amount.
    Moved(i64),
    Number(u64),
    /// What was in memory at that address.
    AtNumber(u64),
    Unknown,
}

impl Symbolic {
    fn plus(self, more: i64) -> Symbolic {
        match self {
            Symbolic::Plus(reg, offset) => Symbolic::Plus(reg, offset.wrapping_add(more)),
            Symbolic::Moved(offset) => Symbolic::Moved(offset.wrapping_add(more)),
            Symbolic::Number(number) => Symbolic::Number(number.wrapping_add_signed(more)),
            _ => Symbolic::Unknown,
        }
    }

    fn plus_multiple(self, of: Symbolic, factor: i64) -> Symbolic {
        match of {
            Symbolic::Number(number) => self.plus((number as i64).wrapping_mul(factor)),
            _ => Symbolic::Unknown,
        }
    }
}

#[derive(Clone)]
pub(super) struct Machine {
    word: WordSize,
    registers: [Symbolic; Reg::COUNT],
    /// Registers that were saved on the way, by address.
    stores: Vec<(Symbolic, Symbolic)>,
}

impl Machine {
    pub fn new(word: WordSize) -> Self {
        Self { word, registers: Reg::ALL.map(|reg| Symbolic::Plus(reg, 0)), stores: Vec::new() }
    }

    pub fn get(&self, reg: Reg) -> Symbolic {
        self.registers[reg as usize]
    }

    pub fn set(&mut self, reg: Reg, value: Symbolic) {
        self.registers[reg as usize] = self.truncate(value);
    }

    fn truncate(&self, value: Symbolic) -> Symbolic {
        match value {
            Symbolic::Number(number) => Symbolic::Number(self.word.truncate(number)),
            other => other,
        }
    }

    /// The rule of the first instruction, if the function returned now.
    pub fn row(&self) -> Option<Row> {
        let Symbolic::At(base, slot) = self.load(self.get(Reg::Sp)) else { return None };
        let cfa = slot.checked_add(self.word as i64)?;
        // The return address was on the stack before this began.
        if base == Reg::Sp && slot < 0 {
            return None;
        }
        // V8 reloads the frame pointer and adds to the stack pointer. The sum holds only once a
        // callee has dropped its arguments, and the frame pointer throughout.
        let by_record = base == Reg::Sp && self.get(Reg::Bp) == Symbolic::At(Reg::Bp, 0);
        let (base, cfa) = if by_record { (Reg::Bp, 2 * self.word as i64) } else { (base, cfa) };
        let mut row = Row::new(base, cfa.try_into().ok()?);
        for reg in Reg::CALLEE_SAVED {
            let kept = match self.get(reg) {
                Symbolic::At(from, at) if from == base => {
                    row.save(reg, at.wrapping_sub(cfa), self.word).is_some()
                }
                value => value == Symbolic::Plus(reg, 0),
            };
            if !kept {
                row.lose(reg);
            }
        }
        Some(row)
    }

    /// The rule of the current instruction, if the first was that of the function.
    pub fn row_since_entry(&self) -> Option<Row> {
        let word = self.word as i64;
        let mut row = [Reg::Sp, Reg::Bp].into_iter().find_map(|base| match self.get(base) {
            Symbolic::Plus(Reg::Sp, offset) => {
                Some(Row::new(base, word.checked_sub(offset)?.try_into().ok()?))
            }
            _ => None,
        })?;
        for reg in Reg::CALLEE_SAVED.into_iter().filter(|&it| self.get(it) != Symbolic::Plus(it, 0))
        {
            let saved = self.stores.iter().find_map(|&store| match store {
                (Symbolic::Plus(Reg::Sp, at), value) if value == Symbolic::Plus(reg, 0) => {
                    row.save(reg, at.wrapping_sub(word), self.word)
                }
                _ => None,
            });
            saved.unwrap_or_else(|| row.lose(reg));
        }
        Some(row)
    }

    /// The register that held the return address at the first instruction, if it was pushed since.
    pub fn return_register(&self) -> Option<Reg> {
        match self.load(self.get(Reg::Sp)) {
            Symbolic::Plus(reg, 0)
                if self.replaced_return_address() && ![Reg::Sp, Reg::Bp].contains(&reg) =>
            {
                Some(reg)
            }
            _ => None,
        }
    }

    /// Whether the word on top of the stack was written on the way, so that `ret` is a jump.
    pub fn replaced_return_address(&self) -> bool {
        self.stores.iter().any(|&(address, _)| address == self.get(Reg::Sp))
    }

    /// Whether `instruction` takes down a frame that the frame pointer points to.
    pub fn leaves_frame(&self, instruction: &Instruction) -> bool {
        let frame = self.get(Reg::Bp);
        let at_frame_record = frame != Symbolic::Unknown && frame == self.get(Reg::Sp);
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
        scratch.iter().for_each(|&reg| self.set(reg, Symbolic::Unknown));
    }

    pub fn run(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = self.register(instruction, 0);
        match (instruction.mnemonic(), target) {
            (Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq, ..) => {
                self.push(self.operand(instruction, 0));
            }
            (Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq, ..) => self.pop(target),
            (Mnemonic::Leave, ..) => {
                self.set(Reg::Sp, self.get(Reg::Bp));
                self.pop(Some(Reg::Bp));
            }
            // Only a call that never returns is run, such as that of a retpoline.
            (Mnemonic::Call, _) => self.push(Symbolic::Unknown),
            (Mnemonic::Ret, _) => {
                self.pop(Some(Reg::Ip));
                let arguments = instruction.try_immediate(0).unwrap_or(0);
                self.set(Reg::Sp, self.get(Reg::Sp).plus(arguments as i64));
            }
            (Mnemonic::Jmp, _) => self.set(Reg::Ip, self.operand(instruction, 0)),
            (Mnemonic::Mov, Some(reg)) => self.set(reg, self.operand(instruction, 1)),
            (Mnemonic::Mov, None) if instruction.op0_kind() == OpKind::Memory => {
                self.store(self.address(instruction), self.operand(instruction, 1));
            }
            (Mnemonic::Lea, Some(reg)) => self.set(reg, self.address(instruction)),
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), Some(reg)) => {
                let sign = if mnemonic == Mnemonic::Add { 1 } else { -1 };
                self.set(reg, self.get(reg).plus_multiple(self.operand(instruction, 1), sign));
            }
            _ => {
                for used in info.info(instruction).used_registers() {
                    let only_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
                    if let Some(reg) = general(used.register()).filter(|_| !only_read) {
                        self.set(reg, Symbolic::Unknown);
                    }
                }
            }
        }
    }

    pub fn push(&mut self, value: Symbolic) {
        if self.get(Reg::Sp) == Symbolic::Unknown {
            let is_stale = |symbol: &Symbolic| matches!(symbol, Symbolic::Moved(_));
            self.stores.retain(|(address, value)| !is_stale(address) && !is_stale(value));
            self.registers
                .iter_mut()
                .filter(|it| is_stale(it))
                .for_each(|it| *it = Symbolic::Unknown);
            self.set(Reg::Sp, Symbolic::Moved(0));
        }
        self.set(Reg::Sp, self.get(Reg::Sp).plus(-(self.word as i64)));
        self.store(self.get(Reg::Sp), value);
    }

    pub fn pop(&mut self, target: Option<Reg>) {
        let top = self.get(Reg::Sp);
        self.set(Reg::Sp, top.plus(self.word as i64));
        if let Some(reg) = target {
            self.set(reg, self.load(top));
        }
    }

    fn store(&mut self, address: Symbolic, value: Symbolic) {
        if matches!(address, Symbolic::Plus(..) | Symbolic::Moved(_) | Symbolic::Number(_)) {
            self.stores.retain(|&(earlier, _)| earlier != address);
            self.stores.push((address, value));
        }
    }

    fn load(&self, address: Symbolic) -> Symbolic {
        match (self.stores.iter().find(|&&(stored, _)| stored == address), address) {
            (Some(&(_, value)), _) => value,
            (None, Symbolic::Plus(reg, offset)) => Symbolic::At(reg, offset),
            (None, Symbolic::Number(address)) => Symbolic::AtNumber(address),
            _ => Symbolic::Unknown,
        }
    }

    /// The operand, if it is the whole of a general register.
    fn register(&self, instruction: &Instruction, index: u32) -> Option<Reg> {
        let is_register =
            index < instruction.op_count() && instruction.op_kind(index) == OpKind::Register;
        let register = is_register.then(|| instruction.op_register(index))?;
        general(register).filter(|_| register.size() == self.word as usize)
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Symbolic {
        match self.register(instruction, index) {
            Some(reg) => self.get(reg),
            None if instruction.op_kind(index) == OpKind::Memory => {
                self.load(self.address(instruction))
            }
            None => match (instruction.try_immediate(index), self.word) {
                (Ok(value), WordSize::Bits32) => Symbolic::Number(i64::from(value as i32) as u64),
                (Ok(value), WordSize::Bits64) => Symbolic::Number(value),
                (Err(_), _) => Symbolic::Unknown,
            },
        }
    }

    fn address(&self, instruction: &Instruction) -> Symbolic {
        let value = |register| general(register).map_or(Symbolic::Unknown, |reg| self.get(reg));
        let index = match instruction.memory_index() {
            Register::None => Symbolic::Number(0),
            index => value(index),
        };
        let base = value(instruction.memory_base());
        let sum = base.plus_multiple(index, instruction.memory_index_scale().into());
        self.truncate(sum.plus((instruction.memory_displacement32() as i32).into()))
    }
}

pub(super) fn general(register: Register) -> Option<Reg> {
    use Reg::*;
    let by_encoding = [Ax, Cx, Dx, Bx, Sp, Bp, Si, Di, R8, R9, R10, R11, R12, R13, R14, R15];
    register.is_gpr().then(|| by_encoding[register.full_register().number()])
}
