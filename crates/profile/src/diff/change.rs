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
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub old: f64,
    pub new: f64,
    /// Half the width of the confidence interval of the difference.
    pub margin: f64,
    /// What the difference is at least, in its direction, by the cheapest of the costlier runs.
    pub(super) least: f64,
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
        let [low, high] = [self.difference() - self.margin, self.difference() + self.margin];
        match self.least > 0.0 {
            true if self.new > self.old => [low.max(self.least), high],
            true => [low.max(-self.old), high.min(-self.least)],
            false => [low.max(-self.old), high],
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self.interval() {
            [low, _] if low > 0.0 => Verdict::More,
            [_, high] if high < 0.0 => Verdict::Less,
            _ => Verdict::Noise,
        }
    }

    /// Whether it grew by more than noise, and by more than `percent` of its old cost.
    pub fn exceeds(&self, percent: f64) -> bool {
        self.verdict() == Verdict::More && 100.0 * self.difference() > percent * self.old
    }

    pub(super) fn between(runs: [&[Measurement]; 2], risk: f64) -> Self {
        let sides @ [old, new] = runs.map(Side::of);
        let freedom = sides.iter().filter(|side| side.mean > 0.0).map(|side| side.runs - 1.0).sum();
        // One run that costs far more again widens the scatter, and must not hide what all show.
        let (cheap, costly) = if new.mean > old.mean { (old, 1) } else { (new, 0) };
        let mean = runs[costly].iter().map(|run| run.weight).fold(f64::MAX, f64::min);
        let mildest = Side { mean, squares: 0.0, ..sides[costly] };
        let least = match cheap.runs > 2.0 && cheap.mean > 0.0 {
            true => mean - cheap.mean - margin([cheap, mildest], cheap.runs - 1.0, risk),
            false => 0.0,
        };
        Self { old: old.mean, new: new.mean, margin: margin(sides, freedom, risk), least }
    }

    pub(super) fn widen(&mut self, amount: f64) {
        self.margin += amount;
        self.least -= amount;
    }
}

/// The wider of two: one for the noise that sampled runs are known to have, and Student's for the
/// scatter that these runs show. Few runs can agree by luck.
fn margin(sides: [Side; 2], freedom: f64, risk: f64) -> f64 {
    let tail = (risk / 2.0).max(1e-12);
    let expected = sides.iter().map(Side::expected_variance).sum::<f64>().sqrt();
    let expected = -Normal::standard().inverse_cdf(tail) * expected;
    let Ok(student) = StudentsT::new(0.0, 1.0, freedom) else { return expected };
    // Noise grows with cost, so it is the relative scatter that the sides share.
    let seen = || sides.iter().filter(|side| side.mean > 0.0);
    let scatter = seen().map(|side| side.squares / side.mean.powi(2)).sum::<f64>() / freedom;
    let scale: f64 = seen().map(|side| side.mean.powi(2) / side.runs).sum();
    expected.max(-student.inverse_cdf(tail) * (scatter * scale).sqrt())
}

#[derive(Clone, Copy)]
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
