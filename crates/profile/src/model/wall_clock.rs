//! A recording of blocked time has two events, which add up to wall-clock time.

use super::{EventId, Profile};

/// The names of its first two events.
pub const RUNNING: &str = "running";
pub const WAITING: &str = "waiting";

pub const WALL_CLOCK: &str = "wall-clock";

impl Profile {
    /// Makes one event of running and waiting time, if the profile has those.
    pub fn join_wall_clock(&mut self) {
        let names = self.events.iter().map(|event| event.name.as_str());
        if !self.run.off_cpu || !names.take(2).eq([RUNNING, WAITING]) {
            return;
        }
        let second = EventId::new(1);
        let waits = self.samples.iter().filter(|sample| sample.event == second);
        let waiting = waits.fold(0_u64, |sum, sample| sum.saturating_add(sample.weight));
        for sample in self.samples.iter_mut().chain(&mut self.calls) {
            sample.event = EventId::new(sample.event.index().saturating_sub(1));
        }
        self.events.remove(second);
        self.events[0].name = WALL_CLOCK.to_owned();

        let tallies = &mut self.status.tallies;
        tallies.resize(tallies.len().max(2), Default::default());
        let (of_waits, tally) = (tallies.remove(1), &mut tallies[0]);
        tally.lost = tally.lost.saturating_add(of_waits.lost);
        tally.counted = tally.counted.map(|running| running.saturating_add(waiting));
        (tally.waiting, tally.preempted) = (waiting, of_waits.preempted);
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::script::{self, PERIOD};

    #[test]
    fn later_events_keep_their_samples() {
        let text = "event running \n f 2 \n event waiting \n g 3 \n event faults \n h 4";
        let mut profile = script::profile(text);
        profile.run.off_cpu = true;
        profile.join_wall_clock();
        let events = profile.samples.iter().map(|sample| &profile.events[sample.event].name);
        assert!(events.eq(["wall-clock", "wall-clock", "faults"]));
        assert_eq!(profile.status.tallies[0].waiting, 3 * PERIOD);
    }
}
