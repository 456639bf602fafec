//! Branch records: the latest taken branches that the CPU remembered at a sample.

use super::{BranchId, EventId, FrameId, ThreadId};

/// A taken branch, and the straight code that ran before it. Its frames are of the kind
/// [`Interrupted`](super::FrameKind::Interrupted): each is the start of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TakenBranch {
    /// The target of the branch before, if every instruction from there to `from` is known to
    /// have run.
    pub block_start: Option<FrameId>,
    pub from: FrameId,
    pub to: FrameId,
    pub kind: BranchKind,
    pub prediction: Prediction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BranchKind {
    /// The code was not at hand, and the record does not say.
    Unknown = 0,
    Conditional = 1,
    Jump = 2,
    IndirectJump = 3,
    Call = 4,
    Return = 5,
    /// An interrupt, a system call, the return from either, or an aborted transaction.
    Other = 6,
}

impl BranchKind {
    /// In the order of their values, which files depend on.
    pub(crate) const ALL: [Self; 7] = {
        use BranchKind::*;
        [Unknown, Conditional, Jump, IndirectJump, Call, Return, Other]
    };

    pub fn is_jump(self) -> bool {
        matches!(self, Self::Conditional | Self::Jump | Self::IndirectJump)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prediction {
    Unknown = 0,
    Predicted = 1,
    Mispredicted = 2,
}

impl Prediction {
    pub(crate) const ALL: [Self; 3] = [Self::Unknown, Self::Predicted, Self::Mispredicted];
}

/// What a sample's event counts, if a branch stack tells how much of that it spans. The sample's
/// weight then says how many branches it stands for. They are ordered from worst to best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Basis {
    #[default]
    None = 0,
    Cycles = 1,
    Instructions = 2,
    Branches = 3,
    TakenBranches = 4,
}

impl Basis {
    pub(crate) const ALL: [Self; 5] =
        [Self::None, Self::Cycles, Self::Instructions, Self::Branches, Self::TakenBranches];
}

/// The branches of one sample (`PERF_SAMPLE_BRANCH_STACK`), or one branch of several samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BranchStack {
    /// That of its sample.
    pub time: u64,
    /// How many executions each branch stands for, in units of [`Self::ONCE`]. It is 0 without a
    /// basis.
    pub weight: u64,
    /// How many records each branch stands for.
    pub count: u64,
    pub thread: ThreadId,
    pub event: EventId,
    pub basis: Basis,
    /// The latest first.
    pub branches: Box<[BranchId]>,
}

impl BranchStack {
    /// The weight of one execution.
    pub const ONCE: u64 = 256;
}
