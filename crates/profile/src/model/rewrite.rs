//! Stacks are written before their frames have names. Naming then finds frames that are missing
//! between two others, and frames whose function depends on their caller or on the time.

use std::mem::take;

use rustc_hash::FxHashMap;

use super::reuse::Reuses;
use super::{
    Frame, FrameId, IndexVec, LocationId, Profile, Stack, StackId, Stacks, TailCalls, Twin,
};

/// What [`Names`](super::Names) have said of the stacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rewrites {
    pub reuses: Reuses,
    pub tail_calls: Vec<TailCalls>,
    pub twins: Vec<Twin>,
}

impl Rewrites {
    pub fn is_empty(&self) -> bool {
        self.reuses.is_empty() && self.tail_calls.is_empty() && self.twins.is_empty()
    }
}

impl Profile {
    /// Makes the stacks agree with the names: see [`Reuse`](super::Reuse), [`TailCalls`] and
    /// [`Twin`]. Call it after the last record, since it adds frames and renumbers stacks.
    pub fn rewrite_stacks(&mut self) {
        let rewrites = take(&mut self.rewrites);
        let recorded = take(&mut self.stacks);
        match rewrites.tail_calls.is_empty() && rewrites.twins.is_empty() {
            true => self.stacks = recorded,
            false => self.rewrite_calls(&rewrites, &recorded),
        }
        self.split_by_time(&rewrites.reuses);
    }

    /// The same, but it only adds to the tables, and keeps the rewrites for another time.
    /// `recorded` is a copy of the stacks.
    pub(super) fn rewrite_keeping_ids(&mut self, recorded: &Stacks) {
        let rewrites = take(&mut self.rewrites);
        self.rewrite_calls(&rewrites, recorded);
        self.split_by_time(&rewrites.reuses);
        self.rewrites = rewrites;
    }

