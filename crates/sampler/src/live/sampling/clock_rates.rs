//! The cycles in a nanosecond, for each type of core.

use std::collections::VecDeque;
use std::hint::black_box;

use crate::live::events::attrs;
use crate::live::events::negotiation::EventConfig;
use crate::sys::{Counter, EventTarget};

const KEPT: usize = 1024;

/// No clock is slower than another by more than this factor, so a lower rate has time in the kernel.
const SLOWEST: f64 = 0.6;

#[derive(Default)]
pub struct ClockRates {
    /// By CPU.
    types: Vec<usize>,
    /// By type: the latest periods, over the time that each took.
    seen: Vec<VecDeque<f32>>,
}

impl ClockRates {
    pub fn new(cycles: &EventConfig, cpus: &[u32]) -> Self {
        let types = (0..=cpus.iter().copied().max().unwrap_or(0)).map(|cpu| cycles.core_type(cpu));
        Self { types: types.collect(), seen: vec![VecDeque::new(); cycles.variants.len()] }
    }

    pub fn add(&mut self, cpu: u32, rate: f32) {
        let Some(&core_type) = self.types.get(cpu as usize) else { return };
        let seen = &mut self.seen[core_type];
        seen.extend(Some(rate).filter(|it| it.is_finite()));
        seen.drain(..seen.len().saturating_sub(KEPT));
    }

    pub fn is_empty(&self) -> bool {
        self.seen.iter().all(VecDeque::is_empty)
    }

    /// The periods that had no time in the kernel show the rate. If there are hardly any, rprof's `own`
    /// has to do. The result is empty if nothing is known.
    pub fn by_cpu(&self, own: Option<f64>) -> Vec<f64> {
        let rates = self.seen.iter().map(|seen| {
            // Before Linux 6.12, a period can pass to another task when it is nearly over.
            let is_possible = |&rate: &f32| own.is_none_or(|own| SLOWEST * f64::from(rate) < own);
            let mut rates = Vec::from_iter(seen.iter().copied().filter(is_possible));
            rates.sort_unstable_by(f32::total_cmp);
            let rate = rates.get(rates.len() * 4 / 5).map(|&rate| f64::from(rate));
            rate.filter(|&rate| own.is_none_or(|own| rate > SLOWEST * own)).or(own)
        });
        let rates = Vec::from_iter(rates);
        let any = rates.iter().find_map(|&rate| rate);
        self.types.iter().filter_map(|&it| rates[it].or(any)).collect()
    }
}

/// Of the calling thread, which is kept busy for some 0.3 ms.
pub fn measure_own(cycles: &EventConfig) -> Option<f64> {
    let variant = cycles.variants_on(nix::sched::sched_getcpu().ok()? as u32).next()?;
    let mut attr = attrs::counter_of(&variant.attr);
    attrs::ask_for_counts(&mut attr);
    attr.set_disabled(0);
    let counter = Counter::open(&attr, EventTarget::CallingThread, None).ok()?;
    (0..1_000_000).for_each(|turn| _ = black_box(turn));
    measure(&counter, &mut [0; 2])
}

/// The events in a nanosecond since the `earlier` reading, which it replaces.
pub fn measure(counter: &Counter, earlier: &mut [u64; 2]) -> Option<f64> {
    let [count, _enabled, running, _lost] = counter.read().ok()?;
    let time = running.checked_sub(earlier[1]).filter(|&time| time >= 100_000)?;
    let rate = count.saturating_sub(earlier[0]) as f64 / time as f64;
    *earlier = [count, running];
    Some(rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_of_core_has_its_own_rate_unless_the_kernel_hides_it() {
        let mut rates = ClockRates { types: vec![0, 0, 1], seen: vec![VecDeque::new(); 2] };
        assert_eq!((rates.by_cpu(None), rates.by_cpu(Some(4.0))), (vec![], vec![4.0; 3]));
        [0.5, 5.0, 5.0, 1.0, 5.0, 9.0].into_iter().for_each(|rate| rates.add(1, rate));
        assert_eq!(rates.by_cpu(None), [5.0; 3]);
        rates.add(2, 2.0);
        assert_eq!(rates.by_cpu(Some(3.2)), [5.0, 5.0, 2.0]);
        assert_eq!(rates.by_cpu(Some(4.0)), [5.0, 5.0, 4.0]);
        [20.0; 3].into_iter().for_each(|rate| rates.add(0, rate));
        assert_eq!(rates.by_cpu(Some(4.0)), [5.0, 5.0, 4.0]);
    }
}
