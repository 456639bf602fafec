//! Adds up recordings, which may be of many runs and machines.

use std::hash::Hash;

use index_vec::Idx;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Activity, Basis, BranchId, BranchStack, BuildId, CallCount, Event, EventId, FileId, Frame,
    FrameId, Function, FunctionId, IndexVec, Library, LibraryId, LibraryKind, Location, LocationId,
    NameQuality, Names, Process, Profile, Record, Sample, Stack, StackId, StackInterner, Stacks,
    TakenBranch, Tally, Thread, ThreadId, TimedCall, Unit, Unwinding, Wait, Waker, WakeupSource,
};

/// The most rows in one record, which keeps it far below the size of a chunk.
const BATCH: usize = 1 << 18;
const PROCESS_BATCH: usize = 1 << 10;

/// Why a profile cannot be added to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Incompatible {
    #[error("only some of the recordings have waiting time, so their times do not add up")]
    OffCpu,
    #[error("a call graph has no stacks to merge")]
    CallGraph,
}

/// What makes two libraries one.
#[derive(PartialEq, Eq, Hash)]
enum LibraryKey {
    BuildId(LibraryKind, BuildId),
    Path(LibraryKind, String),
}

/// Takes recordings one by one, and lays them end to end in time.
#[derive(Default)]
pub struct Merger {
    /// All but the stacks and the calls.
    sum: Profile,
    recordings: usize,
    stacks: StackInterner,
    /// Each with the first instruction of its callee.
    calls: Vec<(Option<FrameId>, CallCount)>,
    counted_in: FxHashMap<Option<FrameId>, FxHashSet<usize>>,
    branches: FxHashMap<TakenBranch, BranchId>,
    /// How many recordings can estimate their branches by each event.
    estimated_in: FxHashMap<EventId, usize>,
    libraries: FxHashMap<LibraryKey, LibraryId>,
    threads: FxHashMap<Thread, ThreadId>,
    files: FxHashMap<String, FileId>,
    functions: FxHashMap<(LibraryId, Option<String>, Option<u64>), Vec<FunctionId>>,
    locations: FxHashMap<Location, LocationId>,
    /// Without a build id an address can mean different code, so its name is part of the key.
    frames: FxHashMap<(Frame, Option<LocationId>), FrameId>,
    name_qualities: IndexVec<FrameId, NameQuality>,
}

impl Merger {
    /// A profile that is refused changes nothing.
    pub fn add(&mut self, profile: &Profile) -> Result<(), Incompatible> {
        if self.recordings > 0 && self.sum.run.off_cpu != profile.run.off_cpu {
            return Err(Incompatible::OffCpu);
        }
        if profile.graph.is_some() {
            return Err(Incompatible::CallGraph);
        }
        if self.recordings == 0 {
            self.sum.run = profile.run.clone();
            self.sum.status.finished = true;
        }
        if self.sum.run.unwinding == Unwinding::None {
            self.sum.run.unwinding = profile.run.unwinding;
        }
        let events = renumber(&profile.events, |id, event| {
            self.event(event, profile.status.tallies.get(id.index()).copied().unwrap_or_default())
        });
        let threads = renumber(&profile.threads, |_, thread| {
            intern(&mut self.threads, &mut self.sum.threads, thread.clone())
        });
        let frames = self.frames(profile);
        let mut stacks: IndexVec<StackId, StackId> = (0..Stacks::ROOTS).map(StackId::new).collect();
        for (_, Stack { parent, frame }) in profile.stacks.iter() {
            stacks.push(self.stacks.intern(stacks[parent], frames[frame]));
        }

        let start = self.sum.status.duration;
        let moved = |sample: Sample| Sample {
            time: start.saturating_add(sample.time),
            stack: stacks[sample.stack],
            thread: threads[sample.thread],
            event: events[sample.event],
            ..sample
        };
        self.sum.samples.extend(profile.samples.iter().map(moved));
        for call in &profile.calls {
            let callee = profile.stacks.get(call.stack).map(|stack| frames[stack.frame]);
            let time = start.saturating_add(call.time);
            let (stack, thread) = (stacks[call.stack], threads[call.thread]);
            self.calls.push((callee, CallCount { time, stack, thread, ..*call }));
            self.counted_in.entry(callee).or_default().insert(self.recordings);
        }
        self.add_times(profile, &stacks, &threads);
        self.add_branches(profile, &frames, &threads, &events);
        let last = profile.samples.iter().map(|sample| sample.time.saturating_add(1)).max();
        self.sum.status.duration =
            start.saturating_add(profile.status.duration.max(last.unwrap_or(0)));
        self.sum.status.finished &= profile.status.finished;
        self.sum.status.calls_missed |= profile.status.calls_missed;
        self.sum.status.dropped_copies =
            self.sum.status.dropped_copies.saturating_add(profile.status.dropped_copies);
        self.sum.status.partial |= profile.status.partial;
        for program in &profile.status.protected {
            if !self.sum.status.protected.contains(program) {
                self.sum.status.protected.push(program.clone());
            }
        }
        self.recordings += 1;
        Ok(())
    }