    /// Adds the new form of each stack in `old`, unless the profile has that under the same id.
    fn rewrite_calls(&mut self, Rewrites { tail_calls, twins, .. }: &Rewrites, old: &Stacks) {
        let mut outermost = IndexVec::<LocationId, _>::with_capacity(self.locations.len());
        for location in &self.locations {
            outermost.push(location.inlined_into.map_or(location.function, |call| outermost[call]));
        }
        let functions: IndexVec<FrameId, _> =
            self.frame_locations.iter().map(|location| location.map(|it| outermost[it])).collect();

        let mut added: FxHashMap<(Frame, LocationId), FrameId> = FxHashMap::default();
        let mut add = |profile: &mut Profile, (frame, location)| {
            *added.entry((frame, location)).or_insert_with(|| {
                profile.frame_locations.push(Some(location));
                profile.frames.push(frame)
            })
        };
        // Most callers have neither, and so cost no hashing.
        let mut is_listed = vec![false; self.frames.len()];
        let (mut restored, mut renamed) = (FxHashMap::default(), FxHashMap::default());
        for TailCalls { caller, callee, frames } in tail_calls {
            let frames: Vec<FrameId> = frames.iter().map(|&frame| add(self, frame)).collect();
            restored.insert((*caller, functions[*callee]), frames);
            is_listed[caller.index()] = true;
        }
        for &Twin { caller, callee, location } in twins {
            renamed.insert((caller, callee), add(self, (self.frames[callee], location)));
            is_listed[caller.index()] = true;
        }

        let mut ids: IndexVec<StackId, StackId> = (0..Stacks::ROOTS).map(StackId::new).collect();
        let mut inserted: FxHashMap<Stack, StackId> = FxHashMap::default();
        for (id, Stack { parent, mut frame }) in old.iter() {
            let caller = old.get(parent).map(|it| it.frame).filter(|it| is_listed[it.index()]);
            let mut parent = ids[parent];
            if let Some(caller) = caller {
                for &frame in restored.get(&(caller, functions[frame])).into_iter().flatten() {
                    let stack = Stack { parent, frame };
                    parent = *inserted.entry(stack).or_insert_with(|| self.stacks.push(stack));
                }
                frame = renamed.get(&(caller, frame)).copied().unwrap_or(frame);
            }
            let stack = Stack { parent, frame };
            let is_kept = id.index() < self.stacks.id_count() && self.stacks.get(id) == Some(stack);
            ids.push(if is_kept { id } else { self.stacks.push(stack) });
        }
        self.samples.update(|sample| sample.stack = ids[sample.stack]);
        let counted = self.calls.iter_mut().map(|call| &mut call.stack);
        let timed = self.timed_calls.iter_mut().map(|call| &mut call.stack);
        let waking = self.waits.iter_mut().flat_map(|wait| &mut wait.waker).map(|it| &mut it.stack);
        counted.chain(timed).chain(waking).for_each(|stack| *stack = ids[*stack]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::merge::Merger;
    use crate::*;

    const NAMES: [&str; 8] = ["main", "work", "a | b", "forward", "a", "b", "old", "new"];

    fn location(name: &str) -> LocationId {
        NAMES.iter().position(|it| *it == name).unwrap().into()
    }

    fn frame(library: usize, address: u64, kind: FrameKind) -> Frame {
        Frame { library: library.into(), address, kind }
    }

    /// Frames 0 and 1 are calls in `main`, 2 and 3 are in `work`, 4 is shared and 5 is generated.
    /// Each call has a stack with each of the others.
    fn definitions() -> Vec<Record> {
        let frames = ["main", "main", "work", "work", "a | b", "old"];
        let function = |name: &str| Function {
            library: 0.into(),
            symbol: Some(name.into()),
            file: None,
            line: 0,
            address: None,
        };
        let somewhere =
            |id: usize| Location { function: id.into(), file: None, line: 0, inlined_into: None };
        let names = Names {
            functions: NAMES.map(function).into(),
            locations: (0..NAMES.len()).map(somewhere).collect(),
            frames: frames.iter().enumerate().map(|(id, it)| (id.into(), location(it))).collect(),
            ..Names::default()
        };
        let mut stacks = StackInterner::default();
        for caller in 0..2 {
            let parent = stacks.intern(Root::Whole.stack(), caller.into());
            (2..6).for_each(|callee| _ = stacks.intern(parent, callee.into()));
        }
        vec![
            Record::Events(vec![testing::event("e", Unit::Count)]),
            Record::Threads(vec![Thread { pid: 1, tid: 1, name: "t".into(), process: "p".into() }]),
            Record::Libraries(vec![
                Library::new("app", LibraryKind::Binary, Some(BuildId(vec![1]))),
                Library::new("[jit]", LibraryKind::Jit, None),
            ]),
            Record::Frames((0..6).map(|id| frame(id / 5, id as u64, FrameKind::Return)).collect()),
            Record::Stacks(stacks.take_new()),
            Record::Names(names),
        ]
    }

    fn sample(caller: usize, callee: usize, time: u64) -> Sample {
        let stack = StackId::new(Stacks::ROOTS + 5 * caller + callee - 1);
        Sample { time, weight: 1, count: 1, stack, ..Sample::default() }
    }

    fn calls() -> Record {
        let frames = vec![(frame(0, 9, FrameKind::TailCall), location("forward"))];
        let twin = |caller: usize, name| Twin {
            caller: caller.into(),
            callee: 4.into(),
            location: location(name),
        };
        Record::Names(Names {
            tail_calls: vec![TailCalls { caller: 0.into(), callee: 2.into(), frames }],
            twins: vec![twin(0, "a"), twin(1, "b")],
            ..Names::default()
        })
    }

    fn reuse(time: u64, name: &str) -> Record {
        let reuses = vec![Reuse { frame: 5.into(), time, location: location(name) }];
        Record::Names(Names { reuses, ..Names::default() })
    }

    fn load(records: impl IntoIterator<Item = Record>) -> Profile {
        let mut writer = file::Writer::new(Vec::new()).unwrap();
        records.into_iter().for_each(|record| writer.write(&record).unwrap());
        file::read(&writer.into_inner()[..]).unwrap().profile
    }

    fn folded(profile: &Profile) -> Vec<String> {
        let mut weights = std::collections::BTreeMap::<String, u64>::new();
        for sample in &profile.samples {
            let frames = profile.stacks.frames(sample.stack);
            let mut names: Vec<_> =
                frames.map(|it| NAMES[profile.frame_locations[it].unwrap().index()]).collect();
            names.reverse();
            *weights.entry(names.join(";")).or_default() += sample.weight;
        }
        weights.iter().map(|(stack, weight)| format!("{stack} {weight}")).collect()
    }

    #[test]
    fn stacks_follow_the_names_in_a_file_and_in_its_merger() {
        let samples = (0..2).flat_map(|caller| (2..6).map(move |it| sample(caller, it, 0)));
        let samples = samples.chain([sample(0, 5, 2000), sample(0, 5, 3000), sample(0, 5, 5000)]);
        let late = [Record::Samples(samples.collect()), calls(), reuse(2000, "new")];
        let profile = load(definitions().into_iter().chain(late));
        let expected = [
            "main;a 1",
            "main;b 1",
            "main;forward;work 2",
            "main;new 3",
            "main;old 2",
            "main;work 2",
        ];
        assert_eq!(folded(&profile), expected);

        let mut merger = Merger::default();
        merger.add(&profile).unwrap();
        let merged = load(merger.into_records());
        assert_eq!(folded(&merged), expected);
        assert_eq!(merged.frames.iter().filter(|it| it.kind == FrameKind::TailCall).count(), 1);
    }

    #[test]
    fn a_running_total_keeps_times_apart_without_keeping_every_sample() {
        let mut aggregator = Aggregator::default();
        definitions().into_iter().for_each(|record| aggregator.apply(record).unwrap());
        const BATCH: u64 = 50_000;
        for round in 0..8 {
            let times = round * BATCH..(round + 1) * BATCH;
            aggregator.apply(Record::Samples(times.map(|it| sample(0, 5, it)).collect())).unwrap();
            let name = ["new", "old"][round as usize % 2];
            aggregator.apply(reuse(round * BATCH + BATCH / 2, name)).unwrap();
        }
        assert!(aggregator.held() < 3 * BATCH as usize);
        assert_eq!(folded(aggregator.profile()), ["main;new 200000", "main;old 200000"]);
    }

    proptest! {
        #[test]
        fn a_running_total_is_what_the_file_has(
            steps in proptest::collection::vec((0..2usize, 0..10usize), 0..40)
        ) {
            let (mut aggregator, mut records) = (Aggregator::default(), definitions());
            records.iter().for_each(|record| aggregator.apply(record.clone()).unwrap());
            for (time, (choice, step)) in (0..).step_by(1000).zip(steps) {
                let record = match step {
                    0 => calls(),
                    1 => reuse(u64::saturating_sub(time, 5000), ["old", "new"][choice]),
                    2 => Record::PartBoundary(PartBoundary {
                        time,
                        scope: Scope::All,
                        action: Action::Zero,
                    }),
                    _ => Record::Samples(vec![sample(choice, (step - 1).min(5), time)]),
                };
                records.push(record.clone());
                aggregator.apply(record).unwrap();
                let shown = aggregator.profile();
                prop_assert_eq!(folded(shown), folded(&load(records.clone())));
                // The recorder refers to a thread's latest stack by its own id.
                prop_assert!(shown.stacks.frames(sample(1, 2, 0).stack).eq([2_usize, 1].map(FrameId::new)));
            }
            prop_assert_eq!(folded(&aggregator.into_profile()), folded(&load(records)));
        }
    }
}
