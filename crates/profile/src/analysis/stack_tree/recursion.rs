//! Recursion through several functions spreads a cost over as many paths as it has levels.

use std::num::NonZeroU32;

use super::{StackRow, StackTree, TOP, Visit};
use crate::IndexVec;
use crate::analysis::SymbolId;

/// A frame on the folded path.
#[derive(Clone, Copy)]
struct Step {
    function: SymbolId,
    parent: u32,
}

/// The part of the folded path that can still be cut: from the last function that was new to it.
#[derive(Clone, Copy, Default)]
struct Tail {
    start: usize,
    end: usize,
}

impl StackTree<'_> {
    /// Takes the repeated rounds out of each stack: `a b a b a b c` becomes `a b c`. Only frames of
    /// functions that the stack has further out are dropped, so it keeps all that are not inlined.
    pub fn fold_rounds(mut self) -> Self {
        let parents = self.folded_parents();
        self.rows.iter_mut().for_each(|row| row.first_child = None);
        for (row, parent) in (0..).zip(parents).skip(1) {
            let first_child = &mut self.rows[parent as usize].first_child;
            let next_sibling = std::mem::replace(first_child, NonZeroU32::new(row));
            let row = &mut self.rows[row as usize];
            let is_folded = row.parent != parent;
            *row = StackRow { parent, next_sibling, is_folded, ..row.clone() };
        }
        self.add_up();
        self
    }

    fn folded_parents(&self) -> Vec<u32> {
        let mut parents = vec![TOP; self.rows.len()];
        // For each function, how often the stack has it, and its latest place on the folded path.
        let mut seen =
            IndexVec::<SymbolId, _>::from_vec(vec![(0_u32, 0); self.code.symbol_count()]);
        // Steps beyond the tail are kept, since leaving a row brings back those that it cut.
        let (mut path, mut tail) = (Vec::<Step>::new(), Tail::default());
        let mut undo = Vec::new();
        for visit in self.walk() {
            match visit {
                Visit::Enter(TOP) | Visit::Leave(TOP) => {}
                Visit::Enter(at) => {
                    let StackRow { ref sites, parent, .. } = *self.row(at);
                    let function = self.code.site(sites.start).symbol;
                    let (count, latest) = seen[function];
                    let repeats = (tail.start..tail.end).contains(&latest)
                        && path[latest].function == function;
                    let (place, parent) =
                        if repeats { (latest, path[latest].parent) } else { (tail.end, parent) };
                    let step = Step { function, parent };
                    path.resize(path.len().max(place + 1), step);
                    undo.push((function, latest, std::mem::replace(&mut path[place], step), tail));
                    tail =
                        Tail { start: if count == 0 { place } else { tail.start }, end: place + 1 };
                    (seen[function], parents[at as usize]) = ((count + 1, place), parent);
                }
                Visit::Leave(_) => {
                    let (function, latest, step, outer_tail) = undo.pop().expect("it was entered");
                    (path[tail.end - 1], tail) = (step, outer_tail);
                    seen[function] = (seen[function].0 - 1, latest);
                }
            }
        }
        parents
    }
}