    /// The sum, ready for a [`Writer`](crate::file::Writer).
    pub fn into_records(mut self) -> impl Iterator<Item = Record> {
        fn batches<T>(
            rows: impl IntoIterator<Item = T>,
            record: fn(Vec<T>) -> Record,
        ) -> impl Iterator<Item = Record> {
            let mut rows = rows.into_iter().peekable();
            std::iter::from_fn(move || {
                rows.peek().is_some().then(|| record(rows.by_ref().take(BATCH).collect()))
            })
        }
        // A count is exact only if every recording has it.
        self.calls.retain(|(callee, _)| self.counted_in[callee].len() == self.recordings);
        let calls = self.calls.into_iter().map(|(_, call)| call);
        // An estimate from some of the recordings would be too low for the costs of all.
        for stack in &mut self.sum.branch_stacks {
            if self.estimated_in.get(&stack.event) != Some(&self.recordings) {
                (stack.basis, stack.weight) = (Basis::None, 0);
            }
        }
        let sum = self.sum;
        let processes = Vec::from_iter(sum.processes.into_values());
        let processes = Vec::from_iter(processes.chunks(PROCESS_BATCH).map(Vec::from));
        let named = sum.frame_locations.iter_enumerated();
        let names = Names {
            frames: named.filter_map(|(frame, &location)| Some((frame, location?))).collect(),
            libraries: sum.libraries.iter_enumerated().map(|(id, it)| (id, it.names)).collect(),
            files: sum.files.raw,
            functions: sum.functions.raw,
            locations: sum.locations.raw,
            ..Names::default()
        };
        let definitions = [
            Record::Run(sum.run),
            Record::Events(sum.events.raw),
            Record::Threads(sum.threads.raw),
            Record::Libraries(sum.libraries.raw),
            Record::Frames(sum.frames.raw),
            Record::Names(names),
        ];
        (definitions.into_iter())
            .chain(batches(self.stacks.take_new(), Record::Stacks))
            .chain(batches(sum.samples.into_values(), Record::Samples))
            .chain(batches(calls, Record::Calls))
            .chain(batches(sum.timed_calls, Record::TimedCalls))
            .chain(batches(sum.activity, Record::Activity))
            .chain(batches(sum.waits, Record::Waits))
            .chain(processes.into_iter().map(Record::Processes))
            .chain(batches(sum.branches.raw, Record::Branches))
            .chain(batches(sum.branch_stacks, Record::BranchStacks))
            .chain([Record::Status(sum.status)])
    }

