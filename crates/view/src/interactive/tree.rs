//! Call trees that open and close.

use crossterm::style::Stylize;
use rprof_profile::analysis::{Branch, CallTree, SymbolId, share};
use rustc_hash::FxHashMap;

use crate::rows::ListRow;

/// Which branches are open. A branch is known by its parent's number and its function.
#[derive(Default)]
pub struct Folds(FxHashMap<(usize, SymbolId), Fold>);

struct Fold {
    number: usize,
    is_open: bool,
}

const ROOT: usize = 0;

impl Folds {
    /// Opens the way to the end of `path`, and opens or closes that.
    pub fn set(&mut self, path: &[SymbolId], is_open: bool) {
        let mut parent = ROOT;
        for (depth, &symbol) in path.iter().enumerate() {
            let number = self.0.len() + 1;
            let fold = self.0.entry((parent, symbol)).or_insert(Fold { number, is_open });
            fold.is_open = is_open || depth + 1 < path.len();
            parent = fold.number;
        }
    }

    pub fn rename(&mut self, new: impl Fn(SymbolId) -> SymbolId) {
        self.0 = self.0.drain().map(|((parent, it), fold)| ((parent, new(it)), fold)).collect();
    }

    pub fn rows(&self, tree: CallTree) -> Vec<ListRow> {
        let whole = tree.stacks.total().first().map_or(0, |cost| cost.weight);
        let under = |parent: Option<&Branch>, number: usize, depth: usize| {
            let total = parent.map(|parent| parent.total[0].weight);
            tree.branches(parent).into_iter().rev().map(move |it| (it, number, depth, total))
        };
        let mut pending: Vec<_> = under(None, ROOT, 0).collect();
        let mut rows = Vec::new();
        while let Some((branch, number, depth, parent)) = pending.pop() {
            let fold = self.0.get(&(number, branch.symbol)).filter(|fold| fold.is_open);
            let mark = match fold {
                _ if branch.is_end() => "  ",
                Some(_) => "▾ ",
                None => "▸ ",
            };
            rows.push(ListRow {
                costs: Some([branch.own[0].weight, branch.total[0].weight]),
                parent,
                heat: share(branch.own[0].weight, whole),
                depth,
                text: mark.to_owned().dark_cyan().into(),
                symbol: Some(branch.symbol),
                inlined: branch.inlined,
                tail_call: branch.tail_call,
                recursive: branch.recursive,
                ..ListRow::default()
            });
            pending
                .extend(fold.into_iter().flat_map(|it| under(Some(&branch), it.number, depth + 1)));
        }
        rows
    }
}

/// The functions from a root down to a row.
pub fn path_to(rows: &[ListRow], row: usize) -> Vec<SymbolId> {
    let mut depth = usize::MAX;
    let is_above = |row: &&ListRow| {
        let is_above = row.depth < depth;
        depth = depth.min(row.depth);
        is_above
    };
    let upward = rows.iter().take(row + 1).rev().filter(is_above).filter_map(|row| row.symbol);
    upward.collect::<Vec<_>>().into_iter().rev().collect()
}

/// The row for as much of `path` as there is.
pub fn find(rows: &[ListRow], path: &[SymbolId]) -> usize {
    let (mut found, mut depth) = (0, 0);
    for (index, row) in rows.iter().enumerate() {
        if row.depth < depth {
            break;
        } else if row.depth == depth && row.symbol.as_ref() == path.get(depth) {
            (found, depth) = (index, depth + 1);
        }
    }
    found
}
