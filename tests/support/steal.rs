//! The time for which a hypervisor takes the CPUs away. It passes for samples and for the wall
//! clock, and not for a thread's own clock, by which the workloads measure their work.

use std::ops::Range;

use super::Scratch;

/// Of all CPUs since boot, in milliseconds.
pub fn total() -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().nth(8).unwrap().parse::<f64>().unwrap() * 10.0
}

impl Scratch {
    /// Since the test began, in milliseconds.
    pub fn stolen(&self) -> f64 {
        total() - self.stolen_before
    }

    /// The milliseconds that samples may give to work that takes `own` by its thread's clock.
    pub fn sampled(&self, own: Range<f64>) -> Range<f64> {
        own.start..own.end + self.stolen()
    }
}