    fn add_times(
        &mut self,
        profile: &Profile,
        stacks: &IndexVec<StackId, StackId>,
        threads: &IndexVec<ThreadId, ThreadId>,
    ) {
        let (sum, status) = (&mut self.sum, &profile.status);
        let offset = sum.status.duration;
        let moved = |time: u64| offset.saturating_add(time);
        for process in profile.processes.values() {
            let (start, end) = (moved(process.start), process.end.unwrap_or(status.duration));
            let process = Process { start, end: Some(moved(end)), ..process.clone() };
            sum.processes.insert((process.pid, start), process);
        }
        sum.activity
            .extend(profile.activity.iter().map(|it| Activity { start: moved(it.start), ..*it }));
        sum.timed_calls.extend(profile.timed_calls.iter().map(|call| TimedCall {
            start: moved(call.start),
            stack: stacks[call.stack],
            thread: threads[call.thread],
            ..*call
        }));
        let waker = |Waker { time, thread, stack }| Waker {
            time: moved(time),
            thread: threads[thread],
            stack: stacks[stack],
        };
        sum.waits.extend(profile.waits.iter().map(|wait| Wait {
            start: moved(wait.start),
            end: moved(wait.end),
            thread: threads[wait.thread],
            waker: wait.waker.map(waker),
            ..*wait
        }));
        // What one recording lacks, the sum lacks.
        sum.run.wakeups = match (sum.run.wakeups, profile.run.wakeups) {
            (Some(WakeupSource::Tracepoint), other) | (_, other @ None) => other,
            (own, _) => own,
        };
        let (times, more) = (&mut sum.status.time_by_parallelism, &status.time_by_parallelism);
        let is_known = !more.is_empty() && (self.recordings == 0 || !times.is_empty());
        times.resize(if is_known { times.len().max(more.len()) } else { 0 }, 0);
        times.iter_mut().zip(more).for_each(|(time, more)| *time = time.saturating_add(*more));
        sum.status.without_switches =
            sum.status.without_switches.saturating_add(status.without_switches);
    }

    fn add_branches(
        &mut self,
        profile: &Profile,
        frames: &IndexVec<FrameId, FrameId>,
        threads: &IndexVec<ThreadId, ThreadId>,
        events: &IndexVec<EventId, EventId>,
    ) {
        let branches = renumber(&profile.branches, |_, branch| {
            let block_start = branch.block_start.map(|start| frames[start]);
            let (from, to) = (frames[branch.from], frames[branch.to]);
            let branch = TakenBranch { block_start, from, to, ..*branch };
            intern(&mut self.branches, &mut self.sum.branches, branch)
        });
        let mut estimated = FxHashSet::default();
        for stack in &profile.branch_stacks {
            // The sum has one share of time for a multiplexed event, and that fits no recording.
            let tally = profile.status.tallies.get(stack.event.index());
            if stack.basis != Basis::None && tally.is_none_or(|it| it.multiplexed.is_none()) {
                estimated.insert(events[stack.event]);
            }
            self.sum.branch_stacks.push(BranchStack {
                time: self.sum.status.duration.saturating_add(stack.time),
                thread: threads[stack.thread],
                event: events[stack.event],
                branches: stack.branches.iter().map(|&id| branches[id]).collect(),
                ..*stack
            });
        }
        estimated.into_iter().for_each(|event| *self.estimated_in.entry(event).or_default() += 1);
    }

    fn event(&mut self, event: &Event, tally: Tally) -> EventId {
        let Profile { events, status, .. } = &mut self.sum;
        let Some(id) = events.position(|it| is_same_event(it, event)) else {
            status.tallies.push(tally);
            return events.push(event.clone());
        };
        events[id].user_only |= event.user_only;
        let sum = &mut status.tallies[id.index()];
        sum.lost = sum.lost.saturating_add(tally.lost);
        sum.throttled = sum.throttled.saturating_add(tally.throttled);
        sum.preempted = sum.preempted.saturating_add(tally.preempted);
        // One run's estimates make estimates of the sum.
        sum.multiplexed = sum.multiplexed.into_iter().chain(tally.multiplexed).min();
        sum.counted = sum.counted.zip(tally.counted).map(|(a, b)| a.saturating_add(b));
        id
    }

    fn library(&mut self, library: &Library) -> LibraryId {
        let key = match &library.build_id {
            Some(id) => LibraryKey::BuildId(library.kind, id.clone()),
            None => LibraryKey::Path(library.kind, library.path.clone()),
        };
        let libraries = &mut self.sum.libraries;
        let id = *self.libraries.entry(key).or_insert_with(|| libraries.push(library.clone()));
        libraries[id].names = libraries[id].names.max(library.names);
        id
    }

    /// A machine without debug information knows the same function, but not its file.
    fn function(&mut self, function: Function) -> FunctionId {
        let functions = &mut self.sum.functions;
        let key = (function.library, function.symbol.clone(), function.address);
        let same_name = self.functions.entry(key).or_default();
        let known = match same_name[..] {
            [only] if functions[only].file.is_none() || function.file.is_none() => Some(only),
            _ => same_name.iter().copied().find(|&id| functions[id].file == function.file),
        };
        let Some(id) = known else {
            same_name.push(functions.next_idx());
            return functions.push(function);
        };
        if functions[id].file.is_none() {
            (functions[id].file, functions[id].line) = (function.file, function.line);
        }
        id
    }

