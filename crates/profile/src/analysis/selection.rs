//! The samples that a filter keeps.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::branches::SelectedBranches;
use super::cost::{self, CostTable};
use super::counted_call::CountedCall;
use super::filter::KeptStacks;
use super::stack_tree::{Builder, Sorted};
use super::timespan::{self, Timespans, Windows};
use super::{Code, Cost, Costs, Cycles, Filter, Pattern, StackCosts, StackTree, SymbolId};
use crate::batches::{batches, prefetch};
use crate::bit_set::{BitSet, RankedSet};
use crate::parallel::join;
use crate::{EventId, IndexVec, Sample, SampleIter, StackId, Thread, ThreadId};

/// A thread's waits follow one another. Past this many times over, as in a damaged file, they are
/// taken as instants, so that their parts cannot fill the memory.
const MOST_OVERLAP: u64 = 16;

/// What every view starts from. It reads the samples again for the costs of a tree.
#[derive(Debug)]
pub struct Selection<'a> {
    code: &'a Code<'a>,
    filter: Filter,
    kept: KeptStacks,
    events: Vec<EventId>,
    /// The distinct stacks, in the order of their first samples and as a set.
    stacks: Vec<StackId>,
    stack_set: RankedSet,
    /// Whether each thread has samples, and a row of costs for each.
    is_sampled: IndexVec<ThreadId, bool>,
    thread_costs: CostTable,
    /// Of each event.
    columns: IndexVec<EventId, Option<usize>>,
    total: Costs,
    calls: Vec<(ThreadId, CountedCall)>,
    branches: SelectedBranches,
    /// Set if the calls are all those of a call graph.
    exact: Option<Cycles>,
}

impl<'a> Selection<'a> {
    pub fn new(code: &'a Code<'a>, filter: &Filter) -> Self {
        let events = filter.selected_events(code.profile());
        let profile = code.profile();
        let columns: IndexVec<EventId, _> =
            profile.events.indices().map(|id| events.binary_search(&id).ok()).collect();
        let mut is_sampled = IndexVec::from_vec(vec![false; profile.threads.len()]);
        let mut thread_costs = CostTable::zero(events.len(), profile.threads.len());
        let mut stacks = Vec::with_capacity(profile.samples.len().min(profile.stacks.id_count()));
        let mut stack_set = BitSet::up_to(profile.stacks.id_count());
        let kept = filter.kept_stacks(code);
        for (column, sample) in Selected::new(code, (filter, &kept), &columns) {
            if !stack_set.contains(sample.stack.index()) {
                stack_set.insert(sample.stack.index());
                stacks.push(sample.stack);
            }
            is_sampled[sample.thread] = true;
            thread_costs.row_mut(sample.thread.index())[column] += Cost::from(&sample);
        }
        let mut total = cost::zero(events.len());
        (0..is_sampled.len()).for_each(|thread| cost::add(&mut total, &thread_costs[thread]));
        let counts_apply = filter.applies_to_counts() && !code.is_narrowed();
        let exact = (counts_apply && profile.graph.is_some()).then_some(filter.cycles);
        let calls = counts_apply.then(|| filter.calls(profile)).into_iter().flatten();
        let calls = calls.filter_map(|call| Some((call.thread, CountedCall::new(code, call)?)));
        Self {
            code,
            filter: filter.clone(),
            kept,
            events,
            stacks,
            stack_set: stack_set.into(),
            is_sampled,
            thread_costs,
            columns,
            total,
            calls: calls.collect(),
            branches: SelectedBranches::new(code, filter, counts_apply),
            exact,
        }
    }

