//! The cycles of a directed graph.

use index_vec::Idx;

use crate::IndexVec;

/// The strongly connected components, by Kosaraju's two searches.
pub fn strongly_connected<I: Idx>(
    count: usize,
    edges: impl Iterator<Item = (I, I)>,
) -> Vec<Vec<I>> {
    let mut successors = IndexVec::<I, _>::from_vec(vec![Vec::new(); count]);
    let mut predecessors = successors.clone();
    for (from, to) in edges {
        successors[from].push(to);
        predecessors[to].push(from);
    }
    // Gives what can be reached from `start` and was not seen before, each after what it leads to.
    let search = |start: I, edges: &mut IndexVec<I, Vec<_>>, seen: &mut [bool]| {
        let mut is_new = |node: &I| !std::mem::replace(&mut seen[node.index()], true);
        let mut path = Vec::from_iter(Some(start).filter(&mut is_new));
        let mut finished = Vec::new();
        while let Some(&node) = path.last() {
            match edges[node].pop() {
                Some(next) => path.extend(Some(next).filter(&mut is_new)),
                None => finished.extend(path.pop()),
            }
        }
        finished
    };
    let mut seen = vec![false; count];
    let starts = (0..count).map(I::from_usize);
    let order: Vec<_> =
        starts.flat_map(|start| search(start, &mut successors, &mut seen)).collect();
    seen.fill(false);
    let groups = order.into_iter().rev().map(|start| search(start, &mut predecessors, &mut seen));
    groups.filter(|group| !group.is_empty()).collect()
}
