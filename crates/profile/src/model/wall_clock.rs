//! A recording of blocked time has two events, which add up to wall-clock time.

use std::cmp::Ordering;

use super::{EventId, Profile, Tally};

/// The names of its first two events.
pub const RUNNING: &str = "running";
pub const WAITING: &str = "waiting";

pub const WALL_CLOCK: &str = "wall-clock";

impl Profile {
    /// Makes one event of running and waiting time, if the profile has those.
    pub fn join_wall_clock(&mut self) {
        let Some(second) = self.waiting_event() else { return };
        let waits = self.samples.iter().filter(|sample| sample.event == second);
        let waiting = waits.fold(0_u64, |sum, sample| sum.saturating_add(sample.weight));
        let tallies = &mut self.status.tallies;
        tallies.resize(tallies.len().max(2), Tally::default());
        (tallies[1].counted, tallies[1].waiting) = (Some(waiting), waiting);
        self.fold_event(second, EventId::new(0));
        self.events[0].name = WALL_CLOCK.to_owned();
    }

    /// The event of blocked time, unless there is none or it has been joined.
    pub fn waiting_event(&self) -> Option<EventId> {
        let names = self.events.iter().map(|event| event.name.as_str());
        (self.run.off_cpu && names.take(2).eq([RUNNING, WAITING])).then(|| EventId::new(1))
    }

    /// Removes an event, and gives its samples to an `earlier` one.
    pub fn fold_event(&mut self, event: EventId, earlier: EventId) {
        let renumber = |id: &mut EventId| match (*id).cmp(&event) {
            Ordering::Less => {}
            Ordering::Equal => *id = earlier,
            Ordering::Greater => *id -= 1,
        };
        self.samples.update(|sample| renumber(&mut sample.event));
        self.branch_stacks.iter_mut().for_each(|stack| renumber(&mut stack.event));
        self.events.remove(event);
        let tallies = &mut self.status.tallies;
        tallies.resize(tallies.len().max(event.index() + 1), Tally::default());
        let (gone, sum) = (tallies.remove(event.index()), &mut tallies[earlier.index()]);
        sum.lost = sum.lost.saturating_add(gone.lost);
        sum.throttled = sum.throttled.saturating_add(gone.throttled);
        sum.counted = sum.counted.zip(gone.counted).map(|(a, b)| a.saturating_add(b));
        sum.waiting = sum.waiting.saturating_add(gone.waiting);
        sum.preempted = sum.preempted.saturating_add(gone.preempted);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{self, PERIOD};

    #[test]
    fn later_events_keep_their_samples() {
        let text = "event running \n f 2 \n event waiting \n g 3 \n event faults \n h 4";
        let mut profile = testing::profile(text);
        profile.run.off_cpu = true;
        profile.join_wall_clock();
        let events = profile.samples.iter().map(|sample| &profile.events[sample.event].name);
        assert!(events.eq(["wall-clock", "wall-clock", "faults"]));
        assert_eq!(profile.status.tallies[0].waiting, 3 * PERIOD);
    }
}