    pub fn code(&self) -> &'a Code<'a> {
        self.code
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// The event of each column of costs.
    pub fn events(&self) -> &[EventId] {
        &self.events
    }

    pub fn total(&self) -> &[Cost] {
        &self.total
    }

    /// Whether the inclusive costs of functions come from a call graph's estimated stacks.
    pub fn is_estimated(&self) -> bool {
        self.code.profile().graph.is_some() && self.exact.is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty() && self.calls.is_empty()
    }

    /// The threads that have samples or counted calls, in the order of their ids.
    pub fn threads(&self) -> impl Iterator<Item = &'a Thread> + use<'a> {
        let threads = &self.code.profile().threads;
        let mut sampled = self.is_sampled.clone();
        self.calls.iter().for_each(|&(thread, _)| sampled[thread] = true);
        threads.iter().zip(sampled).filter_map(|(thread, sampled)| sampled.then_some(thread))
    }

    /// How often the functions that `name` means were called, if that was counted.
    pub fn calls_of(&self, name: &Pattern) -> Option<u64> {
        let counts = self.calls_by_function();
        let meant = self.code.meant_by(name, counts.keys().copied());
        meant.iter().map(|symbol| counts[symbol]).reduce(u64::saturating_add)
    }

    /// For each function whose calls were counted.
    pub(crate) fn calls_by_function(&self) -> BTreeMap<SymbolId, u64> {
        let (calls, mut counts) = (self.filter.calls(self.code.profile()), BTreeMap::new());
        for call in calls.filter_map(|call| CountedCall::new(self.code, call)) {
            let count: &mut u64 = counts.entry(call.callee.symbol).or_default();
            *count = count.saturating_add(call.count);
        }
        counts
    }

    /// The costs of each thread that has samples.
    pub(super) fn thread_costs(&self) -> impl Iterator<Item = (ThreadId, &[Cost])> {
        let sampled = self.is_sampled.indices().filter(|&thread| self.is_sampled[thread]);
        sampled.map(|thread| (thread, &self.thread_costs[thread.index()]))
    }

    /// The distinct stacks, in the order of their first samples.
    pub fn stacks(&self) -> &[StackId] {
        &self.stacks
    }

    /// The place of one of them in order of id.
    #[inline]
    pub(super) fn rank(&self, stack: StackId) -> usize {
        self.stack_set.rank(stack.index())
    }

    /// The calls that were counted, or that a call graph states.
    pub fn calls(&self) -> &[(ThreadId, CountedCall)] {
        &self.calls
    }

    /// Each sample and the column of its event.
    #[inline]
    pub fn samples(&self) -> impl Iterator<Item = (usize, Sample)> {
        Selected::new(self.code, (&self.filter, &self.kept), &self.columns)
    }

    /// The same, with the number of each one's slot of `step` nanoseconds. A wait is divided among
    /// the slots that it lasted, as a filter of those times would divide it.
    pub fn samples_in_slots(&self, step: u64) -> impl Iterator<Item = (usize, u64, Sample)> {
        let spans = Timespans::of(self.code.profile());
        let mut covered: FxHashMap<(usize, ThreadId), u64> = FxHashMap::default();
        self.samples().flat_map(move |(column, sample)| {
            let mut span = spans.span(&sample);
            if !span.is_empty() {
                let covered = covered.entry((column, sample.thread)).or_default();
                if *covered / MOST_OVERLAP > sample.time {
                    span.start = span.end;
                }
                *covered = covered.saturating_add(span.end - span.start);
            }
            (span.start / step..=span.end / step).filter_map(move |slot| {
                let window = slot * step..(slot * step).saturating_add(step);
                Some((column, slot, timespan::clip(&sample, &span, &window)?))
            })
        })
    }

    /// The samples of all events, within these windows in place of the filter's.
    pub(super) fn samples_within(&self, windows: Windows) -> impl Iterator<Item = Sample> {
        self.filter.samples_within(self.code, &self.kept, windows)
    }

    /// The stacks of all threads together.
    pub fn tree(&self) -> StackTree<'a> {
        let tree = self.tree_with(&self.events, || self.costs());
        let calls = self.calls.iter().map(|&(_, call)| call).collect();
        let tree = tree.with_calls(calls, self.branches.of(self.code.profile().threads.indices()));
        let Some(cycles) = self.exact else { return tree };
        tree.with_exact_costs(cycles, Builder::new(self.code).into_draft(&self.stacks))
    }

