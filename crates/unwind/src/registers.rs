//! The general registers of one frame.

use crate::WordSize;
use crate::memory::Memory;
use crate::walk::End;

/// In the order of their x86-64 DWARF numbers. i386 uses the first eight and `Ip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Reg { Ax, Dx, Cx, Bx, Si, Di, Bp, Sp, R8, R9, R10, R11, R12, R13, R14, R15, Ip }

impl Reg {
    pub(crate) const COUNT: usize = 17;

    pub(crate) const ALL: [Reg; Self::COUNT] = {
        use Reg::*;
        [Ax, Dx, Cx, Bx, Si, Di, Bp, Sp, R8, R9, R10, R11, R12, R13, R14, R15, Ip]
    };

    /// Those that a function of either word size must preserve.
    pub(crate) const CALLEE_SAVED: [Reg; 8] = {
        use Reg::*;
        [Bp, Bx, R12, R13, R14, R15, Si, Di]
    };

    /// `None` for registers that play no part in unwinding, such as vectors.
    pub(crate) fn from_dwarf(number: gimli::Register, word: WordSize) -> Option<Reg> {
        use Reg::*;
        let numbering: &[Reg] = match word {
            WordSize::Bits64 => &Self::ALL,
            WordSize::Bits32 => &[Ax, Cx, Dx, Bx, Sp, Bp, Si, Di, Ip],
        };
        numbering.get(usize::from(number.0)).copied()
    }
}

/// Most saved registers are never needed, so only their place is noted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Content {
    Unknown,
    Value(u64),
    SavedAt(u64),
}

#[derive(Clone, Debug)]
pub struct Registers {
    pub word: WordSize,
    contents: [Content; Reg::COUNT],
}

impl Registers {
    /// All others are unknown until they are set.
    pub fn new(word: WordSize, ip: u64, sp: u64) -> Self {
        let mut registers = Self { word, contents: [Content::Unknown; Reg::COUNT] };
        registers.set(Reg::Ip, ip);
        registers.set(Reg::Sp, sp);
        registers
    }

    #[inline]
    pub fn set(&mut self, reg: Reg, value: u64) {
        self.put(reg, Content::Value(self.word.truncate(value)));
    }

    pub fn ip(&self) -> u64 {
        self.value(Reg::Ip).unwrap_or(0)
    }

    #[inline]
    pub fn sp(&self) -> u64 {
        self.value(Reg::Sp).unwrap_or(0)
    }

    #[inline]
    pub fn value(&self, reg: Reg) -> Option<u64> {
        if let Content::Value(value) = self.content(reg) { Some(value) } else { None }
    }

    #[inline]
    pub(crate) fn content(&self, reg: Reg) -> Content {
        self.contents[reg as usize]
    }

    #[inline]
    pub(crate) fn put(&mut self, reg: Reg, content: Content) {
        self.contents[reg as usize] = content;
    }

    #[inline]
    pub(crate) fn get(&self, reg: Reg, memory: &Memory) -> Result<u64, End> {
        match self.content(reg) {
            Content::Value(value) => Ok(value),
            Content::SavedAt(address) => memory.word(address),
            Content::Unknown => Err(End::BadRule),
        }
    }
}