    fn frames(&mut self, profile: &Profile) -> IndexVec<FrameId, FrameId> {
        let libraries = renumber(&profile.libraries, |_, library| self.library(library));
        let locations = self.locations(profile, &libraries);
        let mut seen = FxHashSet::default();
        renumber(&profile.frames, |id, frame| {
            let library = &profile.libraries[frame.library];
            let location = profile.frame_locations[id].map(|location| locations[location]);
            // The kernel moves at each boot.
            let is_fixed = library.build_id.is_some() && library.kind != LibraryKind::Kernel;
            // A second frame at an address is one of the functions that were folded there.
            let is_fixed = is_fixed && seen.insert(*frame);
            let frame = Frame { library: libraries[frame.library], ..*frame };
            let key = (frame, location.filter(|_| !is_fixed));
            let id = *self.frames.entry(key).or_insert_with(|| {
                self.sum.frame_locations.push(location);
                self.name_qualities.push(library.names);
                self.sum.frames.push(frame)
            });
            let is_better = library.names > self.name_qualities[id];
            if location.is_some() && (is_better || self.sum.frame_locations[id].is_none()) {
                self.sum.frame_locations[id] = location;
                self.name_qualities[id] = library.names;
            }
            id
        })
    }

    fn locations(
        &mut self,
        profile: &Profile,
        libraries: &IndexVec<LibraryId, LibraryId>,
    ) -> IndexVec<LocationId, LocationId> {
        let files = renumber(&profile.files, |_, path| {
            intern(&mut self.files, &mut self.sum.files, path.clone())
        });
        let functions = renumber(&profile.functions, |_, function| {
            let (library, file) = (libraries[function.library], function.file.map(|id| files[id]));
            self.function(Function { library, file, ..function.clone() })
        });
        let mut locations: IndexVec<LocationId, LocationId> = IndexVec::new();
        for location in &profile.locations {
            let location = Location {
                function: functions[location.function],
                file: location.file.map(|id| files[id]),
                line: location.line,
                inlined_into: location.inlined_into.map(|id| locations[id]),
            };
            locations.push(intern(&mut self.locations, &mut self.sum.locations, location));
        }
        locations
    }
}

/// Whether their weights add up. How precise a sample's address is, as in `cycles:pp`, does not
/// matter for that.
pub fn is_same_event(a: &Event, b: &Event) -> bool {
    fn counted(event: &Event) -> (&str, Unit) {
        let split = event.name.rsplit_once(':');
        let imprecise =
            split.filter(|(_, modifiers)| modifiers.chars().all(|it| "pP".contains(it)));
        (imprecise.map_or(&event.name, |(name, _)| name), event.unit)
    }
    counted(a) == counted(b)
}

/// The new id of each row.
fn renumber<I: Idx, T>(rows: &IndexVec<I, T>, mut new: impl FnMut(I, &T) -> I) -> IndexVec<I, I> {
    rows.iter_enumerated().map(|(id, row)| new(id, row)).collect()
}

fn intern<I: Idx, T: Clone + Eq + Hash>(
    ids: &mut FxHashMap<T, I>,
    rows: &mut IndexVec<I, T>,
    row: T,
) -> I {
    *ids.entry(row).or_insert_with_key(|row| rows.push(row.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Graph, testing};

    #[test]
    fn what_does_not_add_up_is_refused_and_changes_nothing() {
        let plain = testing::profile("main 1");
        let (mut waiting, mut graph) = (plain.clone(), plain.clone());
        (waiting.run.off_cpu, graph.graph) = (true, Some(Graph::default()));
        let [mut merger, mut alone] = <[Merger; 2]>::default();
        assert_eq!((merger.add(&plain), alone.add(&plain)), (Ok(()), Ok(())));
        assert_eq!(merger.add(&waiting), Err(Incompatible::OffCpu));
        assert_eq!(merger.add(&graph), Err(Incompatible::CallGraph));
        assert!(merger.into_records().eq(alone.into_records()));
    }
}
