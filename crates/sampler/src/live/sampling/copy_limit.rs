//! Shortens the stack copies of a crowd of threads, so that the rings hold more of its samples.
//!
//! Threads that start together come to the ends of their time slices together, and then the scheduler
//! runs them all ahead of any drainer without a priority. With short periods, each writes a few samples
//! meanwhile. A sample takes the room of a whole copy, however small its stack is.
//!
//! That cuts the stacks of some functions and not of others, so it is done only without stackless samples.

use super::{EventOutput, Sampling};
use crate::live::deep_stacks::SHORT_COPY;

impl Sampling {
    /// Sets the copies of the events that are opened from now on. Returns whether they have changed.
    pub(super) fn limit_copies(&mut self, event_output: EventOutput) -> bool {
        let EventOutput { rings, needs_long_copies, .. } = event_output;
        let copy = self.plan().stack_copy();
        let may_overflow = || {
            let slots = rings.size() / copy as usize * rings.by_cpu().count();
            self.inheritance.threads().len() > slots && self.events.has_short_periods()
        };
        let is_short = !needs_long_copies
            && (self.events.has_short_copies
                || copy > SHORT_COPY
                    && rings.lack_priority()
                    && (!rings.has_stackless() || self.events.lacks_siblings)
                    && may_overflow()
                    && self.is_replaceable());
        let has_changed =
            is_short != std::mem::replace(&mut self.events.has_short_copies, is_short);
        if has_changed {
            log::debug!("copying {} bytes of each stack", if is_short { SHORT_COPY } else { copy });
            self.tuner.is_demanded |= !is_short;
        }
        has_changed
    }
}
