//! Estimates the cycles in the kernel, which an ordinary user's event does not count.

use crate::live::proc::CpuTime;

/// With CONFIG_HZ=100, in nanoseconds.
const LONGEST_TICK: f64 = 10e6;

/// What is known of the whole target so far. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Evidence {
    pub user_cycles: f64,
    /// The mean over its time, in a nanosecond.
    pub clock_rate: Option<f64>,
    pub time: f64,
    /// The part of `time` in processes so short that no tick may have hit them, or in their exits.
    pub tickless_time: f64,
    /// What /proc said when it last had the target, which may be well before its end.
    pub used: CpuTime,
}

impl Evidence {
    /// The kernel's share of the time is taken to be its share of the cycles. The clock rate tells
    /// that share exactly, if it is steady. The scheduler's ticks bound it, within their sampling
    /// error, except that a process which no tick has hit counts as all user time.
    pub fn kernel_cycles(&self) -> f64 {
        let Self { user_cycles, used, .. } = *self;
        let time = self.time.max(1.0);
        let by_ticks = used.system as f64 / (used.user + used.system).max(1) as f64;
        let ticks = time / LONGEST_TICK;
        let error = (3.0 * (by_ticks * (1.0 - by_ticks) * ticks).sqrt() + 2.0) / ticks;
        // /proc rounds these two down, to nothing in each of many young processes.
        let unread = (1.0 - (used.user + used.system) as f64 / time).max(0.0);
        let least = by_ticks * (1.0 - unread) - error;
        let most = least + 2.0 * error + unread + self.tickless_time / time;
        let with_share = |share: f64| user_cycles * share.max(0.0) / (1.0 - share);
        let by_rate = self.clock_rate.map_or(0.0, |rate| rate * time - user_cycles);
        let estimate = by_rate.max(with_share(least));
        if most < 1.0 { estimate.min(with_share(most)) } else { estimate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// At 3 GHz, with so many milliseconds in all, and so many by the latest reading of /proc.
    fn milliseconds([user, kernel]: [u64; 2], [read_user, read_kernel]: [u64; 2]) -> f64 {
        let (read_user, system) = (read_user * MS, read_kernel * MS);
        let evidence = Evidence {
            user_cycles: (3 * user * MS) as f64,
            clock_rate: Some(3.0),
            time: ((user + kernel) * MS) as f64,
            tickless_time: 0.0,
            used: CpuTime { user: read_user, system, total: (user + kernel) * MS },
        };
        (evidence.kernel_cycles() / 3e6).round()
    }

    #[test]
    fn ticks_bound_only_the_time_that_they_were_read_for() {
        assert_eq!(milliseconds([400, 400], [400, 0]), 400.0);
        assert_eq!(milliseconds([400, 400], [0, 400]), 400.0);
        // Only the parent of 300 processes has had a whole tick.
        assert_eq!(milliseconds([30, 270], [0, 30]), 270.0);
        assert_eq!(milliseconds([150, 150], [0, 30]), 150.0);
        // The clock has slowed down, and the ticks say that none of it was in the kernel.
        assert_eq!(milliseconds([400, 400], [800, 0]), 10.0);
    }

    #[test]
    fn a_target_needs_no_user_time_for_an_estimate() {
        assert_eq!(milliseconds([0, 400], [0, 400]), 400.0);
    }
}
