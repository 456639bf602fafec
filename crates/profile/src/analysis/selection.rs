//! The samples that a filter keeps.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::branches::SelectedBranches;
use super::cost::{self, CostTable};
use super::counted_call::CountedCall;
use super::stack_tree::Builder;
use super::timespan::{self, Timespans};
use super::{Code, Cost, Costs, Cycles, Filter, Pattern, StackCosts, StackTree};
use crate::{EventId, IndexVec, Sample, StackId, Thread, ThreadId};

/// A thread's waits follow one another. Past this many times over, as in a damaged file, they are
/// taken as instants, so that their parts cannot fill the memory.
const MOST_OVERLAP: u64 = 16;

/// What every view starts from. It holds only sums, and reads the samples again for a tree.
#[derive(Debug)]
pub struct Selection<'a> {
    code: &'a Code<'a>,
    filter: Filter,
    events: Vec<EventId>,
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
        for sample in filter.samples(code) {
            let Some(column) = columns[sample.event] else { continue };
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
            events,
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
        !self.is_sampled.iter().any(|&it| it) && self.calls.is_empty()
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
        let calls = self.filter.calls(self.code.profile());
        let calls = Vec::from_iter(calls.filter_map(|call| CountedCall::new(self.code, call)));
        let counted = BTreeSet::from_iter(calls.iter().map(|call| call.callee.symbol));
        let meant = self.code.meant_by(name, counted.iter().copied());
        let calls = calls.iter().filter(|call| meant.contains(&call.callee.symbol));
        calls.map(|call| call.count).reduce(u64::saturating_add)
    }

    /// The costs of each thread that has samples.
    pub(super) fn thread_costs(&self) -> impl Iterator<Item = (ThreadId, &[Cost])> {
        let sampled = self.is_sampled.indices().filter(|&thread| self.is_sampled[thread]);
        sampled.map(|thread| (thread, &self.thread_costs[thread.index()]))
    }

    /// The distinct stacks, in the order of their first samples.
    pub fn stacks(&self) -> Vec<StackId> {
        let mut is_seen = vec![false; self.code.profile().stacks.id_count()];
        let stacks = self.samples().map(|(_, sample)| sample.stack);
        stacks.filter(|stack| !std::mem::replace(&mut is_seen[stack.index()], true)).collect()
    }

    /// The calls that were counted, or that a call graph states.
    pub fn calls(&self) -> &[(ThreadId, CountedCall)] {
        &self.calls
    }

    /// Each sample and the column of its event.
    #[inline]
    pub fn samples(&self) -> impl Iterator<Item = (usize, Sample)> {
        let kept = self.filter.samples(self.code);
        kept.filter_map(|sample| Some((self.columns[sample.event]?, sample)))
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

    /// The stacks of all threads together.
    pub fn tree(&self) -> StackTree<'a> {
        let mut builder = self.builder(&self.events);
        self.add_to(&mut builder);
        let calls = self.calls.iter().map(|&(_, call)| call).collect();
        let tree = builder.into_tree().finish(calls, self.exact);
        tree.with_branches(self.branches.of(self.code.profile().threads.indices()))
    }

    /// For one tree of all threads.
    pub(super) fn builder(&self, events: &[EventId]) -> Builder<'a> {
        Builder::new(self.code, events, self.code.profile().stacks.id_count())
    }

    pub(super) fn add_to(&self, builder: &mut Builder) {
        for (column, sample) in self.samples() {
            builder.costs(sample.stack)[column] += Cost::from(&sample);
        }
    }

    /// The stacks of one column's samples, with `width` columns of other figures in place of their
    /// cost. Any further figures are dropped.
    pub(crate) fn tree_of_figures<const N: usize>(
        &self,
        column: usize,
        width: usize,
        figures: impl Fn(&Sample) -> [Cost; N],
    ) -> StackTree<'a> {
        let mut builder = self.builder(&vec![self.events[column]; width]);
        for (_, sample) in self.samples().filter(|&(its_column, _)| its_column == column) {
            cost::add(builder.costs(sample.stack), figures(&sample));
        }
        builder.into_tree().finish(Vec::new(), None)
    }

    /// A tree for each group of threads that has samples or counted calls, in the order of the
    /// groups' keys. `key` sees every thread of the profile, in order.
    pub fn trees_by<K: Ord>(
        &self,
        key: impl FnMut(&'a Thread) -> K,
    ) -> impl Iterator<Item = (K, StackTree<'a>)> {
        let threads = &self.code.profile().threads;
        let mut by_thread = vec![Group::default(); threads.len()];
        let stacks = StackCosts::of(self);
        for (row, (thread, ..)) in stacks.iter().enumerate() {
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
        let mut builder = Builder::new(self.code, &self.events, 0);
        groups.into_iter().map(move |(key, group)| {
            let rows = || group.rows.iter().map(|&row| stacks.get(row));
            rows().for_each(|(_, stack, costs)| cost::add(builder.costs(stack), costs));
            let tree = builder.take_tree(rows().map(|(_, stack, _)| stack));
            let tree = tree.finish(group.calls, self.exact);
            (key, tree.with_branches(self.branches.of(group.threads)))
        })
    }
}

/// What some threads have of a selection.
#[derive(Clone, Default)]
struct Group {
    threads: Vec<ThreadId>,
    rows: Vec<usize>,
    calls: Vec<CountedCall>,
}
