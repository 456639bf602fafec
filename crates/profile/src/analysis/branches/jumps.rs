//! How often each jump was taken, of the times that it ran.

use std::collections::BTreeMap;

use super::{BranchCount, Branches, is_tail_call};
use crate::analysis::Code;
use crate::{BranchKind, FrameId, LibraryId, Prediction};

/// The taken jumps from one instruction to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Jump {
    pub from: FrameId,
    pub to: FrameId,
    pub kind: BranchKind,
    pub is_tail_call: bool,
    pub taken: BranchCount,
    /// Of the instruction's executions. It is unknown unless the records have every branch.
    pub share: Option<f64>,
    /// Of the times that it was taken. No record tells of the others.
    pub mispredicted: Option<f64>,
}

/// How often each instruction ran, in the straight code between two branch records.
#[derive(Debug)]
pub struct Coverage {
    /// The count from each address up to the next one here.
    steps: BTreeMap<(LibraryId, u64), BranchCount>,
}

impl Coverage {
    pub fn at(&self, library: LibraryId, address: u64) -> BranchCount {
        let step = self.steps.range((library, 0)..=(library, address)).next_back();
        step.map(|(_, &count)| count).unwrap_or_default()
    }
}

impl Branches {
    pub fn coverage(&self, code: &Code) -> Coverage {
        let frames = &code.profile().frames;
        // The blocks that begin at each address, and those that end just before it.
        let mut changes = BTreeMap::<_, [BranchCount; 2]>::new();
        for (branch, count) in self.iter(code) {
            let Some(start) = branch.block_start else { continue };
            let (start, end) = (frames[start], frames[branch.from]);
            changes.entry((end.library, start.address)).or_default()[0] += count;
            changes.entry((end.library, end.address.saturating_add(1))).or_default()[1] += count;
        }
        let mut running = BranchCount::default();
        let steps = changes.into_iter().map(|(place, [begun, ended])| {
            running += begun;
            running = running.without(ended);
            (place, running)
        });
        Coverage { steps: steps.collect() }
    }

    /// In the order of their frames' ids.
    pub fn jumps(&self, code: &Code) -> Vec<Jump> {
        #[derive(Default)]
        struct Sums {
            taken: BranchCount,
            /// The part that is in the coverage.
            after_block: BranchCount,
            judged: BranchCount,
            mispredicted: BranchCount,
        }
        let mut all = BTreeMap::<_, Sums>::new();
        for (branch, count) in self.iter(code).filter(|(branch, _)| branch.kind.is_jump()) {
            let key = (branch.from, branch.to, branch.kind, is_tail_call(code, &branch));
            let sums = all.entry(key).or_default();
            let only_if = |holds| if holds { count } else { BranchCount::default() };
            sums.taken += count;
            sums.after_block += only_if(branch.block_start.is_some());
            sums.judged += only_if(branch.prediction != Prediction::Unknown);
            sums.mispredicted += only_if(branch.prediction == Prediction::Mispredicted);
        }
        let (frames, coverage) = (&code.profile().frames, self.coverage(code));
        let jumps = all.into_iter().map(|((from, to, kind, is_tail_call), sums)| {
            let executed = coverage.at(frames[from].library, frames[from].address);
            let share = sums.after_block.divided_by(executed).filter(|&share| share > 0.0);
            let mispredicted = sums.mispredicted.divided_by(sums.judged);
            Jump { from, to, kind, is_tail_call, taken: sums.taken, share, mispredicted }
        });
        jumps.collect()
    }
}
