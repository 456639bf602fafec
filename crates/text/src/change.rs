//! A change between two sets of runs, in words.

use rprof_profile::Unit;
use rprof_profile::diff::{Change, Comparison, Scale, Subject, Verdict};

use crate::numbers::{grouped, precise_duration};

/// From this growth on, a factor reads better than a percentage.
const TENFOLD: f64 = 9.0;

/// Why a gate at `percent` fails.
pub fn regression(
    comparison: &Comparison,
    subject: Subject,
    change: &Change,
    percent: f64,
) -> String {
    let part = match comparison.scale {
        Scale::Shares => "the share of ",
        Scale::Absolute if comparison.gates_running_time() => "the running time of ",
        Scale::Absolute => "",
        Scale::PerCall => "the cost per call of ",
    };
    let (subject, figures) = match subject {
        Subject::Elapsed => ("the elapsed time".to_owned(), Figures::Time),
        Subject::Total if part.is_empty() => ("the total".to_owned(), Figures::of(comparison)),
        Subject::Total => (format!("{part}all threads"), Figures::of(comparison)),
        Subject::Function(name) => (format!("{part}{}", name.function), Figures::of(comparison)),
    };
    format!("{subject} grew by more than {percent}%: {}", figures.summary(change))
}

/// Such as `1.20 s to 1.32 s, +10.0% (likely +4.1% to +15.9%): more`. More cost need not be slower.
pub fn sentence(change: &Change, comparison: &Comparison) -> String {
    let figures = Figures::of(comparison);
    let verdict = match (change.verdict(), figures) {
        (Verdict::Noise, _) if change.margin == 0.0 => "the same",
        (Verdict::Noise, _) => "within noise",
        (Verdict::More, Figures::ShareOf(_)) => "a larger share",
        (Verdict::Less, Figures::ShareOf(_)) => "a smaller share",
        (Verdict::More, _) => "more",
        (Verdict::Less, Figures::Time) => "less",
        (Verdict::Less, Figures::Count) => "fewer",
    };
    format!("{}: {verdict}", figures.summary(change))
}

/// How the weights of a change are written.
#[derive(Clone, Copy)]
pub enum Figures {
    Time,
    Count,
    ShareOf(f64),
}

impl Figures {
    pub fn of(comparison: &Comparison) -> Self {
        match (comparison.scale, comparison.event().unit) {
            (Scale::Shares, _) => Self::ShareOf(comparison.total.old.max(1.0)),
            (_, Unit::Nanoseconds) => Self::Time,
            (_, Unit::Count) => Self::Count,
        }
    }

    /// Such as `1.20 s to 1.32 s, +10.0% (likely +4.1% to +15.9%)`.
    pub fn summary(self, change: &Change) -> String {
        let [old, new] = [change.old, change.new].map(|weight| self.amount(weight));
        let difference = match self {
            Self::ShareOf(_) => self.signed(change.difference()),
            _ => self.relative(change),
        };
        let likely = (change.margin > 0.0).then(|| format!(" (likely {})", self.range(change)));
        format!("{old} to {new}, {difference}{}", likely.unwrap_or_default())
    }

    pub fn relative(self, change: &Change) -> String {
        match change.relative() {
            None if change.new > 0.0 => "new".to_owned(),
            Some(-1.0) => "gone".to_owned(),
            // It would be read as a change in the function's speed.
            _ if matches!(self, Self::ShareOf(_)) => String::new(),
            Some(growth @ TENFOLD..) => format!("{}x", grouped((growth + 1.0).round() as u64)),
            relative => format!("{:+.1}%", 100.0 * relative.unwrap_or(0.0)),
        }
    }

    /// In percent of the old cost, unless that is too small or too uncertain to measure by.
    pub fn range(self, change: &Change) -> String {
        let is_relative = !matches!(self, Self::ShareOf(_))
            && change.margin < change.old
            && change.difference() < TENFOLD * change.old;
        let bound = |difference: f64| match is_relative {
            true => format!("{:+.1}%", 100.0 * difference / change.old),
            false => self.signed(difference),
        };
        if change.margin == 0.0 {
            "exact".to_owned()
        } else {
            change.interval().map(bound).join(" to ")
        }
    }

    pub fn signed(self, difference: f64) -> String {
        match self {
            Self::ShareOf(total) => format!("{:+.1} pp", 100.0 * difference / total),
            _ => format!(
                "{}{}",
                if difference < 0.0 { '-' } else { '+' },
                self.amount(difference.abs())
            ),
        }
    }

    pub fn amount(self, weight: f64) -> String {
        match self {
            Self::ShareOf(total) => format!("{:.1}%", 100.0 * weight / total),
            Self::Count => grouped(weight.round() as u64),
            Self::Time if weight == 0.0 => "0".to_owned(),
            Self::Time => precise_duration(weight),
        }
    }
}
