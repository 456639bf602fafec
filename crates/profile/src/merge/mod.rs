//! Adds up recordings, which may be of many runs and machines.

mod segments;
mod sum;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::segments::Segments;
use self::sum::{Sum, renumber};
use crate::batches::batches_of;
use crate::{
    Basis, CallCount, Event, EventId, FrameId, IndexVec, Names, Process, Profile, Record, Tally,
    Unit, Unwinding, WakeupSource,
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

/// Takes recordings one by one, and lays them end to end in time.
#[derive(Default)]
pub struct Merger {
    sum: Sum,
    recordings: usize,
    /// How many recordings count the calls of a function, by its first instruction.
    counted_in: FxHashMap<Option<FrameId>, usize>,
    /// How many recordings can estimate their branches by each event.
    estimated_in: FxHashMap<EventId, usize>,
}

impl Merger {
    /// A profile that is refused changes nothing.
    pub fn add(&mut self, profile: &Profile) -> Result<(), Incompatible> {
        let sum = &mut self.sum.profile;
        if self.recordings > 0 && sum.run.off_cpu != profile.run.off_cpu {
            return Err(Incompatible::OffCpu);
        }
        if profile.graph.is_some() {
            return Err(Incompatible::CallGraph);
        }
        if self.recordings == 0 {
            sum.run = profile.run.clone();
            sum.status.finished = true;
        }
        let (offset, earlier_calls) = (sum.status.duration, sum.calls.len());
        let events = renumber(&profile.events, |id, event| {
            self.event(event, profile.status.tallies.get(id.index()).copied().unwrap_or_default())
        });
        self.sum.add(profile, &events, offset);

        let sum = &mut self.sum.profile;
        let moved = |time: u64| offset.saturating_add(time);
        for process in profile.processes.values() {
            let (start, end) =
                (moved(process.start), process.end.unwrap_or(profile.status.duration));
            let process = Process { start, end: Some(moved(end)), ..process.clone() };
            sum.processes.insert((process.pid, start), process);
        }
        let callees = sum.calls[earlier_calls..].iter().map(|call| callee(sum, call));
        for callee in FxHashSet::from_iter(callees) {
            *self.counted_in.entry(callee).or_default() += 1;
        }
        self.note_estimates(profile, &events);
        self.add_run(profile);
        self.recordings += 1;
        Ok(())
    }

    /// The sum, ready for a [`Writer`](crate::file::Writer).
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        fn batches<T>(
            rows: impl IntoIterator<Item = T>,
            record: fn(Vec<T>) -> Record,
        ) -> impl Iterator<Item = Record> {
            batches_of(BATCH, rows.into_iter()).map(record)
        }
        let mut sum = self.sum.profile;
        // A count is exact only if every recording has it.
        let mut calls = std::mem::take(&mut sum.calls);
        calls.retain(|call| self.counted_in[&callee(&sum, call)] == self.recordings);
        // An estimate from some of the recordings would be too low for the costs of all.
        for stack in &mut sum.branch_stacks {
            if self.estimated_in.get(&stack.event) != Some(&self.recordings) {
                (stack.basis, stack.weight) = (Basis::None, 0);
            }
        }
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
            .chain(batches(sum.stacks.into_rows(), Record::Stacks))
            .chain(batches(sum.samples.into_values(), Record::Samples))
            .chain(batches(calls, Record::Calls))
            .chain(batches(sum.timed_calls, Record::TimedCalls))
            .chain(batches(sum.activity, Record::Activity))
            .chain(batches(sum.waits, Record::Waits))
            .chain(batches_of(PROCESS_BATCH, sum.processes.into_values()).map(Record::Processes))
            .chain(batches(sum.branches.raw, Record::Branches))
            .chain(batches(sum.branch_stacks, Record::BranchStacks))
            .chain([Record::Status(sum.status)])
    }

    fn add_run(&mut self, profile: &Profile) {
        let (Profile { run, status: sum, .. }, status) = (&mut self.sum.profile, &profile.status);
        if run.unwinding == Unwinding::None {
            run.unwinding = profile.run.unwinding;
        }
        // What one recording lacks, the sum lacks.
        run.wakeups = match (run.wakeups, profile.run.wakeups) {
            (Some(WakeupSource::Tracepoint), other) | (_, other @ None) => other,
            (own, _) => own,
        };
        let (times, more) = (&mut sum.time_by_parallelism, &status.time_by_parallelism);
        let is_known = !more.is_empty() && (self.recordings == 0 || !times.is_empty());
        times.resize(if is_known { times.len().max(more.len()) } else { 0 }, 0);
        times.iter_mut().zip(more).for_each(|(time, more)| *time = time.saturating_add(*more));
        let last = profile.samples.iter().map(|sample| sample.time.saturating_add(1)).max();
        sum.duration = sum.duration.saturating_add(status.duration.max(last.unwrap_or(0)));
        sum.without_switches = sum.without_switches.saturating_add(status.without_switches);
        sum.dropped_copies = sum.dropped_copies.saturating_add(status.dropped_copies);
        sum.stackless = sum.stackless.saturating_add(status.stackless);
        sum.finished &= status.finished;
        sum.calls_missed |= status.calls_missed;
        sum.partial |= status.partial;
        // The first failure stands, and success only if every run is known to have had it.
        sum.exit_status = match sum.exit_status {
            Some(0) => status.exit_status,
            None if self.recordings == 0 || status.exit_status != Some(0) => status.exit_status,
            earlier => earlier,
        };
        let untimed = status.untimed.iter().filter(|it| !sum.untimed.contains(it));
        sum.untimed.extend(Vec::from_iter(untimed.cloned()));
        for program in &status.protected {
            if !sum.protected.contains(program) {
                sum.protected.push(program.clone());
            }
        }
    }

    fn note_estimates(&mut self, profile: &Profile, events: &IndexVec<EventId, EventId>) {
        let mut estimated = FxHashSet::default();
        for stack in &profile.branch_stacks {
            // The sum has one share of time for a multiplexed event, and that fits no recording.
            let tally = profile.status.tallies.get(stack.event.index());
            if stack.basis != Basis::None && tally.is_none_or(|it| it.multiplexed.is_none()) {
                estimated.insert(events[stack.event]);
            }
        }
        estimated.into_iter().for_each(|event| *self.estimated_in.entry(event).or_default() += 1);
    }

    fn event(&mut self, event: &Event, tally: Tally) -> EventId {
        let Profile { events, status, .. } = &mut self.sum.profile;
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
}

fn callee(profile: &Profile, call: &CallCount) -> Option<FrameId> {
    profile.stacks.get(call.stack).map(|stack| stack.frame)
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
