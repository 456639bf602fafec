//! Every number that a view or an export shows is computed here.
//!
//! ```text
//! Profile -> Code (what addresses mean) -> Selection (a Filter's samples) -> FlatProfile
//!         -> Quality                                   \-> StackTree -> CallTree | CallGraph
//!                                                                     | Neighbours | Annotation
//!                                                                     | Branches | Overview
//! ```
//!
//! A selection adds the samples up by stack. The later steps read a tree's rows, which share their
//! callers. So no step costs samples times depth, and none recurses without a bound.

mod annotation;
mod blame;
mod branches;
mod call_counts;
mod call_graph;
mod call_tree;
mod code;
mod components;
mod cost;
mod counted_call;
mod demangle;
mod estimate;
mod exact_costs;
mod filter;
mod flat;
mod hot_lines;
mod inclusive_sums;
mod labels;
mod latency;
mod neighbours;
mod overview;
mod pattern;
mod plain;
mod project;
pub mod python;
mod quality;
mod ratio;
mod selection;
mod stack_costs;
mod stack_tree;
#[cfg(test)]
mod tests;
mod timed_calls;
mod timespan;
pub mod topdown;
mod waits;
mod weighting;

pub use annotation::{Annotation, Spot};
pub use branches::{BranchCount, Branches, Coverage, EstimatedCalls, Jump, Loop};
pub use call_counts::{CallCounts, Calls};
pub use call_graph::{Call, CallGraph, Depth, Node, NodeId, NodeJump, Position, Separation};
pub use call_tree::{Branch, CallTree, Direction};
pub use code::{Code, Inlining, PseudoFrame, Site, SourceLine, SymbolId};
pub use cost::{Cost, Costs, share};
pub use counted_call::CountedCall;
pub(crate) use demangle::without_parameters;
pub use demangle::{Parameters, demangle, with_typedefs};
pub use estimate::{PlacedCost, estimate_stacks};
pub use exact_costs::{Cycle, Cycles, ExactCosts, FunctionCosts, outer_name};
pub use filter::{Filter, Mismatch, ThreadState};
pub use flat::{FlatProfile, FlatRow, Key, SortKey};
pub use hot_lines::HotLine;
pub use latency::{Elapsed, mean_running, threads_running};
pub use neighbours::{Link, Neighbours};
pub use overview::Overview;
pub use pattern::Pattern;
pub use plain::plain;
pub use project::Project;
pub use quality::{EventQuality, Quality, TruncatedStacks};
pub use ratio::Ratio;
pub use selection::Selection;
pub use stack_costs::StackCosts;
pub use stack_tree::{Fold, Origin, StackTree, Unfolded};
pub use timed_calls::{CallTimes, Contrast};
pub use waits::{Culprit, Place, WaitRow, WaitTable};
pub use weighting::{Unweighable, Weighting};
