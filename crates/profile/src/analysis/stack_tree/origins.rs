//! What a fold made of each stack, for a viewer that chooses samples by itself.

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
    /// In the last frame of `stack`, with `inner` levels of inlining within it.
    Frame { stack: StackId, inner: u32 },
}

/// A folded tree, in terms of the one that it was made from.
#[derive(Clone, Copy, Debug)]
pub struct Fold<'t> {
    pub unfolded: &'t StackTree<'t>,
    pub folded: &'t StackTree<'t>,
}

impl<'a> StackTree<'a> {
    /// The stacks of `selection`, and without cost any `others`, so that those are folded too.
    pub fn with_stacks(selection: &Selection<'a>, others: &[StackId]) -> Self {
        let (code, own) = (selection.code(), selection.stacks().map(|(_, id, costs)| (id, costs)));
        let stacks = own.chain(others.iter().map(|&id| (id, &[][..])));
        let mut builder = Builder::new(code, code.profile().stacks.id_count());
        builder.build(selection.events(), stacks, Vec::new(), None)
    }
}

impl Fold<'_> {
    /// Each function that is kept, and its caller after the fold.
    pub fn callers(self) -> impl Iterator<Item = (Origin, Origin)> {
        self.folded.rows.iter().flat_map(move |row| {
            row.sites.clone().map(move |site| {
                let caller = if site == row.sites.start {
                    self.end_of(row.parent)
                } else {
                    self.origin(row.origin, site - 1)
                };
                (self.origin(row.origin, site), caller)
            })
        })
    }

    /// Each function in which samples end, and the one that has their cost after the fold.
    pub fn ends(self) -> impl Iterator<Item = (Origin, Origin)> {
        self.folded.ends.iter().map(move |&(old, new)| {
            (self.origin(old, self.unfolded.row(old).sites.end - 1), self.end_of(new))
        })
    }

    fn end_of(self, folded: u32) -> Origin {
        let row = self.folded.row(folded);
        if folded == TOP { Origin::Top } else { self.origin(row.origin, row.sites.end - 1) }
    }

    fn origin(self, unfolded: u32, site: u32) -> Origin {
        if site == PseudoFrame::Truncated as u32 || site == PseudoFrame::Outside as u32 {
            return Origin::Root(self.unfolded.code.site(site).symbol);
        }
        let row = self.unfolded.row(unfolded);
        Origin::Frame { stack: StackId::from_raw(row.origin), inner: row.sites.end - 1 - site }
    }
}
