//! Finds the rule of an address: what the CFI says, unless the instructions contradict it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::cfi::{Fde, General, Scratch};
use crate::frame_address::FrameAddress;
use crate::infer::{
    Code, Inference, check_exit, child_after_clone, frame_start, has_retpoline, infer,
    is_in_eh_return,
};
use crate::rule::{Row, Rule};
use crate::{Cfi, Reg};

pub(crate) struct Lookup<'a, 'b> {
    pub cfi: &'a Cfi,
    pub code: &'a mut Code<'b>,
    pub scratch: &'a mut Scratch,
    /// Where a function with an empty FDE makes a frame all the same, by its start.
    pub frame_starts: &'a mut FxHashMap<u64, Option<u64>>,
}

impl Lookup<'_, '_> {
    pub fn rule(&mut self, at: FrameAddress) -> Rule {
        let rule = match self.stated_rule(at) {
            Rule::General(general) if general.signal => return Rule::General(general),
            Rule::General(general)
                if general.has_eh_return() && is_in_eh_return(self.code, at.address) =>
            {
                Rule::General(Arc::new(General { in_eh_return: true, ..General::clone(&general) }))
            }
            rule => rule,
        };
        match rule {
            _ if !at.after_call && self.follows_clone(at.address) => {
                Rule::AfterClone(Arc::new(rule))
            }
            // Go's runtime makes return addresses up.
            Rule::Go { .. } => rule,
            _ if at.after_call && self.code.call_before(at.address).is_none() => {
                Rule::NoCall { is_root: self.is_root(at.address) }
            }
            Rule::Outermost => rule,
            _ if at.after_call => rule,
            _ => check_exit(self.code, at.address, rule),
        }
    }

    fn follows_clone(&mut self, address: u64) -> bool {
        child_after_clone(self.code, address).is_some_and(|child| self.is_root(child))
    }

    /// Whether the code at `address` runs a thread or a fiber to its end.
    fn is_root(&mut self, address: u64) -> bool {
        match self.stated_rule(FrameAddress { address, after_call: false }) {
            Rule::Outermost => true,
            Rule::Go { .. } => {
                infer(self.code, address, false, |_| false) == Inference::NeverReturns
            }
            _ => self.code.ends_in_hlt(address),
        }
    }

    fn stated_rule(&mut self, at: FrameAddress) -> Rule {
        let address = at.lookup_address();
        let rule = match self.cfi.go_function_at(address) {
            Some(function) => function.rule_at(address),
            None => self.rule_of_fde(at),
        };
        match rule {
            None | Some(Rule::Go { .. }) if self.code.is_sigreturn(at.address, at.after_call) => {
                Rule::General(Arc::new(General::signal_context()))
            }
            rule => rule.unwrap_or(Rule::Missing),
        }
    }

    fn rule_of_fde(&mut self, at: FrameAddress) -> Option<Rule> {
        let (cfi, mut address) = (self.cfi, at.lookup_address());
        let mut fde = cfi.fde_at(address);
        // A signal handler returns to the first instruction of a trampoline, whose CFI need not
        // cover the byte before.
        if at.after_call
            && fde.as_ref().is_none_or(|fde| !fde.entry.contains(at.address))
            && let Some(next) = cfi.fde_at(at.address).filter(|it| it.entry.is_signal_trampoline())
        {
            (address, fde) = (at.address, Some(next));
        }
        let fde = fde?;
        match cfi.undamaged(fde.rule_at(address, self.code.word, self.scratch))?? {
            Rule::Row(row) if self.is_misdescribed(&fde, address, row) => None,
            rule => Some(rule),
        }
    }

    fn is_misdescribed(&mut self, fde: &Fde, address: u64, row: Row) -> bool {
        let (function, word) = (fde.addresses(), self.code.word);
        // Assembly often has `.cfi_startproc` and `.cfi_endproc` with nothing between them.
        if row == Row::entry(word) && fde.is_empty() {
            let start = self.frame_starts.entry(function.start);
            return start
                .or_insert_with(|| frame_start(self.code, function))
                .is_some_and(|it| it < address);
        }
        // After a thunk of `-mindirect-branch=thunk-inline`, gcc takes any frame for two words.
        (row.base, row.offset) == (Reg::Sp, 2 * word as i32)
            && has_retpoline(&self.cfi.image().code(function.start..address))
    }
}
