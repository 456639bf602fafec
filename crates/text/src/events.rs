//! What is particular to some events, in words: multiplexing, and waiting.

use rprof_profile::analysis::share;
use rprof_profile::{Basis, EventId, Profile, Rate, Stacks, Tally, Unit, WAITING, WALL_CLOCK};

use crate::numbers::{duration, grouped, percent};
use crate::plain;

/// Below this share of wall-clock time, a gap would not change what a reader concludes.
const NOTABLE: f64 = 0.05;

fn tally(profile: &Profile, id: EventId) -> Tally {
    profile.status.tallies.get(id.index()).copied().unwrap_or_default()
}

/// The event's name, after a `~` if its counts are estimates.
pub fn marked_name(profile: &Profile, id: EventId) -> String {
    let mark = if tally(profile, id).multiplexed.is_some() { "~" } else { "" };
    format!("{mark}{}", profile.events[id].name)
}

/// What follows an event's total of `weight`, such as `sampled at 999 Hz`.
pub fn method(profile: &Profile, id: EventId, weight: u64) -> String {
    let (event, tally) = (&profile.events[id], tally(profile, id));
    if let Some(weighting) = profile.weighting {
        return crate::latency::method(weighting).to_owned();
    }
    match event.name.as_str() {
        WALL_CLOCK if profile.run.off_cpu => {
            let (running, waiting) = (weight.saturating_sub(tally.waiting), tally.waiting);
            let (running, waiting) = (duration(running), duration(waiting));
            return format!("{running} running and {waiting} waiting; --split shows them apart");
        }
        WAITING if profile.run.off_cpu => return "measured at each switch".to_owned(),
        _ => {}
    }
    let rate = match event.rate {
        Rate::Frequency(hertz) => format!("at {} Hz", grouped(hertz)),
        Rate::Period(1) => "each time".to_owned(),
        Rate::Period(period @ 100_000..) if event.unit == Unit::Nanoseconds => {
            format!("every {}", duration(period))
        }
        Rate::Period(period) => format!("every {}", grouped(period)),
    };
    let scope = if event.user_only { ", outside the kernel only" } else { "" };
    let cores = if event.cpus.is_some() { ", on some cores only" } else { "" };
    let scaled = tally.multiplexed.map(|it| format!(", scaled from {}", percent(it.into(), 1000)));
    format!("sampled {rate}{scope}{cores}{}", scaled.unwrap_or_default())
}

pub(crate) fn warnings(profile: &Profile) -> Vec<String> {
    let names = |wanted: fn(u16) -> bool| {
        let ids = profile
            .events
            .indices()
            .filter(|&id| tally(profile, id).multiplexed.is_some_and(wanted));
        let names: Vec<_> = ids.map(|id| plain(&profile.events[id].name)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    };
    let scaled = names(|share| share > 0).map(|names| {
        format!(
            "These events took turns at the counters, so their counts are scaled estimates (~): \
             {names}. Record fewer at once for exact ones."
        )
    });
    let starved = names(|share| share == 0).map(|names| {
        format!("These events never got a counter: {names}. Use smaller groups, or fewer events.")
    });
    let unverified = (!profile.run.unverified.is_empty()).then(|| {
        format!(
            "These files are unverified, since perf noted no build id. If one is another build, \
             its names and callers are wrong: {}.",
            plain(&profile.run.unverified.join(", "))
        )
    });
    scaled
        .into_iter()
        .chain(starved)
        .chain(unverified)
        .chain(of_waiting(profile))
        .chain(crate::latency::warning(profile))
        .collect()
}

fn of_waiting(profile: &Profile) -> Vec<String> {
    if !profile.run.off_cpu {
        return Vec::new();
    }
    let (mut total, mut unknown) = (0_u64, 0_u64);
    let is_time = |id: EventId| id.index() == 0 || profile.events[id].name == WAITING;
    for sample in profile.samples.iter().filter(|sample| is_time(sample.event)) {
        total = total.saturating_add(sample.weight);
        if sample.stack.index() < Stacks::ROOTS {
            unknown = unknown.saturating_add(sample.weight);
        }
    }
    let preempted = profile.status.tallies.iter().map(|tally| tally.preempted).max().unwrap_or(0);
    let unknown = (share(unknown, total) >= NOTABLE).then(|| {
        format!(
            "{} of the time is in waits whose stack is unknown: they were over before it could be \
             read, or reading was not allowed. {} to get every one.",
            percent(unknown, total),
            crate::quality::with_kernel(profile)
        )
    });
    let preempted = (share(preempted, total) >= NOTABLE).then(|| {
        format!(
            "Threads spent another {} ready to run but without a CPU, which is not shown. The \
             machine was busy, or a CPU quota ran out.",
            duration(preempted)
        )
    });
    unknown.into_iter().chain(preempted).collect()
}

/// What the estimates from branch records are scaled by.
pub fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::None => "nothing",
        Basis::Cycles => "cycles, roughly",
        Basis::Instructions => "instructions",
        Basis::Branches => "branches",
        Basis::TakenBranches => "taken branches",
    }
}

#[cfg(test)]
mod tests {
    use rprof_profile::testing;

    use super::*;

    #[test]
    fn events_that_took_turns_are_marked() {
        let mut profile = testing::profile("event a \n f 1 \n event b \n f 1 \n event c");
        let tally = |multiplexed| Tally { multiplexed, ..Tally::default() };
        profile.status.tallies = [None, Some(500), Some(0)].map(tally).into();
        let names = profile.events.indices().map(|id| marked_name(&profile, id));
        assert!(names.eq(["a", "~b", "~c"]));
        assert!(method(&profile, EventId::new(1), 1).ends_with(", scaled from 50.0%"));
        let [scaled, starved] = warnings(&profile).try_into().unwrap();
        assert!(scaled.contains("(~): b.") && starved.contains("never got a counter: c."));
    }
}
