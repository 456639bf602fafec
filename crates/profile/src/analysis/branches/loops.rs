//! The loops of a function, from the part of its control flow graph that the records have.
//!
//! A backward jump alone tells little: compilers move rare blocks out of line, and a loop can have
//! several exits. So a loop is a strongly connected set of blocks. Without the edges to its headers,
//! where it is entered, the same search finds the loops within it (Steensgaard's loop forest).

use std::collections::{BTreeMap, BTreeSet};

use super::{BranchCount, Branches, FEWEST_RECORDS, is_tail_call, real_function};
use crate::analysis::components::strongly_connected;
use crate::analysis::{Code, SymbolId};
use crate::{BranchKind, FrameId, TakenBranch};

/// Deeper loops are not looked for, which bounds the work for any file.
const DEEPEST: usize = 32;

/// A loop, which is known by its most frequent backward jump.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loop {
    pub from: FrameId,
    pub to: FrameId,
    /// The mean for each time that it is entered, if that was seen often enough.
    pub trips: Option<f64>,
}

index_vec::define_index_type! { struct BlockId = u32; }

/// Stands for every other function.
const OUTSIDE: BlockId = BlockId::from_raw_unchecked(0);

#[derive(Clone, Copy)]
struct Edge {
    from: BlockId,
    to: BlockId,
    count: BranchCount,
    /// The frames of a backward jump.
    backward: Option<(FrameId, FrameId)>,
}

impl Branches {
    /// Those of a real function, with all that was inlined into it.
    pub fn loops(&self, code: &Code, function: SymbolId) -> Vec<Loop> {
        let (blocks, edges) = self.flow_graph(code, function);
        let mut loops = Vec::new();
        let mut open = Vec::from_iter(cycles(blocks, &edges).into_iter().map(|body| (body, 1)));
        while let Some((body, depth)) = open.pop() {
            let (inside, entries): (Vec<Edge>, Vec<Edge>) = edges
                .iter()
                .filter(|it| body.contains(&it.to))
                .partition(|it| body.contains(&it.from));
            let mut headers = BTreeSet::from_iter(entries.iter().map(|edge| edge.to));
            if headers.is_empty() {
                headers.extend(body.first());
            }
            let (closing, forward): (Vec<Edge>, Vec<Edge>) =
                inside.iter().partition(|edge| headers.contains(&edge.to));
            let inner = cycles(blocks, &forward);

            // A header that leaves the loop before it is the last block has only made the test.
            let is_test =
                |block| headers.contains(&block) && closing.iter().all(|it| it.from != block);
            let tests = edges.iter().filter(|it| is_test(it.from) && !body.contains(&it.to));
            let (entered, trips) = (sum(&entries), sum(entries.iter().chain(&closing)));
            let trips = trips.without(sum(tests)).divided_by(entered);
            let trips = trips.filter(|_| entered.seen >= FEWEST_RECORDS);

            let is_inner = |it: &Edge| {
                inner.iter().any(|body| body.contains(&it.from) && body.contains(&it.to))
            };
            let own = closing.iter().chain(forward.iter().filter(|edge| !is_inner(edge)));
            let usual = own.filter_map(|edge| Some((edge.count, edge.backward?))).max();
            loops.extend(usual.map(|(_, (from, to))| Loop { from, to, trips }));
            open.extend(inner.into_iter().filter(|_| depth < DEEPEST).map(|it| (it, depth + 1)));
        }
        loops
    }

    /// The number of blocks, which are in order of address, and the edges between them.
    fn flow_graph(&self, code: &Code, function: SymbolId) -> (usize, Vec<Edge>) {
        let address = |frame: FrameId| code.profile().frames[frame].address;
        let is_ours = |frame| real_function(code, frame) == function;
        let is_inner_jump =
            |it: &TakenBranch| it.kind.is_jump() && is_ours(it.from) && is_ours(it.to);
        // The oldest record of a sample has no block, and would count jumps more than other edges.
        let branches = self.iter(code).filter(|(it, _)| it.block_start.is_some());
        let branches =
            Vec::from_iter(branches.filter(|(it, _)| is_ours(it.from) || is_ours(it.to)));
        let jumps = branches.iter().filter(|(it, _)| is_inner_jump(it));
        let starts = jumps.flat_map(|(it, _)| [address(it.to), address(it.from).saturating_add(1)]);
        let starts = Vec::from_iter(BTreeSet::from_iter(starts.chain([0])));
        let block = |frame| BlockId::new(starts.partition_point(|&start| start <= address(frame)));

        let mut counts = BTreeMap::<_, BranchCount>::new();
        for (branch, count) in branches {
            let mut add =
                |from, to, backward| *counts.entry((from, to, backward)).or_default() += count;
            if let Some(start) = branch.block_start.filter(|_| is_ours(branch.from)) {
                for next in
                    (block(start).index() + 1..=block(branch.from).index()).map(BlockId::new)
                {
                    add(next - 1, next, None);
                }
            }
            let (from, to) = (block(branch.from), block(branch.to));
            if is_inner_jump(&branch) {
                add(from, to, (to <= from).then_some((branch.from, branch.to)));
            } else if is_ours(branch.to) && starts[to.index() - 1] == address(branch.to) {
                match branch.kind {
                    // The call was the last instruction of the block before.
                    BranchKind::Return => add(to - 1, to, None),
                    BranchKind::Call => add(OUTSIDE, to, None),
                    _ if is_tail_call(code, &branch) => add(OUTSIDE, to, None),
                    _ => {}
                }
            }
        }
        let edge = |((from, to, backward), count)| Edge { from, to, count, backward };
        (starts.len() + 1, counts.into_iter().map(edge).collect())
    }
}

/// The strongly connected sets of blocks that have an edge within them.
fn cycles(blocks: usize, edges: &[Edge]) -> Vec<BTreeSet<BlockId>> {
    let repeats = BTreeSet::from_iter(edges.iter().filter(|it| it.from == it.to).map(|it| it.to));
    let all = strongly_connected(blocks, edges.iter().map(|edge| (edge.from, edge.to)));
    let cycles = all.into_iter().filter(|body| body.len() > 1 || repeats.contains(&body[0]));
    cycles.map(BTreeSet::from_iter).collect()
}

fn sum<'e>(edges: impl IntoIterator<Item = &'e Edge>) -> BranchCount {
    let mut sum = BranchCount::default();
    edges.into_iter().for_each(|edge| sum += edge.count);
    sum
}
