//! Heuristics for a frame without CFI. [`Walk::is_return_address`] is the check that they share.

use rprof_address::{LinkAddress, LoadBias, RuntimeAddress};

use super::{AddressSpace, End, StackFrame, Step, Walk};
use crate::infer::{Inference, Reach};
use crate::module::Preceding;
use crate::registers::{Content, Reg};
use crate::rule::{Row, Rule};

/// How many words of a frame are searched for a return address.
const MAX_SEARCH: usize = 512;

/// How many return addresses in it are tested, by following the functions that were called.
const MAX_TESTED: usize = 64;

/// HotSpot's interpreter stretches a compiled caller's frame by about this much at most.
const STRETCH: u64 = 64;

impl<S: AddressSpace> Walk<'_, S> {
    pub(super) fn leave_without_cfi(&mut self) -> Step {
        let generated =
            self.frame_address(self.frame).is_some_and(|(module, _)| module.is_generated());
        let step = if generated { self.leave_generated() } else { self.leave_compiled() };
        step.unwrap_or(Err(End::NoRule))
    }

    /// Compiled code may use the frame pointer's register for anything, or leave a distant
    /// caller's value in it. But the first return address on the stack cannot skip a caller.
    fn leave_compiled(&mut self) -> Option<Step> {
        let step = self.by_inference().or_else(|| self.by_tail_call());
        step.or_else(|| self.by_confirmed_frame_pointer()).or_else(|| {
            let (slot, address) = self.first_return_address()?;
            match self.reach_from_call(address) {
                Reach::At(row) => return self.by_checked_row(&row),
                Reach::WithoutRow => return None,
                Reach::Never | Reach::Unknown => {}
            }
            let cfa = slot + self.memory.word.bytes();
            let frame_pointer = Row::frame_pointer(self.memory.word);
            if frame_pointer.cfa(&self.registers, &self.memory) == Ok(cfa) {
                return self.by_frame_pointer();
            }
            // It could be left over from an earlier call, unless it leads to the start-up code.
            let caller = StackFrame { address, after_call: true, sp: cfa };
            let row = Row::new(Reg::Sp, (cfa - self.frame.sp) as i32);
            self.is_outermost(caller).then(|| self.by_row(&row))
        })
    }

    /// JIT compilers keep a frame pointer, except in prologues, epilogues and small stubs.
    fn leave_generated(&mut self) -> Option<Step> {
        if !self.frame.after_call && self.lacks_frame_until_call() == Some(true) {
            return self.by_checked_row(&Row::entry(self.memory.word));
        }
        if let (true, Inference::Returns(row)) = (self.frame.after_call, self.inference(self.frame))
            && let Ok(cfa) = row.cfa(&self.registers, &self.memory)
            && let Ok(framed) =
                Row::frame_pointer(self.memory.word).cfa(&self.registers, &self.memory)
            && (cfa..=cfa.saturating_add(STRETCH)).contains(&framed)
        {
            return self.by_frame_pointer();
        }
        self.by_inference().or_else(|| self.by_tail_call()).or_else(|| {
            let unread = self.inference(self.frame) == Inference::Unknown && !self.frame.after_call;
            let prologue_end = self.frame.sp.saturating_add(2 * self.memory.word.bytes());
            let first = if unread { self.first_return_address() } else { None };
            let frame_pointer = self.registers.get(Reg::Bp, &self.memory).ok()?;
            let may_lack_frame =
                first.is_some_and(|(slot, _)| slot < prologue_end.min(frame_pointer));
            if may_lack_frame { None } else { self.by_frame_pointer() }
        })
    }

    pub(super) fn by_inference(&mut self) -> Option<Step> {
        match self.inference(self.frame) {
            Inference::Outermost => Some(Err(End::Outermost)),
            Inference::Realigned { cfa_at } => {
                let frame_pointer = self.registers.get(Reg::Bp, &self.memory).ok()?;
                let cfa = self.memory.word(frame_pointer.wrapping_add_signed(cfa_at)).ok()?;
                let row = Row::new(Reg::Bp, cfa.checked_sub(frame_pointer)?.try_into().ok()?);
                let step = self.by_checked_row(&row)?;
                self.registers.put(Reg::Bp, Content::SavedAt(frame_pointer));
                Some(step)
            }
            Inference::InRegister { reg, keeps_frame_pointer } => {
                let address = self.registers.value(reg).filter(|&it| self.is_return_address(it))?;
                Some(if keeps_frame_pointer { self.return_to(address) } else { Err(End::NoRule) })
            }
            Inference::Returns(row) => self.by_checked_row(&row).or_else(|| {
                let (_, address) = self.locate(&row).ok()?;
                self.ends_fiber(address).then(|| self.by_row(&row))
            }),
            _ => None,
        }
    }

    /// For a return address that is not on the stack, which is thus the caller's.
    fn return_to(&mut self, address: u64) -> Step {
        let rule = self.rule_at(address, true).ok_or(End::BadRule)?;
        self.enter(StackFrame { address, after_call: true, sp: self.frame.sp })?;
        self.registers.set(Reg::Ip, address);
        Ok(rule)
    }

    /// V8's baseline code begins with a call that makes its frame. Until then the frame pointer is
    /// the caller's.
    fn lacks_frame_until_call(&mut self) -> Option<bool> {
        let Inference::Returns(Row { base: Reg::Bp, .. }) = self.inference(self.frame) else {
            return None;
        };
        let word = self.memory.word;
        self.memory.word(self.frame.sp).ok().filter(|&top| self.is_return_address(top))?;
        let (module, at) = self.frame_address(self.frame)?;
        let address = module.first_callee(at.address, word)?;
        let callee = self.inference(StackFrame { address, after_call: false, sp: 0 });
        Some(matches!(callee, Inference::Returns(row) if row.loses(Reg::Bp)))
    }

    /// Stands in for a frame pointer whose value was not sampled.
    pub(super) fn by_prologue(&mut self) -> Option<Step> {
        let word = self.memory.word;
        let is_unknown = self.registers.get(Reg::Bp, &self.memory) == Err(End::BadRule);
        let (module, at) = self.frame_address(self.frame).filter(|_| is_unknown)?;
        let row = module.fixed_frame(at, word)?;
        self.by_checked_row(&row)
    }

    /// A computed jump with a return address on top of the stack is a tail call.
    fn by_tail_call(&mut self) -> Option<Step> {
        let Inference::Jumps(row) = self.inference(self.frame) else { return None };
        let (cfa, address) = self.locate(&row).ok()?;
        self.may_have_called(address, cfa).then(|| self.by_checked_row(&row))?.filter(Result::is_ok)
    }

    /// The frame record is the frame's own if the call next to it leads here with just that frame.
    fn by_confirmed_frame_pointer(&mut self) -> Option<Step> {
        let (cfa, address) = self.locate(&Row::frame_pointer(self.memory.word)).ok()?;
        let Reach::At(row) = self.reach_from_call(address) else { return None };
        (row.cfa(&self.registers, &self.memory) == Ok(cfa)).then(|| self.by_row(&row))
    }

    fn by_frame_pointer(&mut self) -> Option<Step> {
        let frame_pointer = self.registers.get(Reg::Bp, &self.memory).ok()?;
        let aligned = frame_pointer % self.memory.word.bytes() == 0;
        let usable = self.walker.frame_pointers && aligned && frame_pointer >= self.frame.sp;
        usable.then(|| self.by_checked_row(&Row::frame_pointer(self.memory.word)))?
    }

    /// `None` unless `row` leads to a return address.
    pub(super) fn by_checked_row(&mut self, row: &Row) -> Option<Step> {
        match self.locate(row) {
            Ok((_, address)) => self.is_return_address(address).then(|| self.by_row(row)),
            Err(end @ End::Unreadable { .. }) => Some(Err(end)),
            Err(_) => None,
        }
    }

    /// The slot and value of the lowest word of the frame that can be a return address.
    fn first_return_address(&mut self) -> Option<(u64, u64)> {
        let (word, mut tested) = (self.memory.word.bytes(), 0);
        for slot in (self.frame.sp..u64::MAX - 8).step_by(word as usize).take(MAX_SEARCH) {
            let address = self.memory.word(slot).ok()?;
            if self.is_return_address(address) {
                tested += 1;
                if tested > MAX_TESTED || self.may_have_called(address, slot + word) {
                    return Some((slot, address));
                }
            }
        }
        None
    }

    /// False if the call before `address` cannot have led to the current frame with this CFA.
    fn may_have_called(&mut self, address: u64, cfa: u64) -> bool {
        match self.reach_from_call(address) {
            Reach::At(row) => {
                row.cfa(&self.registers, &self.memory).ok().is_none_or(|it| it == cfa)
            }
            Reach::Never => false,
            Reach::WithoutRow | Reach::Unknown => true,
        }
    }

    /// How the function that is called before `address` gets to the current instruction.
    pub(super) fn reach_from_call(&mut self, address: u64) -> Reach {
        let Some(Preceding::CallTo(start)) = self.preceding(address) else { return Reach::Unknown };
        // Its addresses are too many, and too short-lived, to keep an answer for each.
        if self.frame_address(self.frame).is_some_and(|(module, _)| module.is_generated()) {
            return Reach::Unknown;
        }
        let (word, address) = (self.memory.word, RuntimeAddress(address));
        let Some((module, linked)) = self.space.module_at(address) else { return Reach::Unknown };
        // An address in another module is none that the function's own code leads to.
        let LinkAddress(goal) =
            LoadBias::new(address, linked).link(RuntimeAddress(self.frame.address));
        module.reach(start, goal, word)
    }

    pub(super) fn is_return_address(&mut self, address: u64) -> bool {
        match self.preceding(address) {
            None => false,
            // The kernel and Go's runtime make return addresses up.
            Some(Preceding::NoCall) => match self.rule_at(address, true) {
                Some(Rule::General(general)) => general.signal,
                Some(Rule::Go { .. }) => true,
                _ => false,
            },
            Some(_) => true,
        }
    }

    fn is_outermost(&mut self, frame: StackFrame) -> bool {
        match self.rule_at(frame.address, frame.after_call) {
            Some(Rule::Outermost) => true,
            Some(Rule::Missing) => self.inference(frame) == Inference::Outermost,
            _ => false,
        }
    }

    pub(super) fn preceding(&mut self, address: u64) -> Option<Preceding> {
        let (module, LinkAddress(address)) = self.space.module_at(RuntimeAddress(address))?;
        Some(module.preceding(address, self.memory.word))
    }

    pub(super) fn inference(&mut self, frame: StackFrame) -> Inference {
        let word = self.memory.word;
        self.frame_address(frame)
            .map_or(Inference::Unknown, |(module, at)| module.inference(at, word))
    }
}