    /// The stacks, with `width` columns of other figures in place of the cost of one column's samples.
    /// Any further figures are dropped.
    pub(crate) fn tree_of_figures<const N: usize>(
        &self,
        column: usize,
        width: usize,
        figures: impl Fn(&Sample) -> [Cost; N] + Sync,
    ) -> StackTree<'a> {
        self.tree_with(&vec![self.events[column]; width], || {
            let mut costs = CostTable::zero(width, self.stacks.len());
            for batch in batches(self.samples().filter(|&(its_column, _)| its_column == column)) {
                prefetch(
                    batch.iter().map(|(_, sample)| costs[self.rank(sample.stack)].first().copied()),
                );
                for (_, sample) in batch {
                    cost::add(costs.row_mut(self.rank(sample.stack)), figures(&sample));
                }
            }
            costs
        })
    }

    /// A row for each stack, by [rank](Self::rank).
    pub(super) fn costs(&self) -> CostTable {
        let mut costs = CostTable::zero(self.events.len(), self.stacks.len());
        let samples =
            self.samples().map(|(column, it)| (self.rank(it.stack), column, (&it).into()));
        batches(samples).for_each(|batch| costs.add_batch(&batch));
        costs
    }

    fn tree_with(
        &self,
        events: &[EventId],
        costs: impl FnOnce() -> CostTable + Send,
    ) -> StackTree<'a> {
        let rows = || Builder::new(self.code).into_draft(&self.stacks).sort();
        let (rows, costs) = join(self.code.profile().samples.len(), rows, costs);
        self.tree_of(events, rows, &costs)
    }

    /// The ends of `rows` begin with the stacks, and `costs` are by rank.
    pub(super) fn tree_of(
        &self,
        events: &[EventId],
        rows: Sorted,
        costs: &CostTable,
    ) -> StackTree<'a> {
        let costs_of =
            |end| self.stacks.get(end).map_or(&[][..], |&stack| &costs[self.rank(stack)]);
        StackTree::of_rows(self.code, events, rows, costs_of)
    }

    /// A tree for each group of threads that has samples or counted calls, in the order of the
    /// groups' keys. `key` sees every thread of the profile, in order.
    pub fn trees_by<K: Ord>(
        &self,
        key: impl FnMut(&'a Thread) -> K,
    ) -> impl Iterator<Item = (K, StackTree<'a>)> {
        let threads = &self.code.profile().threads;
        let mut by_thread = vec![Group::default(); threads.len()];
        let costs = StackCosts::of(self);
        for (row, (thread, ..)) in costs.iter().enumerate() {
            by_thread[thread.index()].rows.push(row);
        }
        for &(thread, call) in &self.calls {
            by_thread[thread.index()].calls.push(call);
        }
        let mut groups: BTreeMap<K, Group> = BTreeMap::new();
        let keys = threads.iter().map(key).zip(threads.indices());
        for ((key, thread), Group { rows, calls, .. }) in keys.zip(by_thread) {
            if !rows.is_empty() || !calls.is_empty() {
                let group = groups.entry(key).or_default();
                group.threads.push(thread);
                group.rows.extend(rows);
                group.calls.extend(calls);
            }
        }
        let mut builder = Builder::new(self.code);
        groups.into_iter().map(move |(key, Group { threads, rows, calls })| {
            let stacks = Vec::from_iter(rows.iter().map(|&row| costs.get(row).1));
            let sorted = builder.draft(&stacks).sort();
            let tree =
                StackTree::of_rows(self.code, &self.events, sorted, |at| costs.get(rows[at]).2);
            let tree = tree.with_calls(calls, self.branches.of(threads));
            let Some(cycles) = self.exact else { return (key, tree) };
            (key, tree.with_exact_costs(cycles, builder.draft(&stacks)))
        })
    }
}

/// The samples that a filter keeps, each with the column of its event.
struct Selected<'a> {
    all: SampleIter<'a>,
    /// In their place, if the filter tests more than the event.
    filtered: Option<Box<dyn Iterator<Item = Sample> + 'a>>,
    columns: &'a IndexVec<EventId, Option<usize>>,
}

impl<'a> Selected<'a> {
    fn new(
        code: &'a Code,
        (filter, kept): (&Filter, &'a KeptStacks),
        columns: &'a IndexVec<EventId, Option<usize>>,
    ) -> Self {
        let filtered = filter.tests_samples().then(|| Box::new(filter.samples(code, kept)) as _);
        Self { all: code.profile().samples.iter(), filtered, columns }
    }
}

impl Iterator for Selected<'_> {
    type Item = (usize, Sample);

    /// It must be inlined, as [`SampleIter`] is.
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let sample = match &mut self.filtered {
                Some(filtered) => filtered.next()?,
                None => self.all.next()?,
            };
            if let Some(column) = self.columns[sample.event] {
                return Some((column, sample));
            }
        }
    }
}

/// What some threads have of a selection.
#[derive(Clone, Default)]
struct Group {
    threads: Vec<ThreadId>,
    rows: Vec<usize>,
    calls: Vec<CountedCall>,
}
