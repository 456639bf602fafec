//! The time from a program's start to its end, which is what its user calls slow or fast. The sum
//! of its threads' costs can move the other way.

use super::change::Measurement;
use super::run::PreparedRun;
use super::{Change, RISK, Verdict};

/// Of starting a program and of noticing its end, in nanoseconds.
const EDGE_NOISE: f64 = 2e6;

/// The factor by which the threads that share the work must change for that to be no accident of
/// scheduling.
const RESHAPED: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Elapsed {
    /// In nanoseconds.
    pub change: Change,
    pub evidence: Evidence,
    /// Whether the new runs divide their work among threads.
    pub(super) is_parallel: bool,
}

/// What shows that a change is the program's. A busy machine changes the elapsed time too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Repeated runs, measured waits, or work that has moved to more or fewer threads.
    Direct,
    /// Only that the total cost changed in the same direction.
    Cost,
    None,
}

impl Elapsed {
    /// `None` unless every run has an elapsed time.
    pub(super) fn between(sides: [&[PreparedRun]; 2], total: &Change, drift: f64) -> Option<Self> {
        let measure = |prepared: &PreparedRun| {
            let weight = prepared.run.elapsed()? as f64;
            Some(Measurement { weight, variance: EDGE_NOISE.powi(2), is_simulated: false })
        };
        let [old, new] = sides.map(|side| side.iter().map(measure).collect::<Option<Vec<_>>>());
        let mut change = Change::between([&old?, &new?], RISK);
        change.widen(drift.abs() * change.old);

        let means = |figure: fn(&PreparedRun) -> f64| {
            sides.map(|side| side.iter().map(figure).sum::<f64>() / side.len() as f64)
        };
        // The time that threads spent ready but without a CPU is the machine's doing.
        let [old, new] = means(|prepared| {
            let tallies = prepared.run.profile().status.tallies.iter();
            tallies.map(|tally| tally.preempted as f64).sum()
        });
        change.widen(((new - old) * change.difference().signum()).max(0.0));

        let [old, new] = means(|prepared| prepared.threads);
        let is_reshaped = match change.verdict() {
            Verdict::More => old >= RESHAPED * new,
            Verdict::Less => new >= RESHAPED * old,
            Verdict::Noise => false,
        };
        let runs = || sides.into_iter().flatten();
        let evidence = if is_reshaped || runs().count() > 2 || runs().all(|it| it.run.has_waits()) {
            Evidence::Direct
        } else if change.verdict() == total.verdict() {
            Evidence::Cost
        } else {
            Evidence::None
        };
        Some(Self { change, evidence, is_parallel: new >= RESHAPED })
    }
}
