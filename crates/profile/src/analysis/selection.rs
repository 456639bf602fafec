//! The samples that a filter keeps, added up by thread and stack.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::branches::SelectedBranches;
use super::cost::{self, CostTable};
use super::counted_call::CountedCall;
use super::stack_tree::Builder;
use super::timespan::{self, Timespans};
use super::{Code, Cost, Costs, Cycles, Filter, Pattern, StackTree};
use crate::{EventId, Sample, StackId, Thread, ThreadId};

/// A thread's waits follow one another. Past this many times over, as in a damaged file, they are
/// taken as instants, so that their parts cannot fill the memory.
const MOST_OVERLAP: u64 = 16;

/// What every view starts from. Making it is the only pass over the samples.
#[derive(Debug)]
pub struct Selection<'a> {
    code: &'a Code<'a>,
    filter: Filter,
    events: Vec<EventId>,
    stacks: Vec<(ThreadId, StackId)>,
    /// A row for each of `stacks`.
    costs: CostTable,
    total: Costs,
    calls: Vec<(ThreadId, CountedCall)>,
    branches: SelectedBranches,
    /// Set if the calls are all those of a call graph.
    exact: Option<Cycles>,
}

impl<'a> Selection<'a> {
    pub fn new(code: &'a Code<'a>, filter: &Filter) -> Self {
        let events = filter.selected_events(code.profile());
        let columns: Vec<Option<usize>> =
            code.profile().events.indices().map(|id| events.binary_search(&id).ok()).collect();
        let profile = code.profile();
        // Most stacks are seen in one thread only, so the first needs no hashing: each has that
        // thread, and one more than its row.
        let mut first_rows = vec![(0_u32, 0_u32); profile.stacks.id_count()];
        let mut other_rows = FxHashMap::default();
        let likely = profile.samples.len().min(profile.stacks.id_count());
        let mut stacks = Vec::with_capacity(likely);
        let mut costs = CostTable::with_room(events.len(), likely);
        let mut total = cost::zero(events.len());
        for sample in filter.samples(code) {
            let Some(column) = columns[sample.event.index()] else { continue };
            let mut add_row = || {
                stacks.push((sample.thread, sample.stack));
                costs.push_zero();
                stacks.len() as u32
            };
            let row = match &mut first_rows[sample.stack.index()] {
                first @ (_, 0) => {
                    *first = (sample.thread.raw(), add_row());
                    first.1
                }
                &mut (thread, row) if thread == sample.thread.raw() => row,
                _ => *other_rows.entry((sample.thread, sample.stack)).or_insert_with(add_row),
            };
            costs.row_mut(row as usize - 1)[column] += Cost::from(&sample);
            total[column] += Cost::from(&sample);
        }
        let counts_apply = filter.applies_to_counts() && !code.is_narrowed();
        let exact = (counts_apply && profile.graph.is_some()).then_some(filter.cycles);
        let calls = counts_apply.then(|| filter.calls(profile)).into_iter().flatten();
        let calls = calls.filter_map(|call| Some((call.thread, CountedCall::new(code, call)?)));
        Self {
            code,
            filter: filter.clone(),
            events,
            stacks,
            costs,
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
        let mut sampled = vec![false; threads.len()];
        for thread in self.stacks.iter().map(|it| it.0).chain(self.calls.iter().map(|it| it.0)) {
            sampled[thread.index()] = true;
        }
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

    /// The costs of each distinct thread and stack.
    pub fn stacks(&self) -> impl Iterator<Item = (ThreadId, StackId, &[Cost])> {
        let stacks = self.stacks.iter().enumerate();
        stacks.map(|(row, &(thread, stack))| (thread, stack, &self.costs[row]))
    }

    /// The calls that were counted, or that a call graph states.
    pub fn calls(&self) -> &[(ThreadId, CountedCall)] {
        &self.calls
    }

    /// Each sample and the column of its event, for views that need times. It reads them all again.
    pub fn samples(&self) -> impl Iterator<Item = (usize, Sample)> {
        let kept = self.filter.samples(self.code);
        kept.filter_map(|sample| Some((self.events.binary_search(&sample.event).ok()?, sample)))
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
        let stacks = self.stacks().map(|(_, stack, costs)| (stack, costs));
        let calls = self.calls.iter().map(|&(_, call)| call).collect();
        let mut builder = Builder::new(self.code, self.code.profile().stacks.id_count());
        let tree = builder.build(&self.events, stacks, calls, self.exact);
        tree.with_branches(self.branches.of(self.code.profile().threads.indices()))
    }

    /// The stacks of one column's samples, with `width` columns of other figures in place of their
    /// cost. Any further figures are dropped.
    pub(crate) fn tree_of_figures<const N: usize>(
        &self,
        column: usize,
        width: usize,
        figures: impl Fn(&Sample) -> [Cost; N],
    ) -> StackTree<'a> {
        let samples = self.samples().filter(|&(its_column, _)| its_column == column);
        let stacks = samples.map(|(_, sample)| (sample.stack, figures(&sample)));
        let mut builder = Builder::new(self.code, self.code.profile().stacks.id_count());
        builder.build(&vec![self.events[column]; width], stacks, Vec::new(), None)
    }

    /// A tree for each group of threads that has samples or counted calls, in the order of the
    /// groups' keys. `key` sees every thread of the profile, in order.
    pub fn trees_by<K: Ord>(
        &self,
        key: impl FnMut(&'a Thread) -> K,
    ) -> impl Iterator<Item = (K, StackTree<'a>)> {
        let threads = &self.code.profile().threads;
        let mut by_thread = vec![Group::default(); threads.len()];
        for (row, (thread, _)) in self.stacks.iter().enumerate() {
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
        let mut builder = Builder::new(self.code, 0);
        groups.into_iter().map(move |(key, group)| (key, self.tree_of(&mut builder, group)))
    }

    fn tree_of(&self, builder: &mut Builder<'a>, group: Group) -> StackTree<'a> {
        let stacks = group.rows.into_iter().map(|row| (self.stacks[row].1, &self.costs[row]));
        let tree = builder.build(&self.events, stacks, group.calls, self.exact);
        tree.with_branches(self.branches.of(group.threads))
    }
}

/// What some threads have of a selection.
#[derive(Clone, Default)]
struct Group {
    threads: Vec<ThreadId>,
    rows: Vec<usize>,
    calls: Vec<CountedCall>,
}
