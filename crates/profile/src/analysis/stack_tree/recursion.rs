//! Recursion through several functions spreads a cost over as many paths as it has levels.

use super::shape::{self, Shape};
use super::{StackTree, TOP, Visit};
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
    pub fn fold_rounds(self) -> Self {
        let (parents, moved) = self.folded_parents();
        if moved.is_empty() {
            return self;
        }
        let mut ends = Vec::from_iter(self.sampled_rows());
        let (ranges, range_ids) = self.shape.into_sites();
        let sizes = shape::subtree_sizes(&parents, vec![1; parents.len()]);
        let (shape, places) = Shape::sort(ranges, range_ids, parents, sizes);
        ends.iter_mut().for_each(|end| *end = places[*end as usize]);
        let folded_rounds = moved.into_iter().map(|row| places[row as usize]).collect();
        let sums = self.sums.moved(shape.len(), &ends);
        Self { folded_rounds, ..Self::new(self.code, self.events, shape, sums) }
    }

    /// The new parent of each row, and the rows for which that is not the old one.
    fn folded_parents(&self) -> (Vec<u32>, Vec<u32>) {
        let (mut parents, mut moved) = (vec![TOP; self.shape.len() as usize], Vec::new());
        // For each function, how often the stack has it, and its latest place on the folded path.
        let mut seen =
            IndexVec::<SymbolId, _>::from_vec(vec![(0_u32, 0); self.code.symbol_count()]);
        // Steps beyond the tail are kept, since leaving a row brings back those that it cut.
        let (mut path, mut tail) = (Vec::<Step>::new(), Tail::default());
        let mut undo: Vec<(u32, SymbolId, usize, Step, Tail)> = Vec::new();
        for visit in self.walk() {
            match visit {
                Visit::Enter(TOP) | Visit::Leave(TOP) => {}
                Visit::Enter(at) => {
                    let caller = undo.last().map_or(TOP, |&(row, ..)| row);
                    let function = self.code.site(self.sites(at).start).symbol;
                    let (count, latest) = seen[function];
                    let repeats = (tail.start..tail.end).contains(&latest)
                        && path[latest].function == function;
                    let (place, parent) =
                        if repeats { (latest, path[latest].parent) } else { (tail.end, caller) };
                    moved.extend((parent != caller).then_some(at));
                    let step = Step { function, parent };
                    path.resize(path.len().max(place + 1), step);
                    undo.push((
                        at,
                        function,
                        latest,
                        std::mem::replace(&mut path[place], step),
                        tail,
                    ));
                    tail =
                        Tail { start: if count == 0 { place } else { tail.start }, end: place + 1 };
                    (seen[function], parents[at as usize]) = ((count + 1, place), parent);
                }
                Visit::Leave(_) => {
                    let (_, function, latest, step, outer_tail) =
                        undo.pop().expect("it was entered");
                    (path[tail.end - 1], tail) = (step, outer_tail);
                    seen[function] = (seen[function].0 - 1, latest);
                }
            }
        }
        (parents, moved)
    }
}
