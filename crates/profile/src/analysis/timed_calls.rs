//! How long the calls of a function took, and what the slow ones did that the others did not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::timespan::Windows;
use super::waits::sites;
use super::{Code, Selection, SymbolId};
use crate::{StackId, TimedCall, Unit};

/// The selected calls of one timed function. Times are nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallTimes {
    pub function: SymbolId,
    /// The slowest first. There is at least one.
    pub calls: Vec<TimedCall>,
    /// How many more began and were not seen to return. Counts are too coarse to tell that of a window
    /// of time.
    pub unfinished: Option<u64>,
}

/// The mean time that a call spends in a function, or in one of its callees.
#[derive(Clone, Debug, PartialEq)]
pub struct Contrast {
    /// `None` for the time that no sample stands for.
    pub function: Option<SymbolId>,
    pub slow: f64,
    pub usual: f64,
    /// By how much longer they take in a slow call, the most first.
    pub callees: Vec<Contrast>,
}

/// Callees below this depth count for their caller.
const DEEPEST: usize = 48;
/// A callee explains a slow call if it has this part of what that takes more.
const NOTABLE: f64 = 0.05;
/// On a busy machine most of that may be time without a CPU, which does not count. At least this part does.
const LEAST_SAMPLED: f64 = 0.1;

impl CallTimes {
    /// For each timed function, the one with the slowest call first.
    pub fn all(selection: &Selection) -> Vec<Self> {
        let (code, filter) = (selection.code(), selection.filter());
        let mut by_function: BTreeMap<SymbolId, Vec<TimedCall>> = BTreeMap::new();
        for call in filter.timed_calls(code.profile()) {
            by_function.entry(callee(code, call.stack)).or_default().push(*call);
        }
        let mut begun = FxHashMap::<_, u64>::default();
        for call in filter.calls(code.profile()) {
            let count = begun.entry(callee(code, call.stack)).or_default();
            *count = count.saturating_add(call.count);
        }
        let describe = |(function, mut calls): (_, Vec<TimedCall>)| {
            calls.sort_by_key(|call| Reverse(call.duration));
            let begun = begun.get(&function).copied().unwrap_or(0);
            let unfinished =
                filter.times.is_empty().then(|| begun.saturating_sub(calls.len() as u64));
            Self { function, calls, unfinished }
        };
        let mut all = Vec::from_iter(by_function.into_iter().map(describe));
        all.sort_by_key(|times| Reverse(times.calls[0].duration));
        all
    }

    /// The least duration that `percent` of the calls do not exceed.
    pub fn percentile(&self, percent: usize) -> u64 {
        let within = (self.calls.len() * percent).div_ceil(100).max(1);
        self.calls[self.calls.len() - within].duration
    }

