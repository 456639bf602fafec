//! Leaves a frame that goes on at an address which no call has pushed: by a retpoline, a switch
//! between fibers, `longjmp` or a throw, or because it is the first of a fiber.

use super::{AddressSpace, End, MAX_SWITCHES, StackFrame, Step, Walk};
use crate::infer::{Inference, Jump, Reach};
use crate::module::Preceding;
use crate::registers::{Content, Reg, Registers};
use crate::rule::{Row, Rule};

/// The ABI's alignment of the stack pointer at a call.
const STACK_ALIGNMENT: u64 = 16;

impl<S: AddressSpace> Walk<'_, S> {
    pub(super) fn leave_by_jump(&mut self, jump: &Jump) -> Step {
        let target = jump.run(&self.registers, &self.memory);
        match target.and_then(|target| self.go_on_at(target, jump.returns)) {
            Some(step) => step,
            None => jump.otherwise.clone().ok_or(End::BadRule),
        }
    }

    /// A rule has led to the registers of `caller`, whose address follows no call.
    #[cold]
    pub(super) fn return_without_call(&mut self, caller: Registers) -> Step {
        let (address, sp) = (caller.ip(), caller.sp());
        let inferred = match self.inference(self.frame) {
            Inference::Returns(row) => self.locate(&row).ok(),
            _ => None,
        };
        match inferred {
            Some((cfa, other)) if cfa != sp && self.is_return_address(other) => Err(End::BadRule),
            _ if self.begins_fiber(address, sp) => {
                self.enter(StackFrame { address, after_call: false, sp })?;
                Err(End::Outermost)
            }
            Some((cfa, _)) if cfa == sp => self.go_on_at(caller, true).ok_or(End::BadRule)?,
            _ => Err(End::BadRule),
        }
    }

    /// libgcc overwrites the saved registers with those of the frame that catches, one by one. The
    /// return address comes last, and is then a copy of the one that leads to that frame.
    #[cold]
    pub(super) fn correct_for_eh_return(&mut self, caller: &mut Registers) -> Result<(), End> {
        let slots = Vec::from_iter(self.memory.slots_with(caller.ip(), caller.sp()).take(2));
        match slots[..] {
            [] => Reg::CALLEE_SAVED.into_iter().for_each(|reg| caller.put(reg, Content::Unknown)),
            // An earlier throw may have left the frame's own return address there.
            [slot] if self.reach_from_call(caller.ip()) == Reach::Never => {
                caller.set(Reg::Sp, slot + caller.word.bytes());
            }
            _ => return Err(End::NoRule),
        }
        Ok(())
    }

    /// Whether the frame's `ret` enters a function at `address`. The call before that is then
    /// the last instruction of another function. Few true callers leave the stack misaligned.
    #[inline]
    pub(super) fn enters_by_ret(&mut self, address: u64, sp: u64) -> bool {
        !self.frame.after_call
            && !sp.is_multiple_of(STACK_ALIGNMENT)
            && self.is_function_start(address)
            && matches!(self.inference(self.frame), Inference::Returns(_))
    }

    /// Whether `address` was planted as the first return address of a fiber: code that ends the
    /// fiber, or the start of a function.
    fn begins_fiber(&mut self, address: u64, sp: u64) -> bool {
        // A function that is entered by `ret` finds the stack as after a call, which is misaligned.
        (self.frame.after_call || sp.is_multiple_of(STACK_ALIGNMENT))
            && (self.ends_fiber(address) || self.is_function_start(address))
    }

    pub(super) fn ends_fiber(&mut self, address: u64) -> bool {
        matches!(self.rule_at(address, true), Some(Rule::NoCall { is_root: true }))
    }

    /// The callers of the current frame are those of `target`. `None` if no code is there.
    fn go_on_at(&mut self, target: Registers, by_ret: bool) -> Option<Step> {
        let frame = StackFrame { address: target.ip(), after_call: false, sp: target.sp() };
        let rule = self.rule_at(frame.address, false)?;
        let start = self.function_start(frame);
        let is_start = start == Some(frame.address);
        // Any address of generated code would pass for a return address.
        let is_generated = self.frame_address(frame)?.0.is_generated();
        let follows_call =
            (by_ret || !is_generated) && self.preceding(frame.address)? != Preceding::NoCall;
        let after_call = follows_call && !is_start;
        // A callee has not been called yet, and a jump within a function makes no frame. But a
        // `.cold` piece may begin with a landing pad, which has the frame of its function.
        let is_entry = is_start && !self.is_landing_pad(&rule, frame);
        let is_caller =
            after_call || !is_entry && start.is_some() && start != self.function_start(self.frame);
        self.registers = target;
        if is_caller {
            return Some(self.enter(StackFrame { after_call, ..frame }).map(|()| rule));
        }
        self.frame = frame;
        self.switches += 1;
        Some(if self.switches > MAX_SWITCHES { Err(End::BadRule) } else { Ok(rule) })
    }

    /// Whether the start of an FDE finds the stack as it is before a call, and not as after one.
    fn is_landing_pad(&self, rule: &Rule, frame: StackFrame) -> bool {
        let is_entry = matches!(rule, Rule::Row(row) if *row == Row::entry(self.memory.word));
        !is_entry && frame.sp.is_multiple_of(STACK_ALIGNMENT)
    }

    fn is_function_start(&mut self, address: u64) -> bool {
        self.function_start(StackFrame { address, after_call: false, sp: 0 }) == Some(address)
    }

    fn function_start(&mut self, frame: StackFrame) -> Option<u64> {
        let (module, at) = self.frame_address(frame)?;
        Some(module.function_start(at)?.wrapping_add(frame.address.wrapping_sub(at.address)))
    }
}
