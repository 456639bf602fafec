//! Hands each record of the rings to the parts of a session that it concerns.

use std::time::Duration;

use super::{Controller, Session};
use crate::live::now;
use crate::live::rings::Entry;
use crate::{Payload, PerfRecord, Switch};

impl<C: Controller> Session<C> {
    /// Gives the recorder what the rings hold now.
    pub fn drain(&mut self) {
        self.drain_until(now());
    }

    pub(super) fn drain_until(&mut self, horizon: u64) {
        self.sampling.forecast(&self.rings);
        self.rings.look();
        self.host.deep.begin_round();
        self.unwinders.walk(&mut self.rings, &self.sampling, self.recorder.mapped_code());
        let Session { rings, sampling, recorder, host, poller, futex_probes, .. } = self;
        self.horizon =
            rings.drain((horizon, self.deadline), &sampling.layout(), |origin, entry| {
                let (stamp, raw, stands_for) = match entry {
                    Entry::Record(stamp, raw, stands_for) => (stamp, raw, stands_for),
                    Entry::Full(time) => {
                        recorder.timer.forget_all();
                        if origin.is_side_band() {
                            recorder.activity.vacate(origin.cpu, time);
                        }
                        return sampling.lost(origin, None);
                    }
                };
                poller.side_band_records += u32::from(origin.is_side_band());
                if let Some(count) = raw.lost() {
                    sampling.lost(origin, Some(stamp.time));
                    recorder.timer.forget_all();
                    self.off_cpu_stacks.has_lost = true;
                    if origin.has_samples {
                        let (event, count) = sampling.samples_lost(origin.cpu, stamp, count);
                        recorder.tallies[event].lost += count;
                    }
                    // Probes have side-band records of their own, among the samples.
                    if origin.has_side_band || !self.is_sampling {
                        recorder.mark_mappings_stale();
                    }
                    if !origin.has_samples {
                        recorder.activity.vacate(origin.cpu, stamp.time);
                    }
                    return;
                }
                let is_of_probe = !sampling.owns(stamp.id);
                let record = if is_of_probe {
                    if raw.is_sample() {
                        sampling.probe_hit(origin.cpu, stamp.time);
                    }
                    match futex_probes.as_mut().filter(|probes| probes.owns(stamp.id)) {
                        Some(probes) => probes.decode(origin.cpu, stamp, raw),
                        None => {
                            recorder.hooks.probes().and_then(|it| it.decode(origin.cpu, stamp, raw))
                        }
                    }
                } else {
                    sampling.admit(origin.cpu, stamp, raw, stands_for, &mut recorder.activity)
                };
                if let (Some(probes), Some(record)) = (&mut *futex_probes, &record) {
                    probes.observe(record);
                }
                if let Some(PerfRecord { time, task, ref payload, .. }) = record {
                    match payload {
                        Payload::Exit => {
                            host.deep.forget(task.tid);
                            if sampling.exited(task, time) && task.tid == task.pid {
                                self.protected.detached.push(task);
                                if self.run.pids.contains(&task.pid) {
                                    let elapsed = time.saturating_sub(self.clock_start);
                                    self.exit_watch.exited(Duration::from_nanos(elapsed));
                                }
                            }
                        }
                        Payload::Fork { .. } | Payload::Comm { exec: true, .. } => {
                            host.deep.forget(task.tid)
                        }
                        Payload::Switch(Switch::Blocked) => poller.rounds_without_waits = 0,
                        _ => {}
                    }
                }
                sampling.pass_on_gaps(recorder, host);
                host.deep.cpu = origin.cpu;
                match record {
                    Some(PerfRecord { payload: Payload::Sample(hit), time, task, .. })
                        if is_of_probe =>
                    {
                        if let Some(user) = &hit.user {
                            recorder.hit(time, task, user, host);
                        }
                    }
                    Some(mut record) => {
                        if let Payload::Sample(sample)
                        | Payload::Wakeup(_, sample)
                        | Payload::Switch(Switch::Leaving(sample)) = &mut record.payload
                        {
                            sample.walked = self.unwinders.stack(origin.cpu, record.time);
                        }
                        recorder.observe(record, host)
                    }
                    None => {}
                }
            });
        if self.is_sampling && self.horizon == horizon {
            sampling.end_round(horizon);
        }
        sampling.pass_on_gaps(recorder, host);
        self.off_cpu_stacks.read_blocked(self.horizon, recorder, host);
        for waiter in self.off_cpu_stacks.futex_waiters.drain(..) {
            futex_probes.iter_mut().for_each(|probes| probes.cover(waiter, host, rings));
        }
        self.diagnostics.extend(futex_probes.as_mut().and_then(|probes| probes.diagnostic.take()));
        recorder.lifetimes.read_commands(host);
        let lost = self.counts().lost;
        if let Some(probes) = self.recorder.hooks.probes() {
            probes.examine_losses(lost, &self.rings);
        }
        self.pass_on_ended();
    }
}