    /// The number of calls in each range of durations, from the fastest call's to the slowest's.
    /// The bounds are 1, 2 and 5 times the powers of ten.
    pub fn histogram(&self) -> Vec<(Range<u64>, usize)> {
        let bounds = (3..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let bounds = Vec::from_iter([0].into_iter().chain(bounds).chain([u64::MAX]));
        let at_least = |bound: u64| self.calls.partition_point(|call| call.duration >= bound);
        let (fastest, slowest) = (self.percentile(0), self.percentile(100));
        let ranges = bounds.windows(2).filter(|it| it[1] > fastest && it[0] <= slowest);
        ranges.map(|it| (it[0]..it[1], at_least(it[0]) - at_least(it[1]))).collect()
    }

    /// Those of more than `limit`, and the others.
    pub fn split(&self, limit: u64) -> (&[TimedCall], &[TimedCall]) {
        self.calls.split_at(self.calls.partition_point(|call| call.duration > limit))
    }

    /// The function and the user's code that it calls. `None` without calls of both sorts, or
    /// without samples of time. Of nested calls, only the outermost count.
    pub fn contrast(&self, selection: &Selection, limit: u64) -> Option<Contrast> {
        let (code, profile) = (selection.code(), selection.code().profile());
        let (slow, usual) = self.split(limit);
        let within_slow = Windows::of_calls(profile, slow.iter());
        let is_apart =
            |it: &&TimedCall| !within_slow.contain(&profile.threads[it.thread], it.start);
        let usual = Windows::of_calls(profile, usual.iter().filter(is_apart));
        let event = *selection.events().first()?;
        let mut by_stack: FxHashMap<StackId, [f64; 2]> = FxHashMap::default();
        let mut durations = [0.0; 2];
        for (side, windows) in [within_slow, usual].into_iter().enumerate() {
            let (count, total) = windows.count_and_length();
            (count > 0 && profile.events[event].unit == Unit::Nanoseconds).then_some(())?;
            durations[side] = total / count as f64;
            let samples = selection.samples_within(windows);
            for sample in samples.filter(|sample| sample.event == event || sample.is_wait) {
                by_stack.entry(sample.stack).or_default()[side] +=
                    sample.weight as f64 / count as f64;
            }
        }
        let mut root = Contrast::of(Some(self.function));
        by_stack.into_iter().for_each(|(stack, times)| root.add(&self.path(code, stack), times));
        let [slow, usual] =
            [durations[0] - root.slow, durations[1] - root.usual].map(|it| it.max(0.0));
        root.callees.push(Contrast { slow, usual, ..Contrast::of(None) });
        [root.slow, root.usual] = durations;
        root.sort();
        Some(root)
    }

    /// The user's functions below the timed one, and then the library function that the last calls.
    fn path(&self, code: &Code, stack: StackId) -> Vec<SymbolId> {
        let mut inner = Vec::from_iter(sites(code, stack).map(|site| site.symbol));
        // After a tail call the timed function may be missing, and then only the leaf is certain.
        inner.truncate(inner.iter().rposition(|&it| it == self.function).unwrap_or(1));
        let library = inner.iter().take_while(|&&it| code.is_system(it)).last().copied();
        let own = inner.into_iter().rev().filter(|&it| !code.is_system(it) && it != self.function);
        let mut path = Vec::from_iter(own.chain(library));
        path.dedup();
        path.truncate(DEEPEST);
        path
    }
}

impl Contrast {
    fn of(function: Option<SymbolId>) -> Self {
        Self { function, slow: 0.0, usual: 0.0, callees: Vec::new() }
    }

    pub fn extra(&self) -> f64 {
        self.slow - self.usual
    }

    /// Itself and the callees that explain it, depth first, each with its depth.
    pub fn notable(&self) -> Vec<(usize, &Self)> {
        let unsampled = self.callees.iter().find(|it| it.function.is_none());
        let sampled = self.extra() - unsampled.map_or(0.0, Self::extra).max(0.0);
        let least = NOTABLE * sampled.max(LEAST_SAMPLED * self.extra());
        let (mut rows, mut pending) = (Vec::new(), vec![(0, self)]);
        while let Some(row @ (depth, contrast)) = pending.pop() {
            let callees = contrast.callees.iter().filter(|it| it.extra() >= least);
            pending.extend(callees.rev().map(|callee| (depth + 1, callee)));
            rows.push(row);
        }
        rows
    }

    fn add(&mut self, path: &[SymbolId], times @ [slow, usual]: [f64; 2]) {
        (self.slow, self.usual) = (self.slow + slow, self.usual + usual);
        let Some((&next, rest)) = path.split_first() else { return };
        let at =
            self.callees.iter().position(|it| it.function == Some(next)).unwrap_or_else(|| {
                self.callees.push(Contrast::of(Some(next)));
                self.callees.len() - 1
            });
        self.callees[at].add(rest, times);
    }

    fn sort(&mut self) {
        self.callees
            .sort_by(|a, b| b.extra().total_cmp(&a.extra()).then(a.function.cmp(&b.function)));
        self.callees.iter_mut().for_each(Self::sort);
    }
}

/// The function that a counted or timed call is of.
fn callee(code: &Code, stack: StackId) -> SymbolId {
    let frame = code.profile().stacks.frames(stack).next();
    frame.map_or(code.site(super::PseudoFrame::Unknown as u32).symbol, |it| {
        code.sites_at(it)[0].symbol
    })
}
