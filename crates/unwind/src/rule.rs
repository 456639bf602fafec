//! How to get from a frame to its caller.

use std::sync::Arc;

use crate::WordSize;
use crate::cfi::General;
use crate::infer::Jump;
use crate::memory::Memory;
use crate::registers::{Content, Reg, Registers};
use crate::walk::End;

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    /// The frame has no caller.
    Outermost,
    Row(Row),
    General(Arc<General>),
    /// Go's CFI gives the size of the frame. It says nothing of saved registers, nor of the
    /// functions that switch stacks.
    Go {
        frame_size: i32,
    },
    /// The frame is about to go on somewhere else than at its return address.
    Jump(Arc<Jump>),
    /// Just after `clone`. The new thread, in which rax is 0, has no caller. The rule is its parent's.
    AfterClone(Arc<Rule>),
    /// The address was taken for a return address, but follows no call.
    NoCall {
        /// It is code that ends a fiber, such as `makecontext` plants as the first return address.
        is_root: bool,
    },
    /// There is no CFI.
    Missing,
}

const _: () = assert!(size_of::<Rule>() == 16, "one is cached for each address");

/// The rule of nearly every frame. The caller's stack pointer, or canonical frame address (CFA),
/// is a register plus an offset; the return address and the saved registers lie below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub base: Reg,
    pub offset: i32,
    /// For each of [`Reg::CALLEE_SAVED`], how many words below the CFA it is saved.
    depths: [u8; 8],
}

impl Row {
    const UNTOUCHED: u8 = 0;
    const LOST: u8 = u8::MAX;

    pub fn new(base: Reg, offset: i32) -> Row {
        Row { base, offset, depths: [Self::UNTOUCHED; 8] }
    }

    /// That of a function's first instruction.
    pub fn entry(word: WordSize) -> Row {
        Row::new(Reg::Sp, word as i32)
    }

    /// A frame of `size` bytes above `base`, with the caller's frame pointer next to the return
    /// address.
    pub fn with_frame_record(base: Reg, size: i32) -> Row {
        Row { depths: [2, 0, 0, 0, 0, 0, 0, 0], ..Row::new(base, size) }
    }

    pub fn frame_pointer(word: WordSize) -> Row {
        Row::with_frame_record(Reg::Bp, 2 * word as i32)
    }

    /// Notes that `reg` is saved at `offset` from the CFA. `None` if a row cannot say that.
    pub fn save(&mut self, reg: Reg, offset: i64, word: WordSize) -> Option<()> {
        let depth = u8::try_from(offset.checked_neg()? / word as i64).ok()?;
        let fits = offset % word as i64 == 0 && ![Self::UNTOUCHED, Self::LOST].contains(&depth);
        *self.depth_of(reg).filter(|_| fits)? = depth;
        Some(())
    }

    pub fn lose(&mut self, reg: Reg) {
        if let Some(depth) = self.depth_of(reg) {
            *depth = Self::LOST;
        }
    }

    pub fn loses(&self, reg: Reg) -> bool {
        Reg::CALLEE_SAVED.into_iter().zip(self.depths).any(|it| it == (reg, Self::LOST))
    }

    fn depth_of(&mut self, reg: Reg) -> Option<&mut u8> {
        Some(&mut self.depths[Reg::CALLEE_SAVED.iter().position(|&saved| saved == reg)?])
    }

    #[inline]
    pub fn cfa(&self, registers: &Registers, memory: &Memory) -> Result<u64, End> {
        let base = registers.get(self.base, memory)?;
        Ok(registers.word.truncate(base.wrapping_add_signed(self.offset.into())))
    }

    /// Turns the registers of this frame into those of its caller.
    #[inline]
    pub fn restore(&self, registers: &mut Registers, cfa: u64, return_address: u64) {
        let sp = registers.sp();
        for (reg, depth) in Reg::CALLEE_SAVED.into_iter().zip(self.depths) {
            let slot = cfa.wrapping_sub(u64::from(depth) * registers.word.bytes());
            match depth {
                Self::UNTOUCHED => {}
                Self::LOST => registers.put(reg, Content::Unknown),
                _ if is_popped(slot, sp) => {}
                _ => registers.put(reg, Content::SavedAt(slot)),
            }
        }
        registers.set(Reg::Sp, cfa);
        registers.set(Reg::Ip, return_address);
    }
}

/// In an epilogue, CFI goes on naming slots that were already popped. The kernel's copy begins
/// at the stack pointer and lacks them, but their registers hold the values again.
pub(crate) fn is_popped(slot: u64, sp: u64) -> bool {
    const RED_ZONE: u64 = 128;
    (1..=RED_ZONE).contains(&sp.wrapping_sub(slot))
}
