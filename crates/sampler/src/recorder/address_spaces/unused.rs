//! Closes the files that no process uses, which would otherwise keep their disk space and their
//! mounts, and forgets the regions that are gone. The kernel does not report
//! munmap, so the host is asked what is still mapped.

use std::mem::take;

use rustc_hash::FxHashSet;

use super::libraries::Libraries;
use super::processes::Processes;
use crate::recorder::host::Host;

/// The least time between two sweeps, in nanoseconds. A file is closed by the second that finds it
/// unused, so a compiler that a build runs again and again stays open.
const INTERVAL: u64 = 450_000_000;

/// Each region is looked for once a process has this many regions more than twice those that were left.
const MANY_REGIONS: usize = 1024;

/// With this many more open files, those that no process has a region of do not wait for a sweep.
const MANY_FILES: usize = 512;

#[derive(Default)]
pub struct UnusedFiles {
    /// `None` until the first mapping, and for a machine that is not at hand.
    host: Option<Box<dyn Host + Send>>,
    swept_at: u64,
    /// How many files were left open by the latest closing.
    open_count: usize,
}

impl UnusedFiles {
    pub fn start(&mut self, host: &mut impl Host) {
        if self.host.is_none() {
            self.host = host.for_flushes();
        }
    }

    /// To be called after a file is opened.
    pub fn limit(&mut self, processes: &Processes, libraries: &mut Libraries) {
        self.open_count = self.open_count.min(libraries.open_count());
        if self.host.is_some() && libraries.open_count() > self.open_count + MANY_FILES {
            let mapped = processes.libraries();
            libraries.close_unused(|index| mapped.contains(&index), |_| false);
            self.open_count = libraries.open_count();
        }
    }

    /// `latest` is the time of the latest sample, if one has come since the last call.
    pub fn close(
        &mut self,
        processes: &mut Processes,
        libraries: &mut Libraries,
        latest: Option<u64>,
    ) {
        let Some(host) = &mut self.host else { return };
        // Until the records have got that far, what the last sweep found gone may yet have samples.
        let is_behind = latest.is_some_and(|latest| latest < self.swept_at);
        if is_behind || host.now() < self.swept_at + INTERVAL {
            return;
        }
        self.swept_at = host.now();

        let (mut used, mut awaited) = (FxHashSet::default(), FxHashSet::default());
        for (pid, process) in processes.by_pid() {
            process.regions.remove(&take(&mut process.unmapped));
            let has_many = process.regions.count() > 2 * process.swept_regions + MANY_REGIONS;
            // One process that has a library is enough.
            for region in process.regions.iter().filter(|it| libraries.is_open(it.library)) {
                if has_many && !host.has_code(pid, region.addresses()) {
                    process.unmapped.push(region);
                    awaited.insert(region.library);
                    continue;
                }
                if used.contains(&region.library) {
                    continue;
                }
                let path = libraries.path(region.library);
                if !host.is_mapped(pid, region.addresses(), path) {
                    process.unmapped.push(region);
                    awaited.insert(region.library);
                } else if libraries.is_in_root_of(region.library, pid) {
                    used.insert(region.library);
                }
            }
            if has_many {
                process.swept_regions = process.regions.count() - process.unmapped.len();
            }
        }
        libraries.close_unused(|index| used.contains(&index), |index| awaited.contains(&index));
    }
}
