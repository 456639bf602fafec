//! Tells a change from noise.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The chance that noise is taken for a change. Functions divide it by their shares of the cost,
/// so it holds for all of them together, however many there are.
pub const RISK: f64 = 0.05;

/// The least by which the cost of a run is taken to vary, as a standard deviation.
const RUN_NOISE: f64 = 0.02;

/// Something's cost in one run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measurement {
    pub weight: f64,
    /// What sampling alone would make of it in other runs.
    pub variance: f64,
    /// No machine disturbs a simulated cost.
    pub is_simulated: bool,
}

/// The mean cost of a run, before and after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub old: f64,
    pub new: f64,
    /// Half the width of the confidence interval of the difference.
    pub margin: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    More,
    Less,
    /// The interval includes zero.
    Noise,
}

impl Change {
    pub fn difference(&self) -> f64 {
        self.new - self.old
    }

    /// As a fraction of the old cost, if there was any.
    pub fn relative(&self) -> Option<f64> {
        (self.old > 0.0).then(|| self.difference() / self.old)
    }

    /// The least and the greatest difference that the runs leave likely.
    pub fn interval(&self) -> [f64; 2] {
        [(self.difference() - self.margin).max(-self.old), self.difference() + self.margin]
    }

    pub fn verdict(&self) -> Verdict {
        match self.difference() {
            difference if difference > self.margin => Verdict::More,
            difference if difference < -self.margin => Verdict::Less,
            _ => Verdict::Noise,
        }
    }

    /// Whether it grew by more than noise, and by more than `percent` of its old cost.
    pub fn exceeds(&self, percent: f64) -> bool {
        self.verdict() == Verdict::More && 100.0 * self.difference() > percent * self.old
    }

    /// The interval is the wider of two: one for the noise that sampled runs are known to have,
    /// and Student's for the scatter that these runs show. Few runs can agree by luck.
    pub(super) fn between(sides: [&[Measurement]; 2], risk: f64) -> Self {
        let sides = sides.map(Side::of);
        let tail = (risk / 2.0).max(1e-12);
        let expected = sides.iter().map(Side::expected_variance).sum::<f64>().sqrt();
        let mut margin = -Normal::standard().inverse_cdf(tail) * expected;

        // Noise grows with cost, so it is the relative scatter that the sides share.
        let seen = || sides.iter().filter(|side| side.mean > 0.0);
        let freedom: f64 = seen().map(|side| side.runs - 1.0).sum();
        if let Ok(student) = StudentsT::new(0.0, 1.0, freedom) {
            let scatter =
                seen().map(|side| side.squares / side.mean.powi(2)).sum::<f64>() / freedom;
            let scale: f64 = seen().map(|side| side.mean.powi(2) / side.runs).sum();
            margin = margin.max(-student.inverse_cdf(tail) * (scatter * scale).sqrt());
        }
        Self { old: sides[0].mean, new: sides[1].mean, margin }
    }
}

struct Side {
    runs: f64,
    mean: f64,
    /// Of the distances from the mean.
    squares: f64,
    /// Of one run, from sampling.
    variance: f64,
    is_simulated: bool,
}

impl Side {
    fn of(runs: &[Measurement]) -> Self {
        let count = runs.len() as f64;
        let mean = runs.iter().map(|run| run.weight).sum::<f64>() / count;
        Self {
            runs: count,
            mean,
            squares: runs.iter().map(|run| (run.weight - mean).powi(2)).sum(),
            variance: runs.iter().map(|run| run.variance).sum::<f64>() / count,
            is_simulated: runs.iter().all(|run| run.is_simulated),
        }
    }

    /// Of the mean.
    fn expected_variance(&self) -> f64 {
        let machine = if self.is_simulated { 0.0 } else { (RUN_NOISE * self.mean).powi(2) };
        (self.variance + machine) / self.runs
    }
}
