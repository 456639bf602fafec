//! Makes the rows of trees from the stacks of a profile.

use std::iter::{once, successors};

use super::TOP;
use super::draft::Draft;
use super::shape::Ranges;
use crate::analysis::{Code, PseudoFrame};
use crate::batches::{BATCH, prefetch};
use crate::{Root, StackId, Stacks};

/// The ranges of sites are that of [`TOP`], those of these, and then those of the frames.
const PSEUDO_FRAMES: [PseudoFrame; 3] =
    [PseudoFrame::Truncated, PseudoFrame::Unknown, PseudoFrame::Outside];
const FIRST_FRAME: u32 = 1 + PSEUDO_FRAMES.len() as u32;

pub(super) fn range_id(frame: PseudoFrame) -> u32 {
    1 + frame as u32
}

/// Each tree costs only as much as its own stacks, however many others the profile has.
pub struct Builder<'a> {
    code: &'a Code<'a>,
    ranges: Ranges,
    /// For each stack, one more than its row in the tree under way, or 0.
    rows: Vec<u32>,
    /// The stacks of a walk to the first that has a row.
    unplaced: Vec<StackId>,
    truncated: Option<u32>,
    outside: Option<u32>,
}

impl<'a> Builder<'a> {
    pub fn new(code: &'a Code<'a>) -> Self {
        let frames = code.profile().frames.indices().map(|frame| code.sites_of(frame));
        let all = once(0..0).chain(PSEUDO_FRAMES.map(PseudoFrame::sites)).chain(frames);
        let (ranges, rows) =
            (Ranges::new(all.collect()), vec![0; code.profile().stacks.id_count()]);
        Self { code, ranges, rows, unplaced: Vec::new(), truncated: None, outside: None }
    }

    /// The draft has an end for each of `stacks`. The builder's memory is free before it is sorted.
    pub fn into_draft(mut self, stacks: &[StackId]) -> Draft {
        self.fill(Draft::new(&self.ranges, self.rows.len()), stacks)
    }

    pub(super) fn into_draft_with_origins(mut self, stacks: &[StackId]) -> Draft {
        self.fill(Draft::new(&self.ranges, self.rows.len()).with_origins(), stacks)
    }

    /// For one of several trees.
    pub fn draft(&mut self, stacks: &[StackId]) -> Draft {
        let draft = self.fill(Draft::new(&self.ranges, 0), stacks);
        for &stack in stacks {
            let mut next = Some(stack);
            while let Some(id) = next.filter(|id| self.rows[id.index()] > 0) {
                self.rows[id.index()] = 0;
                next = self.caller(id);
            }
        }
        (self.truncated, self.outside) = (None, None);
        draft
    }

    fn fill(&mut self, mut draft: Draft, stacks: &[StackId]) -> Draft {
        draft.ends.reserve_exact(stacks.len());
        for batch in stacks.chunks(BATCH) {
            let forks = Vec::from_iter(batch.iter().filter_map(|&stack| self.likely_fork(stack)));
            prefetch(forks.iter().map(|id| self.rows[id.index()]));
            for &stack in batch {
                let row = self.place(&mut draft, stack);
                draft.ends.push(row);
            }
        }
        draft
    }

    /// The first caller that may have a row. Those that were new with `stack` have the ids before it.
    fn likely_fork(&self, stack: StackId) -> Option<StackId> {
        const MOST_STEPS: usize = 32;
        let callers = successors(self.caller(stack), |&id| self.caller(id));
        callers.zip(1..=MOST_STEPS).find(|&(id, steps)| id + steps != stack).map(|(id, _)| id)
    }

    fn caller(&self, stack: StackId) -> Option<StackId> {
        let parent = self.code.profile().stacks.get(stack)?.parent;
        (parent.index() >= Stacks::ROOTS).then_some(parent)
    }

    /// The row of `stack`, which is added with those of its callers that are new.
    fn place(&mut self, draft: &mut Draft, stack: StackId) -> u32 {
        let (code, stacks) = (self.code, &self.code.profile().stacks);
        let mut next = Some(stack);
        while let Some(id) = next.filter(|id| self.rows[id.index()] == 0) {
            self.unplaced.push(id);
            next = self.caller(id);
        }
        let add_root = |draft: &mut Draft, frame| draft.add(TOP, range_id(frame), stack.raw());
        let mut row = match next {
            Some(id) => self.rows[id.index()] - 1,
            None if matches!(stacks.root(stack), Root::Whole | Root::Unchecked) => TOP,
            None => *self.truncated.get_or_insert_with(|| add_root(draft, PseudoFrame::Truncated)),
        };
        while let Some(id) = self.unplaced.pop() {
            let frame = stacks.get(id).map(|stack| FIRST_FRAME + stack.frame.raw());
            let range = frame.unwrap_or(range_id(PseudoFrame::Unknown));
            if !(code.is_narrowed() && code.is_outside(&self.ranges[range as usize])) {
                row = draft.add(row, range, id.raw());
            }
            self.rows[id.index()] = row + 1;
        }
        if row == TOP {
            row = *self.outside.get_or_insert_with(|| add_root(draft, PseudoFrame::Outside));
        }
        row
    }
}
