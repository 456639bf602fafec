//! Estimates the cycles in the kernel, which an ordinary user's event does not count.

use crate::live::proc::CpuTime;

/// No CPU runs more cycles in a nanosecond, or fewer while it is busy.
const FASTEST_CLOCK: f64 = 6.5;
pub const SLOWEST_CLOCK: f64 = 0.4;

/// With CONFIG_HZ=100, in nanoseconds.
const LONGEST_TICK: f64 = 10e6;

/// The estimate is a multiple of the user's cycles, and a large one swings widely until they have this
/// much time.
const ENOUGH_USER_TIME: f64 = 20.0 * LONGEST_TICK;

/// What is known of the whole target so far. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub user_cycles: f64,
    /// In a nanosecond, if the samples show that.
    pub clock_rate: Option<f64>,
    pub time: f64,
    /// The part of `time` in processes so short that no tick may have hit them, or in their exits.
    pub tickless_time: f64,
    /// What /proc said when it last had the target, which may be well before its end.
    pub used: CpuTime,
}

impl Evidence {
    pub fn is_enough(&self) -> bool {
        let user_time = f64::max(self.used.user as f64, self.user_cycles / FASTEST_CLOCK);
        user_time >= ENOUGH_USER_TIME
            || self.used.system <= self.used.user && self.kernel_cycles() <= self.user_cycles
    }

    /// The kernel's share of the time is taken to be its share of the cycles. The clock rate tells
    /// that share exactly, if it is steady. The scheduler's ticks bound it, within their sampling
    /// error, except that a process which no tick has hit counts as all user time.
    pub fn kernel_cycles(&self) -> f64 {
        let Self { user_cycles, used, .. } = *self;
        let time = self.time.max(1.0);
        let by_ticks = used.system as f64 / (used.user + used.system).max(1) as f64;
        let ticks = time / LONGEST_TICK;
        let error = (3.0 * (by_ticks * (1.0 - by_ticks) * ticks).sqrt() + 2.0) / ticks;
        let unread = (1.0 - used.total as f64 / time).max(0.0);
        let least = by_ticks * (1.0 - unread) - error;
        let most = least + 2.0 * error + unread + self.tickless_time / time;
        let share = self.clock_rate.map_or(by_ticks, |rate| 1.0 - user_cycles / (rate * time));
        let share = share.clamp(least, most).clamp(0.0, 1.0);
        (user_cycles * share / (1.0 - share)).min(FASTEST_CLOCK * time * share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// At 3 GHz, with so many milliseconds in all, and so many by the latest reading of /proc.
    fn evidence([user, kernel]: [u64; 2], [read_user, read_kernel]: [u64; 2]) -> Evidence {
        let (read_user, system) = (read_user * MS, read_kernel * MS);
        Evidence {
            user_cycles: (3 * user * MS) as f64,
            clock_rate: Some(3.0),
            time: ((user + kernel) * MS) as f64,
            tickless_time: 0.0,
            used: CpuTime { user: read_user, system, total: read_user + system },
        }
    }

    fn milliseconds(evidence: Evidence) -> f64 {
        (evidence.kernel_cycles() / 3e6).round()
    }

    #[test]
    fn ticks_bound_only_the_time_that_they_were_read_for() {
        assert_eq!(milliseconds(evidence([400, 400], [400, 0])), 400.0);
        assert_eq!(milliseconds(evidence([400, 400], [0, 400])), 400.0);
        // The clock has slowed down, and the ticks say that none of it was in the kernel.
        assert_eq!(milliseconds(evidence([400, 400], [800, 0])), 10.0);
    }

    #[test]
    fn a_start_in_the_kernel_is_not_enough_for_an_estimate() {
        assert!(!evidence([4, 400], [0, 404]).is_enough());
        assert!(evidence([70, 30], [70, 30]).is_enough());
        assert!(evidence([200, 400], [200, 400]).is_enough());
        assert!(evidence([500, 400], [0, 0]).is_enough());
    }
}
