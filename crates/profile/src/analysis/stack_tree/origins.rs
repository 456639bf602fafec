//! What a fold made of each stack, for a viewer that chooses samples by itself.

use super::draft::Draft;
use super::{Builder, StackTree, TOP};
use crate::StackId;
use crate::analysis::{PseudoFrame, Selection, SymbolId};

/// One function's place in the unfolded stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Above all stacks.
    Top,
    /// A pseudo-frame with which stacks begin.
    Root(SymbolId),
    /// In the last frame of the stack with this label, with `inner` levels of inlining within it.
    Frame { label: u32, inner: u32 },
}

/// A tree that has a label for the stack of each of its rows: at first, its id.
pub struct Unfolded<'a> {
    pub tree: StackTree<'a>,
    labels: Vec<u32>,
}

/// The rows of a folded tree, in terms of the one that it was made from.
pub struct Fold<'t> {
    unfolded: &'t Unfolded<'t>,
    draft: Draft,
    origins: Vec<u32>,
}

impl<'a> Unfolded<'a> {
    /// `stacks` begin with those of `selection`. Any others have no cost, and are folded too.
    pub fn new(selection: &Selection<'a>, stacks: &[StackId]) -> Self {
        let mut rows = Builder::new(selection.code()).into_draft_with_origins(stacks).sort();
        let labels = rows.origins.take().expect("they were asked for");
        Self { tree: selection.tree_of(selection.events(), rows, &selection.costs()), labels }
    }

    /// Replaces the ids.
    pub fn label_stacks(&mut self, label: impl Fn(StackId) -> u32) {
        self.labels.iter_mut().for_each(|id| *id = label(StackId::from_raw(*id)));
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
        Origin::Frame {
            label: self.labels[row as usize],
            inner: self.tree.sites(row).end - 1 - site,
        }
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
