//! Who calls whom, from where, at what cost.

mod build;
mod exact;
mod node_builder;
mod proven;

use std::collections::BTreeSet;

use super::{Code, Costs, Pattern, SourceLine, StackTree, SymbolId};
use crate::{Basis, Event, FileId, FrameId, IndexVec, LibraryId, Sample};

index_vec::define_index_type! { pub struct NodeId = u32; }

/// Functions and the calls between them. For a profile that was read from a call graph, they
/// are those of its file.
///
/// A sample adds its cost to the call by which it *first* reaches a node. So the calls into a node
/// add up to its inclusive cost, whatever recursion there is.
#[derive(Clone, Debug, PartialEq)]
pub struct CallGraph {
    /// One for each column of costs.
    pub events: Vec<Event>,
    pub total: Costs,
    pub nodes: IndexVec<NodeId, Node>,
    /// The names of the functions whose calls have exact counts.
    pub counted: BTreeSet<String>,
    /// If it uses branch records: the basis of the other counts of calls, and of those of jumps.
    pub basis: Option<Basis>,
}

/// A function, or those of its calls that a [`Separation`] sets apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Unique in the graph, and safe to print.
    pub name: String,
    /// `None` for `[root]`.
    pub symbol: Option<SymbolId>,
    pub library: Option<LibraryId>,
    /// Its own source file. Some positions may be in others, which that one includes.
    pub file: Option<FileId>,
    /// Its first line in that file, or 0 if unknown.
    pub line: u32,
    pub inclusive: Costs,
    /// Self costs, sorted. Every position that has a call or a jump is among them.
    pub positions: Vec<(Position, Costs)>,
    /// Sorted by position.
    pub calls: Vec<Call>,
    /// Sorted by position. Of the nodes of one function, the first has them all.
    pub jumps: Vec<NodeJump>,
}

/// The taken jumps from one position to another of the same real function.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeJump {
    pub position: Position,
    /// It is in another node if the jump enters or leaves inlined code.
    pub target: Position,
    pub taken: u64,
    /// Of a conditional jump, if it is known.
    pub executed: Option<u64>,
}

/// A place in a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub source: SourceLine,
    /// 0 if unknown or not asked for.
    pub address: u64,
}

/// All calls from one position to one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub position: Position,
    pub callee: NodeId,
    /// How often the call was seen on a sampled stack, or the bound of
    /// [`CallGraph::with_proven_calls`] or its estimate, unless the callee is one of
    /// [`CallGraph::counted`].
    pub count: u64,
    pub costs: Costs,
    /// Whether `costs` count something twice, as a call graph's do within a cycle.
    pub repeats: bool,
}

impl Call {
    /// The weight to show for it in the event of `column`.
    pub fn weight_once(&self, column: usize) -> u64 {
        self.costs.get(column).filter(|_| !self.repeats).map_or(0, |cost| cost.weight)
    }
}

/// Which calls of one function are different nodes, as in Callgrind's `--separate-*` options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Separation {
    /// Levels of recursion, named `f`, `f'2` and so on. The last one takes all deeper calls.
    pub recursion: Depth,
    /// Callers in a name, the nearest first: `f'caller'grandcaller`.
    pub callers: Depth,
}

impl Default for Separation {
    fn default() -> Self {
        Self { recursion: Depth::all(2), callers: Depth::all(0) }
    }
}

impl Separation {
    /// One node for each function.
    pub fn none() -> Self {
        Self { recursion: Depth::all(1), callers: Depth::all(0) }
    }
}

/// A number for every function, with exceptions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depth {
    pub default: u32,
    /// The last that matches a function applies.
    pub by_function: Vec<(Pattern, u32)>,
}

impl Depth {
    pub fn all(default: u32) -> Self {
        Self { default, by_function: Vec::new() }
    }

    fn of(&self, code: &Code, symbol: SymbolId) -> u32 {
        let exception = self.by_function.iter().rfind(|(name, _)| code.matches(symbol, name));
        exception.map_or(self.default, |&(_, depth)| depth)
    }
}

impl CallGraph {
    /// `address` says where the cost of a frame is to be put. It is asked once for each frame.
    pub fn new(
        stacks: &StackTree,
        separation: &Separation,
        address: impl FnMut(FrameId) -> u64,
    ) -> Self {
        Self::of_nodes(stacks, build::nodes(stacks, None, false, separation, address))
    }

    /// Its counts are lower bounds that follow from `samples`, which are those of `stacks` in their
    /// order. The calls of an inlined function from one line count as one. Where branch records give
    /// a higher estimate, it takes their place.
    pub fn with_proven_calls(
        stacks: &StackTree,
        samples: impl Iterator<Item = Sample>,
        with_jumps: bool,
        separation: &Separation,
        address: impl FnMut(FrameId) -> u64,
    ) -> Self {
        let proven =
            stacks.code().profile().graph.is_none().then(|| proven::calls(stacks, samples));
        let proven = proven.unwrap_or_default();
        let nodes = build::nodes(stacks, Some(&proven), with_jumps, separation, address);
        let branches = stacks.branches();
        let basis = (!branches.is_empty()).then_some(branches.basis());
        Self { basis, ..Self::of_nodes(stacks, nodes) }
    }

    fn of_nodes(stacks: &StackTree, nodes: IndexVec<NodeId, Node>) -> Self {
        let events = &stacks.code().profile().events;
        let callees: BTreeSet<_> =
            stacks.counted_calls().iter().map(|it| it.callee.symbol).collect();
        Self {
            counted: callees.into_iter().map(|id| stacks.code().label(id).name.clone()).collect(),
            events: stacks.events().iter().map(|&id| events[id].clone()).collect(),
            basis: None,
            total: stacks.total().into(),
            nodes,
        }
    }
}
