//! A long run is recorded in segments, each of which can be read without the others.

use std::mem::take;

use serde::{Deserialize, Serialize};

use super::{Process, Profile, Run, Status};

/// Where in its run a segment begins. Its times and its status count from the start of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    /// How many came before it.
    pub number: u64,
    /// As it was at the end of the one before.
    pub earlier: Status,
}

impl Run {
    pub fn segment_number(&self) -> u64 {
        self.segment.as_ref().map_or(0, |segment| segment.number)
    }

    /// Nanoseconds since the run began.
    pub fn segment_start(&self) -> u64 {
        self.segment.as_ref().map_or(0, |segment| segment.earlier.duration)
    }
}

impl Profile {
    /// Makes a profile that lacks the first segments of its run into one that began later.
    pub fn start_at_segment(&mut self) {
        let Some(earlier) = self.run.segment.take().map(|segment| segment.earlier) else { return };
        self.status.subtract(&earlier);
        let start = earlier.duration;
        self.run.clock_start = self.run.clock_start.wrapping_add(start);
        self.run.started_at = self.run.started_at.saturating_add(start / 1_000_000_000);

        let since = |time: u64| time.saturating_sub(start);
        for process in take(&mut self.processes).into_values() {
            let process =
                Process { start: since(process.start), end: process.end.map(since), ..process };
            self.processes.insert((process.pid, process.start), process);
        }
        // The samples of only the rest of a call would give a wrong account of its time.
        self.timed_calls.retain(|call| call.start >= start);
        let waits = self.waits.iter_mut().flat_map(|wait| {
            [&mut wait.start, &mut wait.end]
                .into_iter()
                .chain(wait.waker.as_mut().map(|it| &mut it.time))
        });
        self.samples.update(|sample| sample.time = since(sample.time));
        (self.calls.iter_mut().map(|it| &mut it.time))
            .chain(self.timed_calls.iter_mut().map(|it| &mut it.start))
            .chain(self.activity.iter_mut().map(|it| &mut it.start))
            .chain(self.branch_stacks.iter_mut().map(|it| &mut it.time))
            .chain(self.boundaries.iter_mut().map(|it| &mut it.boundary.time))
            .chain(self.times_of_parts.iter_mut().flat_map(|it| [&mut it.start, &mut it.end]))
            .chain(waits)
            .for_each(|time| *time = since(*time));
    }
}

impl Status {
    fn subtract(&mut self, earlier: &Status) {
        let times = self.time_by_parallelism.iter_mut().zip(&earlier.time_by_parallelism);
        let tallies = self.tallies.iter_mut().zip(&earlier.tallies).flat_map(|(now, then)| {
            // The kernel's count is read only at the end.
            now.counted = None;
            [
                (&mut now.lost, &then.lost),
                (&mut now.throttled, &then.throttled),
                (&mut now.preempted, &then.preempted),
            ]
        });
        let totals = [
            (&mut self.duration, &earlier.duration),
            (&mut self.without_switches, &earlier.without_switches),
            (&mut self.dropped_copies, &earlier.dropped_copies),
            (&mut self.stackless, &earlier.stackless),
        ];
        for (now, then) in times.chain(tallies).chain(totals) {
            *now = now.saturating_sub(*then);
        }
        self.partial = true;
    }
}
