//! Finds the end of a call that passes no probed `ret`, as after a tail call or for want of debug
//! registers. Its return address is probed, which tells the end wherever the call has jumped to.

use std::mem::replace;

use rprof_address::RuntimeAddress;
use rprof_sampler::Task;
use rprof_sampler::live::read_memory;
use rustc_hash::FxHashMap;

use super::probe_group::{ProbeGroup, Purpose};
use super::site_index::probe_at_call_end;
use super::{Discovery, Role, Triggers, holds};

/// There are no more debug registers.
const MOST_RETURN_ADDRESSES: usize = 4;

/// A probe that is hit this often in a row without ending a call only slows other code down.
const MOST_IDLE_HITS: u32 = 64;

/// A process's probes at instructions that other calls may pass too, by run-time address.
#[derive(Clone, Default)]
pub struct SharedProbes {
    /// The most recently needed first.
    return_addresses: Vec<RuntimeAddress>,
    idle_hits: FxHashMap<RuntimeAddress, u32>,
}

impl SharedProbes {
    pub fn has_return_address(&self, address: RuntimeAddress) -> bool {
        self.return_addresses.contains(&address)
    }

    pub fn is_withdrawn(&self, address: RuntimeAddress) -> bool {
        self.idle_hits.get(&address).is_some_and(|&hits| hits >= MOST_IDLE_HITS)
    }

    /// Adds its own to a process's groups, and takes the withdrawn ones away.
    pub fn amend(&self, groups: &mut Vec<ProbeGroup>) {
        groups.extend(self.return_addresses.iter().map(|&address| ProbeGroup {
            name: String::new(),
            purpose: Purpose::SeenCallSite,
            only_ends_parts: false,
            is_decoded: false,
            probes: vec![probe_at_call_end(address)],
        }));
        for group in groups.iter_mut().filter(|it| it.purpose.is_shared()) {
            group.probes.retain(|probe| !self.is_withdrawn(probe.address));
        }
    }

    /// Returns whether that changes the groups.
    fn need(&mut self, address: RuntimeAddress) -> bool {
        let is_new = self.is_withdrawn(address) || self.return_addresses.first() != Some(&address);
        self.idle_hits.remove(&address);
        self.return_addresses.retain(|&it| it != address);
        self.return_addresses.insert(0, address);
        self.return_addresses.truncate(MOST_RETURN_ADDRESSES);
        is_new
    }
}

/// A thread, and the [`Call::serial`](super::Call::serial) of one of its calls.
pub type EndedCall = (Task, u64);

impl Triggers {
    /// Asks for probes at the return addresses of the calls that are in progress. Returns whether
    /// any is new.
    pub fn watch_open_calls(&mut self) -> bool {
        let known = self.discoveries.len();
        for thread in self.threads.values_mut() {
            for call in thread.calls.iter_mut() {
                let Some(return_address) = call.return_address else { continue };
                let function = &self.site_index.functions[call.function];
                if !replace(&mut call.is_watched, true)
                    && (function.jumps_away || !function.has_seen_return)
                    && self.shared.entry(thread.pid).or_default().need(return_address)
                {
                    self.discoveries.push(Discovery::ProbesChanged { pid: thread.pid });
                }
            }
        }
        self.discoveries.len() > known
    }

    pub(super) fn note_shared_hit(
        &mut self,
        pid: u32,
        address: RuntimeAddress,
        has_ended_call: bool,
    ) {
        let hits = self.shared.entry(pid).or_default().idle_hits.entry(address).or_default();
        if *hits < MOST_IDLE_HITS {
            *hits = if has_ended_call { 0 } else { *hits + 1 };
            self.discoveries
                .extend((*hits == MOST_IDLE_HITS).then_some(Discovery::HotProbe(address)));
        }
    }

    pub fn withdraw(&mut self, pid: u32, address: RuntimeAddress) {
        self.shared.entry(pid).or_default().idle_hits.insert(address, MOST_IDLE_HITS);
    }

    /// The calls with a dump at their end whose return addresses have been overwritten on the
    /// stack. A thread that has blocked since has no sample to show that.
    pub fn overwritten_calls(&self) -> Vec<EndedCall> {
        let mut ended = Vec::new();
        for (&tid, thread) in &self.threads {
            let task = Task { pid: thread.pid, tid };
            for call in thread.calls.iter() {
                let Some(return_address) = call.return_address else { continue };
                let mut slot = [0; 4];
                if self.site_index.functions[call.function].roles.contains(&Role::DumpAfter)
                    && read_memory(task.pid, call.sp, &mut slot) == slot.len()
                    && !holds(&slot, return_address)
                {
                    ended.push((task, call.serial));
                }
            }
        }
        ended
    }

    pub fn end_call(&mut self, (task, serial): EndedCall) {
        self.end_calls(task, |_, call| call.serial == serial);
    }
}
