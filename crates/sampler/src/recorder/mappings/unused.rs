//! Closes the files that no process uses, which would otherwise keep their disk space and their
//! mounts. The kernel does not report munmap, so the host is asked what is still mapped.

use std::mem::take;

use rustc_hash::FxHashSet;

use crate::recorder::{Host, Recorder};

/// The least time between two sweeps, in nanoseconds. A file is closed by the second that finds it
/// unused, so a compiler that a build runs again and again stays open.
const INTERVAL: u64 = 450_000_000;

#[derive(Default)]
pub struct Sweeper {
    /// `None` until the first mapping, and for a machine that is not at hand.
    host: Option<Box<dyn Host + Send>>,
    swept_at: u64,
}

impl Sweeper {
    pub fn start(&mut self, host: &mut impl Host) {
        if self.host.is_none() {
            self.host = host.for_flushes();
        }
    }
}

impl Recorder {
    pub(super) fn close_unused(&mut self) {
        let (sweeper, processes) = self.processes.for_sweep();
        let Some(host) = &mut sweeper.host else { return };
        // Until the records have got that far, what the last sweep found gone may yet have samples.
        let sampled = self.new_samples.iter().filter(|it| it.count > 0);
        let latest = sampled.map(|it| it.time + self.clock_start).max();
        let is_behind = latest.is_some_and(|latest| latest < sweeper.swept_at);
        if is_behind || host.now() < sweeper.swept_at + INTERVAL {
            return;
        }
        sweeper.swept_at = host.now();

        let (mut used, mut awaited) = (FxHashSet::default(), FxHashSet::default());
        for (pid, process) in processes {
            take(&mut process.unmapped).into_iter().for_each(|it| process.regions.remove(it));
            // One process that has a library is enough.
            for region in process.regions.iter().filter(|it| self.libraries.is_open(it.library)) {
                if used.contains(&region.library) {
                    continue;
                }
                let path = self.libraries.path(region.library);
                if !host.is_mapped(pid, region.start..region.end, path) {
                    process.unmapped.push(region);
                    awaited.insert(region.library);
                } else if self.libraries.is_in_root_of(region.library, pid) {
                    used.insert(region.library);
                }
            }
        }
        self.libraries.close_unused(|slot| used.contains(&slot), |slot| awaited.contains(&slot));
    }
}
