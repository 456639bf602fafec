//! Dumps divide a recording into parts, and zeroing discards what a part has gathered so far.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{IndexVec, Profile, Thread, ThreadId};

/// It claims the samples, calls and branch stacks in its scope that were recorded before it, unless
/// an earlier boundary has. That goes by the order of the records and not by time, so each has
/// exactly one part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartBoundary {
    /// Nanoseconds since the recording began.
    pub time: u64,
    pub scope: Scope,
    pub action: Action,
}

/// Whose costs a boundary applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    All,
    Process(u32),
    Thread(u32),
}

impl Scope {
    /// Every scope that `thread` is in.
    pub fn of(thread: &Thread) -> [Scope; 3] {
        [Scope::All, Scope::Process(thread.pid), Scope::Thread(thread.tid)]
    }

    pub fn holds(self, thread: &Thread) -> bool {
        Scope::of(thread).contains(&self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The costs become a part. `trigger` says why, in Callgrind's words.
    Dump { trigger: String },
    /// The costs are dropped.
    Zero,
}

/// A boundary, and how many rows of each kind came before it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PlacedBoundary {
    pub boundary: PartBoundary,
    pub samples: usize,
    pub calls: usize,
    pub timed_calls: usize,
    pub branch_stacks: usize,
}

impl Profile {
    /// The time and trigger of each dump. The first made part 1, the next part 2, and so on.
    /// What no dump claimed is one more part.
    pub fn dumps(&self) -> impl Iterator<Item = (u64, &str)> {
        self.boundaries.iter().filter_map(|PlacedBoundary { boundary, .. }| {
            match &boundary.action {
                Action::Dump { trigger } => Some((boundary.time, trigger.as_str())),
                Action::Zero => None,
            }
        })
    }

    /// Drops all but what one part has of `scope`. The profile is then no longer divided.
    pub fn keep_part_of(&mut self, part: u32, scope: Scope) {
        self.keep_parts(|it| it == part);
        self.forget_parts();
        let Profile { samples, calls, timed_calls, branch_stacks, threads, status, .. } = self;
        let before = samples.len();
        samples.retain(|sample| scope.holds(&threads[sample.thread]));
        calls.retain(|call| scope.holds(&threads[call.thread]));
        timed_calls.retain(|call| scope.holds(&threads[call.thread]));
        branch_stacks.retain(|stack| scope.holds(&threads[stack.thread]));
        if samples.len() < before {
            status.forget_counts();
        }
    }

    /// To be called before the rows of `later` are appended.
    pub(crate) fn append_boundaries(&mut self, later: &Profile) {
        self.boundaries.extend(later.boundaries.iter().map(|placed| PlacedBoundary {
            boundary: placed.boundary.clone(),
            samples: self.samples.len() + placed.samples,
            calls: self.calls.len() + placed.calls,
            timed_calls: self.timed_calls.len() + placed.timed_calls,
            branch_stacks: self.branch_stacks.len() + placed.branch_stacks,
        }));
    }

    pub(crate) fn forget_parts(&mut self) {
        self.boundaries.clear();
    }

    /// Drops what was zeroed, and the parts whose numbers are not `wanted`.
    pub fn keep_parts(&mut self, mut wanted: impl FnMut(u32) -> bool) {
        let mut part = 0;
        let mut next_is_wanted = || {
            part += 1;
            wanted(part)
        };
        let is_kept = |it: &PlacedBoundary| it.boundary.action != Action::Zero && next_is_wanted();
        let mut kept: Vec<bool> = self.boundaries.iter().map(is_kept).collect();
        kept.push(next_is_wanted());
        if kept.iter().all(|&kept| kept) {
            return;
        }
        let times = self.times_between_boundaries().zip(&kept).filter(|(_, kept)| **kept);
        self.times_of_parts = times.map(|(times, _)| times).collect();
        let Profile { samples, calls, branch_stacks, boundaries, threads, status, .. } = self;
        let before = samples.len();
        let mut claim = |position: fn(&mut PlacedBoundary) -> &mut usize, rows: Vec<ThreadId>| {
            let boundaries = boundaries.iter_mut().map(|it| (it.boundary.scope, position(it)));
            let mut keep = kept_rows(&rows, threads, boundaries, &kept).into_iter();
            move || keep.next() == Some(true)
        };
        let mut keep = claim(|it| &mut it.samples, samples.iter().map(|it| it.thread).collect());
        samples.retain(|_| keep());
        let mut keep = claim(|it| &mut it.calls, calls.iter().map(|it| it.thread).collect());
        calls.retain(|_| keep());
        let rows = self.timed_calls.iter().map(|it| it.thread).collect();
        let mut keep = claim(|it| &mut it.timed_calls, rows);
        self.timed_calls.retain(|_| keep());
        let rows = branch_stacks.iter().map(|it| it.thread).collect();
        let mut keep = claim(|it| &mut it.branch_stacks, rows);
        branch_stacks.retain(|_| keep());
        if samples.len() < before {
            status.forget_counts();
        }
    }

