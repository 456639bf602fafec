//! Makes trees of the stacks of a profile.

use std::iter::once;

use super::draft::Draft;
use super::shape::Ranges;
use super::sums::Sums;
use super::{Exact, StackTree, TOP};
use crate::analysis::cost::CostTable;
use crate::analysis::counted_call::CountedCall;
use crate::analysis::{Code, Cost, Cycles, PseudoFrame};
use crate::{EventId, Root, StackId, Stacks};

/// The ranges of sites are that of [`TOP`], those of these, and then those of the frames.
const PSEUDO_FRAMES: [PseudoFrame; 3] =
    [PseudoFrame::Truncated, PseudoFrame::Unknown, PseudoFrame::Outside];
const FIRST_FRAME: u32 = 1 + PSEUDO_FRAMES.len() as u32;

pub(super) fn range_id(frame: PseudoFrame) -> u32 {
    1 + frame as u32
}

/// Builds trees. Each costs only as much as its own stacks, however many others the profile has.
pub struct Builder<'a> {
    code: &'a Code<'a>,
    ranges: Ranges,
    /// For each stack, one more than its row and than its row of costs. Most are never touched if
    /// zero means none.
    places: Vec<[u32; 2]>,
    /// The stacks of a walk to the first that has a row.
    unplaced: Vec<StackId>,
    tree: Unsorted<'a>,
}

/// A tree that has all its stacks.
pub struct Unsorted<'a> {
    code: &'a Code<'a>,
    events: Vec<EventId>,
    draft: Draft,
    /// A row for each of the draft's ends.
    costs: CostTable,
    truncated: Option<u32>,
    outside: Option<u32>,
}

impl<'a> Builder<'a> {
    /// The first tree starts with `room` for so many rows.
    pub fn new(code: &'a Code<'a>, events: &[EventId], room: usize) -> Self {
        let frames = code.profile().frames.indices().map(|frame| code.sites_of(frame));
        let all = once(0..0).chain(PSEUDO_FRAMES.map(PseudoFrame::sites)).chain(frames);
        let ranges = Ranges::new(all.collect());
        let places = vec![[0; 2]; code.profile().stacks.id_count()];
        let tree = Unsorted::new(code, events, &ranges, room);
        Self { code, ranges, places, unplaced: Vec::new(), tree }
    }

    pub(super) fn with_origins(mut self) -> Self {
        self.tree.draft = self.tree.draft.with_origins();
        self
    }

    /// Those of the samples that end in `stack`, which is added if it is new.
    #[inline]
    pub fn costs(&mut self, stack: StackId) -> &mut [Cost] {
        let row = match self.places[stack.index()][1] {
            0 => self.add_end(stack),
            row => row,
        };
        self.tree.costs.row_mut(row as usize - 1)
    }

    /// The last tree. The builder's memory is free before that is sorted.
    pub fn into_tree(self) -> Unsorted<'a> {
        self.tree
    }

    /// Starts another tree. `stacks` are all that this one was given.
    pub fn take_tree(&mut self, stacks: impl Iterator<Item = StackId>) -> Unsorted<'a> {
        for stack in stacks {
            let mut next = Some(stack);
            while let Some(id) = next.filter(|id| self.places[id.index()] != [0; 2]) {
                self.places[id.index()] = [0; 2];
                next = self.caller(id);
            }
        }
        let next = Unsorted::new(self.code, &self.tree.events, &self.ranges, 0);
        std::mem::replace(&mut self.tree, next)
    }

    fn caller(&self, stack: StackId) -> Option<StackId> {
        let parent = self.code.profile().stacks.get(stack)?.parent;
        (parent.index() >= Stacks::ROOTS).then_some(parent)
    }

    fn add_end(&mut self, stack: StackId) -> u32 {
        let row = self.place(stack);
        self.tree.draft.ends.push(row);
        self.tree.costs.push_zero();
        self.places[stack.index()][1] = self.tree.draft.ends.len() as u32;
        self.places[stack.index()][1]
    }

    /// The row of `stack`, which is added with those of its callers that are new.
    fn place(&mut self, stack: StackId) -> u32 {
        let (code, stacks) = (self.code, &self.code.profile().stacks);
        let mut next = Some(stack);
        while let Some(id) = next.filter(|id| self.places[id.index()][0] == 0) {
            self.unplaced.push(id);
            next = self.caller(id);
        }
        let Unsorted { draft, truncated, outside, .. } = &mut self.tree;
        let add_root = |draft: &mut Draft, frame| draft.add(TOP, range_id(frame), stack.raw());
        let mut row = match next {
            Some(id) => self.places[id.index()][0] - 1,
            None if matches!(stacks.root(stack), Root::Whole | Root::Unchecked) => TOP,
            None => *truncated.get_or_insert_with(|| add_root(draft, PseudoFrame::Truncated)),
        };
        while let Some(id) = self.unplaced.pop() {
            let frame = stacks.get(id).map(|stack| FIRST_FRAME + stack.frame.raw());
            let range = frame.unwrap_or(range_id(PseudoFrame::Unknown));
            if !(code.is_narrowed() && code.is_outside(&self.ranges[range as usize])) {
                row = draft.add(row, range, id.raw());
            }
            self.places[id.index()][0] = row + 1;
        }
        if row == TOP {
            row = *outside.get_or_insert_with(|| add_root(draft, PseudoFrame::Outside));
        }
        row
    }
}

impl<'a> Unsorted<'a> {
    fn new(code: &'a Code<'a>, events: &[EventId], ranges: &Ranges, room: usize) -> Self {
        Self {
            code,
            events: events.to_vec(),
            draft: Draft::new(ranges, room),
            costs: CostTable::with_room(events.len(), room),
            truncated: None,
            outside: None,
        }
    }

    /// `exact` is set if the calls are all those of a call graph.
    pub fn finish(self, counted_calls: Vec<CountedCall>, exact: Option<Cycles>) -> StackTree<'a> {
        let unsorted_ends = exact.map(|cycles| (cycles, self.draft.ends.clone()));
        let (tree, ends, _) = self.sort();
        let exact = unsorted_ends.map(|(cycles, unsorted)| {
            let mut pairs = Vec::from_iter(unsorted.into_iter().zip(ends));
            pairs.sort_unstable();
            Exact::new(cycles, pairs.into_iter().map(|(_, row)| row).collect())
        });
        StackTree { counted_calls, exact, ..tree }
    }

    /// With what [`Draft::sort`] returns.
    pub(super) fn sort(self) -> (StackTree<'a>, Vec<u32>, Option<Vec<u32>>) {
        let (shape, ends, origins) = self.draft.sort();
        let sums = Sums::new(shape.len(), self.events.len(), &ends, |end| &self.costs[end]);
        (StackTree::new(self.code, self.events, shape, sums), ends, origins)
    }
}
