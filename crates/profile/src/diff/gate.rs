//! Which changes count as a regression.

use super::{Change, Comparison, Elapsed, Evidence, FunctionChange, Name, Scale, Verdict};

/// A cost that grew by a smaller share of the old total is no regression.
const LEAST_REGRESSION: f64 = 0.01;

/// The factor by which the cost of an elapsed second must grow to show that more overlaps.
const BUSIER: f64 = 1.1;

/// The statuses of SIGHUP, SIGINT and SIGTERM, which may have ended a recording as well as its command.
const STOPPED: [i32; 3] = [129, 130, 143];

/// What has regressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    Elapsed,
    Total,
    /// Its self cost.
    Function(Name<'a>),
}

impl<'a> Comparison<'a> {
    pub fn fails_gate(&self, percent: f64) -> bool {
        self.new_failure().is_some() || !self.regressions(percent).is_empty()
    }

    /// The exit status of a new run that failed where the old ones did not. Its cost says nothing.
    pub fn new_failure(&self) -> Option<i32> {
        let (old, new) = self.prepared.split_at(self.runs[0]);
        let is_worse = |status: &i32| {
            old.iter().map(|it| &it.run.profile().status).all(|old| match old.exit_status {
                Some(old) => old == 0,
                None => old.partial && !STOPPED.contains(status),
            })
        };
        let statuses = new.iter().filter_map(|it| it.run.profile().status.exit_status);
        statuses.filter(|&status| status != 0).find(is_worse)
    }

    /// What grew by more than noise, and by more than `percent`.
    pub fn regressions(&self, percent: f64) -> Vec<(Subject<'a>, Change)> {
        if self.elapsed.is_some_and(|it| self.is_faster_by_overlap(&it)) {
            return Vec::new();
        }
        let elapsed = self.elapsed.filter(|it| it.evidence == Evidence::Direct);
        let elapsed = elapsed.map(|it| (Subject::Elapsed, it.change));
        let matters = |change: &Change| change.difference() >= LEAST_REGRESSION * self.total.old;
        let total = (!self.gates_running_time() || matters(&self.gated_total))
            .then_some((Subject::Total, self.gated_total));
        // A new function may only have been renamed, so it counts through the total alone.
        let functions = self.rows.iter().filter_map(|FunctionChange { name, gated, .. }| {
            let change = gated.filter(|it| it.old > 0.0 && matters(it))?;
            let extra = change.old * self.more_work;
            let per_work =
                Change { old: change.old + extra, least: change.least - extra, ..change };
            per_work.exceeds(percent).then_some((Subject::Function(*name), change))
        });
        let all = elapsed.into_iter().chain(total).chain(functions);
        all.filter(|(_, change)| change.exceeds(percent)).collect()
    }

    /// Whether the costs in [`Comparison::regressions`] leave waits out. Those of a whole program
    /// grow with each idle thread, and the ones that hold it up are in its elapsed time.
    pub fn gates_running_time(&self) -> bool {
        self.scale == Scale::Absolute
            && self.prepared.iter().all(|it| it.run.has_waits() && it.run.is_unfiltered())
    }

    /// Whether it ends sooner because it does more at once, which may well cost more in sum.
    fn is_faster_by_overlap(&self, elapsed: &Elapsed) -> bool {
        let (time, cost) = (elapsed.change, self.gated_total);
        time.verdict() == Verdict::Less
            && (elapsed.evidence == Evidence::Direct || elapsed.is_parallel)
            && cost.new / time.new >= BUSIER * cost.old / time.old
    }
}
