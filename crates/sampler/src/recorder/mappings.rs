//! Keeps the code of each process up to date, through PERF_RECORD_MMAP2, fork and exit.

use std::mem::take;
use std::path::Path;

use super::regions::Region;
use super::{Backing, Host, Recorder};
use crate::{Mapping, Task};

impl Recorder {
    /// To be called when mappings may have gone unreported.
    pub fn doubt_mappings(&mut self) {
        self.processes.all().for_each(|process| process.stale = true);
    }

    /// Asks the host about a thread and its process now, and not at its first sample, when they
    /// or their files may be gone.
    pub fn meet(&mut self, task: Task, host: &mut impl Host) {
        if take(&mut self.processes.of(task, host).stale) {
            for mapping in host.mappings(task) {
                self.map(task, &mapping, host);
            }
        }
    }

    pub(super) fn map(&mut self, task: Task, mapping: &Mapping, host: &mut impl Host) {
        if is_jitdump(&mapping.path) {
            self.new_jitdumps
                .extend(host.process(task).map(|process| (process, mapping.path.clone())));
            return;
        }
        // If a stack counted as code, so would every saved frame pointer as a return address.
        if mapping.path == Path::new("[stack]") {
            return;
        }
        let process = self.processes.of(task, host);
        let (start, end, libraries) = (mapping.start, mapping.end, &mut self.libraries);
        let to_offset = mapping.offset.wrapping_sub(start);
        let (library, shift) = match host.open(task, mapping) {
            Backing::Binary(binary) => match binary.bias(mapping.offset, end.wrapping_sub(start)) {
                Some(bias) => {
                    (libraries.binary(task, mapping, binary, host), to_offset.wrapping_add(bias))
                }
                // It is data, which the process made executable.
                None => return,
            },
            Backing::Unreadable(build_id) => (libraries.unreadable(mapping, build_id), to_offset),
            Backing::Generated => {
                (*process.generated.get_or_insert_with(|| libraries.generated(task, host)), 0)
            }
        };
        let region = Region { start, end, shift, library };
        let is_new = process.regions.at(start) != Some(region);
        process.regions.insert(region);
        self.triggers.mapped(task, mapping, region, host);
        self.triggers.ask_for_probes(task, mapping, region, is_new);
    }

    pub(super) fn forked(&mut self, task: Task, parent: Task, _host: &mut impl Host) {
        self.processes.born(task, parent);
    }

    pub(super) fn exited(&mut self, task: Task) {
        let generated = self.processes.exited(task).and_then(|process| process.generated);
        generated.into_iter().for_each(|slot| self.libraries.module(slot).refresh());
    }

    /// To be called at each flush, since generated code changes without a record.
    pub(super) fn refresh_mappings(&mut self) {
        for slot in self.processes.all().filter_map(|process| process.generated) {
            self.libraries.module(slot).refresh();
        }
    }
}

/// A JIT compiler announces its dump by mapping it as executable.
fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("jit-") && name.ends_with(".dump")
}
