//! Makes trees of the stacks of a profile.

use std::cell::OnceCell;

use super::{StackTree, TOP};
use crate::analysis::counted_call::CountedCall;
use crate::analysis::{Code, Cost, Cycles, PseudoFrame};
use crate::{EventId, Root, StackId, Stacks};

const UNPLACED: u32 = u32::MAX;

/// Builds trees. Each costs only as much as its own stacks, however many others the profile has.
pub struct Builder<'a> {
    code: &'a Code<'a>,
    /// The row of each stack in the tree under way, or [`UNPLACED`].
    rows: Vec<u32>,
    room: usize,
    placed: Vec<StackId>,
    truncated: Option<u32>,
    outside: Option<u32>,
}

impl<'a> Builder<'a> {
    /// Each tree starts with `room` for so many rows, since growing would copy them.
    pub fn new(code: &'a Code<'a>, room: usize) -> Self {
        let rows = vec![UNPLACED; code.profile().stacks.id_count()];
        Self { code, room, rows, placed: Vec::with_capacity(room), truncated: None, outside: None }
    }

    pub fn build(
        &mut self,
        events: &[EventId],
        stacks: impl Iterator<Item = (StackId, impl AsRef<[Cost]>)>,
        counted_calls: Vec<CountedCall>,
        exact: Option<Cycles>,
    ) -> StackTree<'a> {
        let mut tree = StackTree {
            counted_calls,
            exact: exact.map(|cycles| (cycles, OnceCell::new())),
            ..StackTree::empty(self.code, events, self.room)
        };
        for (stack, costs) in stacks {
            let row = self.place(&mut tree, stack);
            tree.add_cost(row, costs.as_ref());
        }
        tree.add_up();
        for stack in self.placed.drain(..) {
            self.rows[stack.index()] = UNPLACED;
        }
        (self.truncated, self.outside) = (None, None);
        tree
    }

    /// The row of `stack`, which is added with those of its callers that are new.
    fn place(&mut self, tree: &mut StackTree, stack: StackId) -> u32 {
        let stacks = &self.code.profile().stacks;
        let known = self.placed.len();
        let mut next = Some(stack);
        while let Some(id) = next.filter(|id| self.rows[id.index()] == UNPLACED) {
            self.placed.push(id);
            next = stacks.get(id).map(|row| row.parent).filter(|id| id.index() >= Stacks::ROOTS);
        }
        let mut row = match (next, stacks.root(stack)) {
            (Some(id), _) => self.rows[id.index()],
            (None, Root::Whole | Root::Unchecked) => TOP,
            (None, Root::Truncated(_)) => *self.truncated.get_or_insert_with(|| {
                tree.add_row(TOP, PseudoFrame::Truncated.sites(), stack.raw())
            }),
        };
        for &id in self.placed[known..].iter().rev() {
            let sites = stacks.get(id).map(|stack| self.code.sites_of(stack.frame));
            let sites = sites.unwrap_or(PseudoFrame::Unknown.sites());
            if !self.code.is_outside(&sites) {
                row = tree.add_row(row, sites, id.raw());
            }
            self.rows[id.index()] = row;
        }
        if row == TOP {
            row = *self.outside.get_or_insert_with(|| {
                tree.add_row(TOP, PseudoFrame::Outside.sites(), stack.raw())
            });
        }
        row
    }
}
