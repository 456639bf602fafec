//! What a report opens with: the project's own code first.

use super::{Cost, FlatProfile, HotLine, SortKey, StackTree, share};
use crate::{LibraryId, LibraryKind};

/// With a smaller share, as of a wrapper around what was meant, a project explains nothing.
const LEAST_PROJECT: f64 = 0.01;

/// Three readings of the same samples, so each has the same total.
#[derive(Debug)]
pub struct Overview<'a> {
    /// The most costly first. There are none if next to no cost is in or under the project.
    pub lines: Vec<HotLine>,
    /// For tables, callers and callees: see [`StackTree::fold_system_inlining`].
    pub functions: StackTree<'a>,
    /// For call trees: see [`StackTree::fold_plumbing`]. Without `lines` it is as `functions`.
    pub paths: StackTree<'a>,
}

impl<'a> Overview<'a> {
    pub fn of(stacks: &StackTree<'a>) -> Self {
        // The first needs much room while it works.
        let (paths, functions) = (stacks.fold_plumbing(), stacks.fold_system_inlining());
        let overview = Self { lines: HotLine::of_project(&paths), functions, paths };
        let matters = |(column, total): (usize, &Cost)| {
            share(weight(overview.own_lines(), column), total.weight) >= LEAST_PROJECT
        };
        if stacks.total().iter().enumerate().any(matters) {
            return overview;
        }
        Self { lines: Vec::new(), paths: stacks.fold_system_inlining(), ..overview }
    }

    /// The table of libraries, which is that of the unfolded `stacks`, and that of the functions.
    pub fn tables(&self, stacks: &StackTree<'a>) -> [FlatProfile<'a>; 2] {
        let keys: [&[_]; 2] = [&[SortKey::Library], &[SortKey::Library, SortKey::Symbol]];
        // Only CPython's cost moves to another library, and one walk is faster than two.
        if stacks.code().has_python() {
            [FlatProfile::of_tree(stacks, keys[0]), FlatProfile::of_tree(&self.functions, keys[1])]
        } else {
            FlatProfile::several(&self.functions, keys)
        }
    }

    /// The binary to build with debug information, if most of the project's cost has no source.
    pub fn lacks_lines(&self) -> Option<LibraryId> {
        let code = self.paths.code();
        let is_compiled = |id: LibraryId| code.profile().libraries[id].kind != LibraryKind::Jit;
        let bare = self.own_lines().filter(|line| {
            line.source.file.is_none() && code.library(line.symbol).is_some_and(is_compiled)
        });
        let library = code.library(bare.clone().next()?.symbol);
        library.filter(|_| weight(bare, 0) > weight(self.own_lines(), 0) / 2)
    }

    fn own_lines(&self) -> impl Iterator<Item = &HotLine> + Clone {
        self.lines.iter().filter(|line| !self.paths.code().is_system(line.symbol))
    }
}

fn weight<'l>(lines: impl Iterator<Item = &'l HotLine>, column: usize) -> u64 {
    lines.fold(0, |sum, line| sum.saturating_add(line.costs[column].weight))
}
