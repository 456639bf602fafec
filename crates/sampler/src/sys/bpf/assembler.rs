//! Just enough of a BPF assembler for a few programs, so that building rprof needs no BPF compiler.
//! The encoding is that of RFC 9669.

use std::os::fd::{AsRawFd, BorrowedFd};

#[derive(Clone, Copy)]
#[rustfmt::skip]
pub enum Reg { R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, Frame }

#[derive(Clone, Copy)]
pub enum Operand {
    Reg(Reg),
    Number(i32),
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Operand::Reg(reg)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Operand::Number(number)
    }
}

/// Unsigned comparisons.
#[derive(Clone, Copy)]
pub enum Condition {
    AtLeast = 0x30,
    Unequal = 0x50,
    Below = 0xa0,
}

/// The kernel's helpers, without the `bpf_` of their names.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    KtimeGetNs = 5,
    GetSmpProcessorId = 8,
    GetCurrentPidTgid = 14,
    PerfEventOutput = 25,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    RingbufReserve = 131,
    RingbufSubmit = 132,
    RingbufDiscard = 133,
    RingbufQuery = 134,
    GetCurrentTaskBtf = 158,
    Snprintf = 165,
    TaskPtRegs = 175,
    Loop = 181,
}

const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const WIDE_LOAD: u8 = 0x18;

#[derive(Default)]
pub struct Assembler {
    pub code: Vec<u64>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, target: Reg, source: u8, offset: i16, number: i32) {
        let registers = u64::from(target as u8 | source << 4);
        let (offset, number) = (u64::from(offset as u16), u64::from(number as u32));
        self.code.push(u64::from(opcode) | registers << 8 | offset << 16 | number << 32);
    }

    fn emit_with(&mut self, opcode: u8, target: Reg, operand: Operand) {
        match operand {
            Operand::Reg(source) => self.emit(opcode | 0x08, target, source as u8, 0, 0),
            Operand::Number(number) => self.emit(opcode, target, 0, 0, number),
        }
    }

    pub fn set(&mut self, target: Reg, value: impl Into<Operand>) {
        self.emit_with(ARITHMETIC | 0xb0, target, value.into());
    }

    pub fn add(&mut self, target: Reg, value: impl Into<Operand>) {
        self.emit_with(ARITHMETIC, target, value.into());
    }

    pub fn subtract(&mut self, target: Reg, value: impl Into<Operand>) {
        self.emit_with(ARITHMETIC | 0x10, target, value.into());
    }

    pub fn multiply(&mut self, target: Reg, factor: i32) {
        self.emit_with(ARITHMETIC | 0x20, target, factor.into());
    }

    pub fn divide(&mut self, target: Reg, divisor: impl Into<Operand>) {
        self.emit_with(ARITHMETIC | 0x30, target, divisor.into());
    }

    /// Keeps the smaller of the two.
    pub fn min(&mut self, target: Reg, most: impl Into<Operand>) {
        let most = most.into();
        self.skip_if(target, Condition::Below, most, |asm| asm.set(target, most));
    }

    pub fn and(&mut self, target: Reg, mask: i32) {
        self.emit_with(ARITHMETIC | 0x50, target, mask.into());
    }

    pub fn point(&mut self, target: Reg, base: Reg, offset: i16) {
        self.set(target, base);
        self.add(target, i32::from(offset));
    }

    pub fn load(&mut self, target: Reg, base: Reg, offset: i16) {
        self.emit(0x79, target, base as u8, offset, 0);
    }

    /// Adds to the word that `base` points to, as one step for all CPUs.
    pub fn add_atomically(&mut self, base: Reg, source: Reg) {
        self.emit(0xdb, base, source as u8, 0, 0);
    }

    pub fn store(&mut self, base: Reg, offset: i16, value: impl Into<Operand>) {
        match value.into() {
            Operand::Reg(source) => self.emit(0x7b, base, source as u8, offset, 0),
            Operand::Number(number) => self.emit(0x7a, base, 0, offset, number),
        }
    }

    pub fn set_to_map(&mut self, target: Reg, map: BorrowedFd) {
        self.emit(WIDE_LOAD, target, 1, 0, map.as_raw_fd());
        self.code.push(0);
    }

    /// To the start of the only value of an array.
    pub fn set_to_value(&mut self, target: Reg, array: BorrowedFd) {
        self.emit(WIDE_LOAD, target, 2, 0, array.as_raw_fd());
        self.code.push(0);
    }

    /// `start` is the index of the function's first instruction.
    pub fn set_to_function(&mut self, target: Reg, start: usize) {
        self.emit(WIDE_LOAD, target, 4, 0, start as i32 - self.code.len() as i32 - 1);
        self.code.push(0);
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(JUMP | 0x80, Reg::R0, 0, 0, helper as i32);
    }

    pub fn exit(&mut self, result: i32) {
        self.set(Reg::R0, result);
        self.emit(JUMP | 0x90, Reg::R0, 0, 0, 0);
    }

    /// Jumps over `body` if the comparison holds.
    pub fn skip_if(
        &mut self,
        left: Reg,
        condition: Condition,
        right: impl Into<Operand>,
        body: impl FnOnce(&mut Self),
    ) {
        let jump = self.jump_if(left, condition, right);
        body(self);
        self.land(jump);
    }

    /// Returns the jump, for [`Assembler::land`].
    pub fn jump_if(&mut self, left: Reg, condition: Condition, right: impl Into<Operand>) -> usize {
        self.emit_with(JUMP | condition as u8, left, right.into());
        self.code.len() - 1
    }

    /// Has a jump go to the next instruction.
    pub fn land(&mut self, jump: usize) {
        self.code[jump] |= ((self.code.len() - jump - 1) as u64) << 16;
    }
}
