//! What a fold made of each stack, for a viewer that chooses samples by itself.

use super::draft::Draft;
use super::{StackTree, TOP};
use crate::StackId;
use crate::analysis::{PseudoFrame, Selection, SymbolId};

/// One function's place in the unfolded stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Above all stacks.
    Top,
    /// A pseudo-frame with which stacks begin.
    Root(SymbolId),
    /// In the last frame of `stack`, with `inner` levels of inlining within it.
    Frame { stack: StackId, inner: u32 },
}

/// A tree that knows the stack of each of its rows.
pub struct Unfolded<'a> {
    pub tree: StackTree<'a>,
    stacks: Vec<u32>,
}

/// The rows of a folded tree, in terms of the one that it was made from.
pub struct Fold<'t> {
    unfolded: &'t Unfolded<'t>,
    draft: Draft,
    origins: Vec<u32>,
}

impl<'a> Unfolded<'a> {
    /// The stacks of `selection`, and without cost any `others`, so that those are folded too.
    pub fn new(selection: &Selection<'a>, others: &[StackId]) -> Self {
        let mut builder = selection.builder(selection.events()).with_origins();
        selection.add_to(&mut builder);
        others.iter().for_each(|&stack| _ = builder.costs(stack));
        let (tree, _, stacks) = builder.into_tree().sort();
        Self { tree, stacks: stacks.expect("they were asked for") }
    }

    /// See [`StackTree::fold_system_inlining`].
    pub fn fold_system_inlining(&self) -> Fold<'_> {
        self.fold(StackTree::without_system_inlining)
    }

    /// See [`StackTree::fold_plumbing`].
    pub fn fold_plumbing(&self) -> Fold<'_> {
        self.fold(StackTree::without_plumbing)
    }

    fn fold(&self, fill: fn(&StackTree<'a>, Draft) -> Draft) -> Fold<'_> {
        let mut draft = fill(&self.tree, Draft::like(&self.tree.shape).with_origins());
        Fold { unfolded: self, origins: draft.origins.take().expect("they were asked for"), draft }
    }

    fn origin(&self, row: u32, site: u32) -> Origin {
        if site == PseudoFrame::Truncated as u32 || site == PseudoFrame::Outside as u32 {
            return Origin::Root(self.tree.code.site(site).symbol);
        }
        let stack = StackId::from_raw(self.stacks[row as usize]);
        Origin::Frame { stack, inner: self.tree.sites(row).end - 1 - site }
    }
}

impl Fold<'_> {
    /// Each function that is kept, and its caller after the fold.
    pub fn callers(&self) -> impl Iterator<Item = (Origin, Origin)> {
        let kept = (0..).zip(self.draft.sizes()).filter(|&(_, size)| size > 0);
        kept.flat_map(move |(row, _)| {
            let sites = self.draft.sites(row);
            sites.clone().map(move |site| {
                let caller = if site == sites.start {
                    self.end_of(self.draft.parents[row as usize])
                } else {
                    self.origin(row, site - 1)
                };
                (self.origin(row, site), caller)
            })
        })
    }

    /// Each function in which samples end, and the one that has their cost after the fold.
    pub fn ends(&self) -> impl Iterator<Item = (Origin, Origin)> {
        let tree = &self.unfolded.tree;
        tree.sampled_rows().zip(&self.draft.ends).map(move |(old, &new)| {
            (self.unfolded.origin(old, tree.sites(old).end - 1), self.end_of(new))
        })
    }

    fn end_of(&self, row: u32) -> Origin {
        if row == TOP { Origin::Top } else { self.origin(row, self.draft.sites(row).end - 1) }
    }

    fn origin(&self, row: u32, site: u32) -> Origin {
        self.unfolded.origin(self.origins[row as usize], site)
    }
}