    /// The time that each boundary ends, and then that of the rest.
    fn times_between_boundaries(&self) -> impl Iterator<Item = Range<u64>> {
        let mut latest = FxHashMap::default();
        let ended = self.boundaries.iter().map(move |PlacedBoundary { boundary, .. }| {
            let of_all = latest.get(&Scope::All).copied();
            latest.insert(boundary.scope, boundary.time).max(of_all).unwrap_or(0)..boundary.time
        });
        let last = self.boundaries.last().map_or(0, |it| it.boundary.time);
        ended.chain(std::iter::once(last..u64::MAX))
    }
}

/// Whether the boundary of each row is `kept`, given the row's thread. Moves each boundary's position
/// to match. The last entry of `kept` is for the rows that no boundary claims.
fn kept_rows<'e>(
    rows: &[ThreadId],
    threads: &IndexVec<ThreadId, Thread>,
    boundaries: impl Iterator<Item = (Scope, &'e mut usize)>,
    kept: &[bool],
) -> Vec<bool> {
    let boundaries: Vec<_> = boundaries.collect();
    let mut keep = vec![false; rows.len()];
    let mut next_boundaries = FxHashMap::default();
    let mut unmet = boundaries.iter().enumerate().rev().peekable();
    for (index, &thread) in rows.iter().enumerate().rev() {
        while let Some((boundary, (scope, _))) =
            unmet.next_if(|(_, (_, position))| **position > index)
        {
            next_boundaries.insert(*scope, boundary);
        }
        let scopes = Scope::of(&threads[thread]);
        let boundary = scopes.iter().filter_map(|scope| next_boundaries.get(scope)).min();
        keep[index] = kept[*boundary.unwrap_or(&boundaries.len())];
    }
    let (mut old, mut new) = (0, 0);
    for (_, position) in boundaries {
        new += keep[old..*position].iter().filter(|&&keep| keep).count();
        old = std::mem::replace(position, new);
    }
    keep
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::*;

    const SCOPES: [Scope; 4] = [Scope::All, Scope::Process(1), Scope::Thread(2), Scope::Thread(3)];

    /// Steps 0 to 2 are samples of a thread, each with a bit of its own as its weight. The next
    /// four are dumps, and the last four zero.
    fn records(steps: &[usize]) -> Vec<Record> {
        let thread = |(pid, tid)| Thread { pid, tid, name: "t".into(), process: "p".into() };
        let event = testing::event("e", Unit::Count);
        let threads = [(1, 1), (1, 2), (3, 3)].map(thread).into();
        let mut records = vec![Record::Events(vec![event]), Record::Threads(threads)];
        records.extend(one_branch());
        for (bit, &step) in steps.iter().enumerate() {
            if let Some(boundary) = step.checked_sub(3) {
                let action =
                    [Action::Dump { trigger: "dump".into() }, Action::Zero][boundary / 4].clone();
                records.push(Record::PartBoundary(PartBoundary {
                    time: 0,
                    scope: SCOPES[boundary % 4],
                    action,
                }));
            } else {
                let (stack, thread, event) = (Root::Whole.stack(), step.into(), 0.into());
                let sample =
                    Sample { weight: 1 << bit, count: 1, stack, thread, ..Sample::default() };
                let call = CallCount { time: 0, count: 1 << bit, stack, thread, costs: None };
                records.extend([Record::Samples(vec![sample]), Record::Calls(vec![call])]);
                let (weight, basis, branches) = (1 << bit, Basis::Branches, [0.into()].into());
                let stack =
                    BranchStack { time: 0, weight, count: 1, thread, event, basis, branches };
                records.push(Record::BranchStacks(vec![stack]));
            }
        }
        records
    }

    fn one_branch() -> [Record; 3] {
        let frame = Frame { library: 0.into(), address: 0, kind: FrameKind::Interrupted };
        let (kind, prediction) = (BranchKind::Jump, Prediction::Unknown);
        let branch =
            TakenBranch { block_start: None, from: 0.into(), to: 0.into(), kind, prediction };
        [
            Record::Libraries(vec![Library::new("app", LibraryKind::Binary, None)]),
            Record::Frames(vec![frame]),
            Record::Branches(vec![branch]),
        ]
    }

    fn branch_weight(profile: &Profile) -> u64 {
        profile.branch_stacks.iter().map(|stack| stack.weight).sum()
    }

    fn weight(samples: impl IntoIterator<Item = Sample>) -> u64 {
        samples.into_iter().map(|sample| sample.weight).sum()
    }

    proptest! {
        #[test]
        fn a_saved_part_is_what_was_open_at_its_dump(
            steps in proptest::collection::vec(prop_oneof![0..3usize, 0..11usize], 0..60)
        ) {
            let (mut aggregator, mut parts) = (Aggregator::default(), Vec::new());
            let mut writer = file::Writer::new(Vec::new()).unwrap();
            for record in records(&steps) {
                if let Record::PartBoundary(PartBoundary { scope, action: Action::Dump { .. }, .. }) = record {
                    let Profile { samples, threads, .. } = aggregator.profile();
                    parts.push(weight(samples.iter().filter(|it| scope.holds(&threads[it.thread]))));
                }
                writer.write(&record).unwrap();
                aggregator.apply(record).unwrap();
            }
            parts.push(weight(&aggregator.profile().samples));
            prop_assert_eq!(parts.last(), Some(&branch_weight(aggregator.profile())));

            let saved = file::read(&writer.into_inner()[..]).unwrap().profile;
            prop_assert_eq!(saved.dumps().count() + 1, parts.len());
            prop_assert_eq!(weight(&saved.samples), parts.iter().sum::<u64>());
            let total = aggregator.into_profile();
            prop_assert_eq!(weight(&saved.samples), weight(&total.samples));
            prop_assert_eq!(weight(&saved.samples), total.calls.iter().map(|call| call.count).sum::<u64>());
            prop_assert_eq!(weight(&saved.samples), branch_weight(&total));
            for (number, expected) in (1..).zip(parts) {
                let mut part = saved.clone();
                part.keep_parts(|part| part == number);
                let calls = part.calls.iter().map(|call| call.count).sum::<u64>();
                prop_assert_eq!((weight(&part.samples), calls), (expected, expected));
                prop_assert_eq!(branch_weight(&part), expected);
            }
        }
    }
}
