//! Without PERF_RECORD_SWITCH a sample weighs its period, and the scheduler's own figure for each
//! thread shows what no sample stands for.

use rprof_profile::EventId;

use super::{Accounting, Extent, Overflow};
use crate::Task;

impl Accounting {
    pub fn has_switches(&self) -> bool {
        !self.lacks_switches
    }

    /// Says that switches are reported from `time` on, or no longer.
    pub fn set_switches(&mut self, on: bool, time: u64) {
        self.set_enabled(on, time);
        self.lacks_switches = !on;
    }

    pub(super) fn weigh_by_period(
        &mut self,
        cpu: u32,
        task: Task,
        time: u64,
        overflow: Overflow,
    ) -> (u64, u32) {
        let Overflow { event, period: weight, .. } = overflow;
        let stream = &mut self.on_cpu(task, cpu).0.streams[event];
        stream.remember(overflow);
        (stream.time, stream.beside.1) = (time, stream.beside.1 + weight);
        let samples = stream.samples;
        self.sampled[event] += weight;
        if let (Some(account), Some(_)) =
            (self.accounts.get_mut(&task.tid), self.kinds[event].clock)
        {
            *account.advance.entry(event).or_default() += weight;
        }
        (weight, samples)
    }

    /// Says for how long a thread has run since the last call. If that is unknown, its samples tell.
    pub fn note_run_time(&mut self, task: Task, time: u64, ran: Option<u64>) {
        let Some(account) = self.accounts.get_mut(&task.tid) else { return };
        let ran = ran.or(account.advance.values().copied().max()).unwrap_or(0);
        let Some(on_cpu) = account.cpus.first_mut().filter(|_| ran > 0) else { return };
        on_cpu.run_time += ran;
        on_cpu.streams.iter_mut().for_each(|stream| stream.accounted += ran);
        self.run_time += ran;
        let clocks = self.kinds.iter_enumerated().filter(|(_, kind)| kind.clock.is_some());
        let unsampled = |(event, _)| {
            let advance: &mut u64 = account.advance.entry(event).or_default();
            let sampled = ran.min(*advance);
            *advance -= sampled;
            (event, ran - sampled)
        };
        for (event, missing) in Vec::<(EventId, u64)>::from_iter(clocks.map(unsampled)) {
            self.add_gap((task, event, time), self.kinds[event].missed, missing, Extent::Exact);
        }
    }
}
