//! What a Callgrind file has in place of stacks.

use super::{CallCostId, IndexVec};

/// Marks a profile that was read from a call graph.
///
/// Such a profile has every call in [`Profile::calls`](super::Profile::calls), and no clock. Its
/// samples have a count of 0, exact self costs, and stacks that are *estimated* from the calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// The cost of each event within a call.
    pub call_costs: IndexVec<CallCostId, Box<[u64]>>,
    pub recursion: Recursion,
    /// What the file says of itself, such as the caches that were simulated.
    pub notes: Vec<String>,
}

/// Whether the calls into a function can count one cost twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recursion {
    /// They can, for any function in a cycle.
    #[default]
    Merged,
    /// Only for the inner calls, which have names such as `f'2`.
    Levelled,
    /// Never: only the outermost call has a cost.
    CountedOnce,
}
