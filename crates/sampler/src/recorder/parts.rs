//! The parts of a recording that have ended and have not been passed on yet.

use rprof_profile::{Action, PartBoundary, Scope};
use rustc_hash::FxHashSet;

use super::Batch;

#[derive(Default)]
pub struct Parts {
    /// Each batch goes before its boundary, and all go before the next flush.
    pub ended: Vec<(Batch, PartBoundary)>,
    /// The scopes that have had a boundary since the latest sample or call.
    empty: FxHashSet<Scope>,
}

impl Parts {
    pub fn note_cost(&mut self) {
        self.empty.clear();
    }

    pub fn is_empty(&self, scope: Scope) -> bool {
        self.empty.contains(&scope)
    }

    /// Returns whether the boundary is worth recording. Zeroing nothing is not.
    pub fn end(&mut self, scope: Scope, action: &Action) -> bool {
        self.empty.insert(scope) || *action != Action::Zero
    }
}
