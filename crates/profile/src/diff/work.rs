//! Runs with one time limit cost the same or not by how much work they got done.

use std::collections::BTreeMap;

use super::{Comparison, Name, Scale, Verdict};

/// The factor by which recordings with one time limit differ in length.
const SAME_LENGTH: f64 = 1.02;

/// The mean number of calls that were counted in an old run, and in a new one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CountedWork<'a> {
    pub function: Name<'a>,
    pub calls: [f64; 2],
}

impl<'a> Comparison<'a> {
    /// Whether some runs are cut out of a program's life, and are not equally long. Their costs
    /// then depend on when the recordings were stopped.
    pub fn has_arbitrary_lengths(&self) -> bool {
        self.prepared.iter().any(|it| it.run.profile().status.partial) && !self.has_one_length()
    }

    /// Whether a change in the cost may as well be one in the amount of work.
    pub fn may_differ_in_work(&self) -> bool {
        self.scale == Scale::Absolute
            && self.has_one_length()
            && self.gated_total.verdict() != Verdict::Noise
    }

    pub(super) fn has_one_length(&self) -> bool {
        let lengths = self.prepared.iter().map(|it| it.run.profile().status.duration as f64);
        let (least, most) = (lengths.clone().fold(f64::MAX, f64::min), lengths.fold(0.0, f64::max));
        least > 0.0 && most <= SAME_LENGTH * least
    }

    /// The functions that were counted in all runs, if those are of one length.
    pub(super) fn count_work(&self) -> Vec<CountedWork<'a>> {
        let mut by_function: BTreeMap<Name, Vec<f64>> = BTreeMap::new();
        for prepared in self.prepared.iter().filter(|_| self.has_one_length()) {
            for (symbol, count) in prepared.run.selection.calls_by_function() {
                let name = Name::of(prepared.stacks.code(), symbol);
                by_function.entry(name).or_default().push(count as f64);
            }
        }
        by_function.retain(|_, counts| counts.len() == self.prepared.len());
        let work = |(function, counts): (_, Vec<f64>)| {
            let sides: [&[f64]; 2] = counts.split_at(self.runs[0]).into();
            CountedWork {
                function,
                calls: sides.map(|it| it.iter().sum::<f64>() / it.len() as f64),
            }
        };
        by_function.into_iter().map(work).collect()
    }
}

impl CountedWork<'_> {
    pub fn growth(&self) -> f64 {
        self.calls[1] / self.calls[0] - 1.0
    }
}
