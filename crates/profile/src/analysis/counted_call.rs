//! A [`CallCount`] by function.

use super::{Code, PseudoFrame, Site};
use crate::{CallCostId, CallCount};

/// How often one place called one function.
#[derive(Clone, Copy, Debug)]
pub struct CountedCall {
    /// Of the first of the calls.
    pub time: u64,
    pub caller: Site,
    pub callee: Site,
    pub count: u64,
    pub costs: Option<CallCostId>,
}

impl CountedCall {
    pub(super) fn new(code: &Code, call: &CallCount) -> Option<Self> {
        let mut frames = code.profile().stacks.frames(call.stack);
        let callee = code.sites_at(frames.next()?)[0];
        let caller =
            frames.next().map_or(PseudoFrame::Unknown.sites(), |frame| code.sites_of(frame));
        let caller = *code.site(caller.end - 1);
        Some(Self { time: call.time, caller, callee, count: call.count, costs: call.costs })
    }
}
