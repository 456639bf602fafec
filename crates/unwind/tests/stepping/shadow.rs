//! The true callers of a thread, from the calls and returns that it was seen to make.

use std::collections::HashMap;

#[derive(Clone, Copy)]
pub struct Call {
    pub return_address: u64,
    /// Where that was pushed, and the end of that stack.
    pub slot: u64,
    pub stack: u64,
}

#[derive(Clone)]
pub struct Shadow {
    /// Outermost first.
    pub calls: Vec<Call>,
    /// The stack on which the current fiber began.
    stack: u64,
    suspended: HashMap<u64, Vec<Call>>,
}

impl Shadow {
    pub fn new(stack: u64) -> Shadow {
        Shadow { calls: Vec::new(), stack, suspended: HashMap::new() }
    }

    /// Innermost first.
    pub fn callers(&self) -> Vec<u64> {
        self.calls.iter().rev().map(|call| call.return_address).collect()
    }

    /// Notes a return or a computed jump, and says whether it was an ordinary return.
    pub fn go_to(&mut self, ip: u64, sp: u64, stack: u64) -> bool {
        let is_left = |call: &mut Call| call.stack == stack && call.slot < sp;
        if self.calls.pop_if(|call| call.stack == stack && call.return_address == ip).is_some() {
            return true;
        }
        if stack != self.stack && self.calls.iter().all(|call| call.stack != stack) {
            let resumed = self.suspended.remove(&stack).unwrap_or_default();
            self.suspended.insert(self.stack, std::mem::replace(&mut self.calls, resumed));
            self.stack = stack;
        }
        while self.calls.pop_if(is_left).is_some() {}
        false
    }
}
