//! What there is to say of elapsed time, and of the other ways to weigh samples.

use rprof_profile::analysis::{Elapsed, Weighting, share};
use rprof_profile::{Profile, WakeupSource};

use crate::numbers::percent;

/// In a shorter recording, in nanoseconds, starting and ending are much of the elapsed time.
const SHORTEST: u64 = 100_000_000;

/// From these shares on, weighing by elapsed time changes what a reader concludes.
const NOTABLE_SERIAL: f64 = 0.12;
const NOTABLE_PART: f64 = 0.25;

/// `None` if there is too little to go by.
pub fn elapsed(profile: &Profile) -> Option<Elapsed> {
    Elapsed::of(profile).filter(|elapsed| elapsed.total >= SHORTEST)
}

/// Says where elapsed time differs much from CPU time.
pub fn advice(profile: &Profile) -> Option<String> {
    let elapsed @ Elapsed { total, blocked, runnable, serial, running, .. } = elapsed(profile)?;
    let is_notable = |time| share(time, total) >= NOTABLE_PART;
    let is_blocked = is_notable(blocked) && !profile.run.off_cpu;
    let is_serial = is_notable(serial) && elapsed.understated_serial_share() >= NOTABLE_SERIAL;
    let parts = [
        is_serial.then(|| {
            format!(
                "one thread ran alone for {}, on {} of the CPU time",
                percent(serial, total),
                percent(serial, running)
            )
        }),
        is_blocked.then(|| {
            format!(
                "all threads were blocked for {} (record with --off-cpu to see where)",
                percent(blocked, total)
            )
        }),
        is_notable(runnable)
            .then(|| format!("{} went to waiting for a CPU", percent(runnable, total))),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty() && profile.weighting.is_none())
        .then(|| format!("Of the elapsed time, {}. --latency weighs by that.", parts.join("; ")))
}

/// What follows the total.
pub(crate) fn method(weighting: Weighting) -> &'static str {
    match weighting {
        Weighting::Latency => "the elapsed time shared among the threads that ran",
        Weighting::Blame => "each wait under the stack that ended it, without the waits for work",
    }
}

pub(crate) fn warning(profile: &Profile) -> Option<String> {
    let Profile { status, run, .. } = profile;
    match profile.weighting? {
        Weighting::Latency if Elapsed::of(profile).is_none() => Some(
            "Latency is estimated from the times of the samples, since the recording lacks context \
             switches or leaves samples out. Serial phases under 20 ms read too low."
                .to_owned(),
        ),
        Weighting::Latency => (status.without_switches > 0).then(|| {
            format!(
                "For {} of the time, threads switched too often for that to be recorded. Latency \
                 then goes by the mean number of running threads in each tenth of a second.",
                percent(status.without_switches, status.duration)
            )
        }),
        Weighting::Blame => (run.wakeups == Some(WakeupSource::Breakpoints)).then(|| {
            format!(
                "Only the release of glibc's mutexes and of Rust's locks and channels could be seen. \
                 {} for condition variables, pipes, sockets and every other wakeup.",
                if run.by_root { "Let rprof read tracefs" } else { "Record as root" }
            )
        }),
    }
}
