//! Leaves a frame of Go code, whose CFI is silent on roots and on switches of stack.

use super::{AddressSpace, End, Step, Walk};
use crate::infer::Inference;
use crate::module::Preceding;
use crate::registers::Reg;
use crate::rule::{Row, Rule};

const WORD: u64 = 8;

/// The largest frame of a function that calls into C or onto the system stack, in words.
const MAX_CALLER_FRAME: u64 = 512;

impl<S: AddressSpace> Walk<'_, S> {
    pub(super) fn leave_go_frame(&mut self, size: i32) -> Step {
        let frame_pointer = self.registers.get(Reg::Bp, &self.memory)?;
        let cfa = self.frame.sp.wrapping_add_signed(size.into());
        if frame_pointer.wrapping_add(2 * WORD) == cfa {
            return self.by_row(&Row::with_frame_record(Reg::Sp, size));
        }
        // A goroutine begins with no frame pointer, and the scheduler's stack never returns.
        if self.frame.after_call && frame_pointer == 0 {
            return Err(End::Outermost);
        }
        let step = match self.inference(self.frame) {
            // A call without a frame of its own, as in a write barrier, looks like one that never returns.
            Inference::NeverReturns if self.frame.after_call => match self.returns_from(cfa) {
                Some(true) => Some(self.by_row(&Row::new(Reg::Sp, size))),
                _ => Some(Err(End::Outermost)),
            },
            Inference::SwitchesStack { has_frame: true } => {
                self.by_checked_row(&Row::frame_pointer(self.memory.word))
            }
            Inference::SwitchesStack { has_frame: false } => {
                self.below_frame_of_caller(frame_pointer)
            }
            _ => self.by_inference().or_else(|| self.by_checked_row(&Row::new(Reg::Sp, size))),
        };
        step.unwrap_or(Err(End::BadRule))
    }

    /// Whether the return address below `cfa` follows a call to this very function.
    fn returns_from(&mut self, cfa: u64) -> Option<bool> {
        let address = self.memory.word(cfa.wrapping_sub(WORD)).ok()?;
        let call = self.call_to_this()?;
        Some(self.preceding(address)? == call)
    }

    fn call_to_this(&mut self) -> Option<Preceding> {
        let (module, at) = self.frame_address(self.frame)?;
        Some(Preceding::CallTo(module.function_start(at)?))
    }

    /// Before Go 1.21, `asmcgocall` and `systemstack` switch stacks without a frame, so the frame
    /// pointer is the caller's. The return address is below it: the one that follows a call to
    /// this function, from a frame of just that size.
    fn below_frame_of_caller(&mut self, frame_pointer: u64) -> Option<Step> {
        if let Err(end) = self.memory.word(frame_pointer.wrapping_add(WORD)) {
            return Some(Err(end));
        }
        let call = self.call_to_this()?;
        for depth in (1..MAX_CALLER_FRAME).map(|words| words * WORD) {
            let address = match self.memory.word(frame_pointer.wrapping_sub(depth)) {
                Ok(address) => address,
                Err(end) => return Some(Err(end)),
            };
            if self.preceding(address) == Some(call)
                && let Some(Rule::Go { frame_size }) = self.rule_at(address, true)
                && frame_size as u64 == depth + WORD
            {
                return Some(self.by_row(&Row::new(Reg::Bp, WORD as i32 - depth as i32)));
            }
        }
        None
    }
}
