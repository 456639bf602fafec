//! Other ways to weigh the same samples. Each makes an ordinary profile with one event, so every view
//! and export can show it.

use super::{blame, latency};
use crate::{Event, EventId, Profile, Tally, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weighting {
    /// Each moment of elapsed time is shared among the threads that ran then.
    Latency,
    /// Waiting time stands under the stack that ended the wait.
    Blame,
}

/// Why a profile cannot be weighed so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unweighable {
    #[error("a Callgrind file has no times")]
    CallGraph,
    #[error("none of its events tells the time: record cpu-clock, or cycles with a frequency")]
    NoTime,
    #[error("it has no waits: record with --off-cpu")]
    NoWaits,
    #[error(
        "it does not say who ended its waits: record as root, or one process with --off-cpu alone"
    )]
    NoWakeups,
}

impl Weighting {
    pub const ALL: [Weighting; 2] = [Weighting::Latency, Weighting::Blame];

    /// The name of the event that it makes.
    pub fn name(self) -> &'static str {
        match self {
            Weighting::Latency => "latency",
            Weighting::Blame => "blame",
        }
    }

    /// The event whose samples it would weigh.
    pub fn source(self, profile: &Profile) -> Result<EventId, Unweighable> {
        match self {
            _ if profile.graph.is_some() => Err(Unweighable::CallGraph),
            Weighting::Latency => latency::event(profile).ok_or(Unweighable::NoTime),
            Weighting::Blame if !profile.run.off_cpu || profile.events.is_empty() => {
                Err(Unweighable::NoWaits)
            }
            Weighting::Blame if profile.run.wakeups.is_none() => Err(Unweighable::NoWakeups),
            Weighting::Blame => Ok(profile.waiting_event().unwrap_or(EventId::new(0))),
        }
    }

    /// The profile is left without parts, since the new samples belong to none.
    pub fn apply(self, profile: &mut Profile) -> Result<(), Unweighable> {
        let source = self.source(profile)?;
        let mut samples = match self {
            Weighting::Latency => latency::samples(profile, source),
            Weighting::Blame => blame::samples(profile).into_iter().collect(),
        };
        samples.update(|sample| sample.event = EventId::new(0));
        let total = samples.iter().map(|it| it.weight).fold(0, u64::saturating_add);
        let Tally { lost, throttled, counted, .. } =
            profile.status.tallies.get(source.index()).copied().unwrap_or_default();
        // The count of the first event says whether the recording has all of its samples.
        let counted = counted.or(profile.status.tallies.first().and_then(|it| it.counted));
        let tally = Tally { lost, throttled, counted: counted.map(|_| total), ..Tally::default() };
        let (name, unit) = (self.name().to_owned(), Unit::Nanoseconds);
        let event = Event { name, unit, ..profile.events[source].clone() };
        (profile.events, profile.status.tallies) = (vec![event].into(), vec![tally]);
        profile.samples = samples;
        (profile.waits, profile.branch_stacks) = (Vec::new(), Vec::new());
        if self == Weighting::Blame {
            // Their time now stands under other threads.
            (profile.calls, profile.timed_calls) = (Vec::new(), Vec::new());
        }
        (profile.run.off_cpu, profile.weighting) = (false, Some(self));
        profile.forget_parts();
        Ok(())
    }
}
