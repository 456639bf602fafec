//! What a report opens with: the project's own code first.

use super::{Code, FlatProfile, HotLine, Site, SortKey, StackTree, cost, share};
use crate::{LibraryId, LibraryKind};

/// With a smaller share, as of a wrapper around what was meant, a project explains nothing.
const LEAST_PROJECT: f64 = 0.01;

/// Two readings of the same samples, so each has the same total. Tables, callers and callees have a
/// third: see [`StackTree::fold_system_inlining`].
#[derive(Debug)]
pub struct Overview<'a> {
    /// The most costly first. There are none if next to no cost is in or under the project.
    pub lines: Vec<HotLine>,
    /// For call trees: see [`StackTree::fold_plumbing`]. Without `lines` it is as for the tables.
    pub paths: StackTree<'a>,
}

impl<'a> Overview<'a> {
    /// The keys of the table of libraries, and of that of functions.
    pub const TABLES: [&'static [SortKey]; 2] =
        [&[SortKey::Library], &[SortKey::Library, SortKey::Symbol]];

    /// It takes the tree, whose memory the fold needs.
    pub fn of(stacks: StackTree<'a>) -> Self {
        Self::beside(stacks, |_| ()).0
    }

    /// The same with its tables. That of the libraries is as for the unfolded `stacks`.
    pub fn with_tables(stacks: StackTree<'a>) -> (Self, [FlatProfile<'a>; 2]) {
        Self::beside(stacks, tables)
    }

    fn beside<T: Send>(stacks: StackTree<'a>, read: fn(&StackTree<'a>) -> T) -> (Self, T) {
        if !Self::has_project(&stacks) {
            let outcome = read(&stacks);
            return (Self { lines: Vec::new(), paths: stacks.fold_system_inlining() }, outcome);
        }
        let (paths, outcome) = stacks.fold_plumbing(read);
        (Self { lines: HotLine::of_project(&paths), paths }, outcome)
    }

    /// Whether the overview of `stacks` has lines.
    pub fn has_project(stacks: &StackTree) -> bool {
        let mut costs = cost::zero(stacks.events().len());
        let entries =
            stacks.outermost_rows(|row| stacks.sites(row).any(|it| stacks.is_project(it)));
        entries.for_each(|row| cost::add(&mut costs, stacks.inclusive(row)));
        let mut columns = costs.iter().zip(stacks.total());
        columns.any(|(cost, total)| share(cost.weight, total.weight) >= LEAST_PROJECT)
    }

    /// If not, [`Self::lacks_lines`] is `None` whatever the samples are.
    pub fn may_lack_lines(code: &Code) -> bool {
        let is_bare = |site: &Site| site.source.file.is_none() && !code.is_system(site.symbol);
        code.sites().iter().any(is_bare)
    }

    /// The binary to build with debug information, if most of the project's cost has no source.
    pub fn lacks_lines(&self) -> Option<LibraryId> {
        let code = self.paths.code();
        let is_compiled = |id: LibraryId| code.profile().libraries[id].kind != LibraryKind::Jit;
        let bare = self.own_lines().filter(|line| {
            line.source.file.is_none() && code.library(line.symbol).is_some_and(is_compiled)
        });
        let library = code.library(bare.clone().next()?.symbol);
        library.filter(|_| weight(bare) > weight(self.own_lines()) / 2)
    }

    fn own_lines(&self) -> impl Iterator<Item = &HotLine> + Clone {
        self.lines.iter().filter(|line| !self.paths.code().is_system(line.symbol))
    }
}

fn tables<'a>(stacks: &StackTree<'a>) -> [FlatProfile<'a>; 2] {
    let keys = Overview::TABLES;
    // Only CPython's cost moves to another row and library. Without it, no folded tree is needed.
    if !stacks.code().has_python() {
        return FlatProfile::of_sites(stacks, keys, |site, sites| {
            stacks.outlasts_fold(site, sites)
        });
    }
    let functions = FlatProfile::of_tree(&stacks.fold_system_inlining(), keys[1]);
    [FlatProfile::of_tree(stacks, keys[0]), functions]
}

fn weight<'l>(lines: impl Iterator<Item = &'l HotLine>) -> u64 {
    lines.fold(0, |sum, line| sum.saturating_add(line.costs[0].weight))
}
