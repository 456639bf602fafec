//! Keeps the code of each process up to date, through PERF_RECORD_MMAP2, fork and exit.

mod libraries;
mod processes;
mod regions;
mod unused;

use std::mem::{replace, take};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use libraries::{Libraries, LibraryTable, ProcessModules};
pub use processes::Processes;
pub use regions::{LibraryIndex, Region, Regions};
use rprof_address::{LinkAddress, LoadBias, RuntimeAddress};
use rprof_symbols::{Process, undeleted};
use unused::UnusedFiles;

use super::hooks::NewMapping;
use super::host::{Backing, Host};
use crate::{Mapping, Task};

#[derive(Default)]
pub struct AddressSpaces {
    pub processes: Processes,
    pub libraries: Libraries,
    unused: UnusedFiles,
    /// Those that the recorder has not passed on yet.
    pub new_mappings: Vec<NewMapping>,
    pub new_jitdumps: Vec<(Process, PathBuf)>,
}

impl AddressSpaces {
    /// Has the host tell what records have not.
    pub fn synthesize(&mut self, task: Task, host: &mut impl Host) {
        let process = self.processes.of(task, host);
        let (closed, is_stale) = (self.libraries.closed_count(), take(&mut process.stale));
        if replace(&mut process.closed_count, closed) != closed {
            process.regions.iter().for_each(|region| self.libraries.reopen(task, region, host));
        }
        if process.inherited.is_some() {
            self.generated(task, host);
        }
        if is_stale {
            for mapping in host.mappings(task) {
                match self.unchanged(task, &mapping, host) {
                    Some(region) => self.insert(task, &mapping, region, host),
                    None => self.map(task, &mapping, host),
                }
            }
        }
    }

    /// The region of a binary that is known to be mapped like this already.
    fn unchanged(&mut self, task: Task, mapping: &Mapping, host: &mut impl Host) -> Option<Region> {
        let known = self.processes.of(task, host).regions.at(mapping.start)?;
        let binary = self.libraries.binary_of(known.library, mapping)?;
        let region = Region { start: mapping.start, end: mapping.end, ..known };
        (mapping.bias_of(binary) == Some(known.bias)).then_some(region)
    }

    pub fn map(&mut self, task: Task, mapping: &Mapping, host: &mut impl Host) {
        if is_jitdump(&mapping.path) {
            self.new_jitdumps
                .extend(host.process(task).map(|process| (process, mapping.path.clone())));
            return;
        }
        // If a stack counted as code, so would every saved frame pointer as a return address.
        if mapping.path == Path::new("[stack]") {
            return;
        }
        self.unused.start(host);
        let (start, end) = (mapping.start, mapping.end);
        let backing = match mapping.path == Path::new("[vsyscall]") {
            // Every process has it, and it is no sign of a JIT compiler.
            true => Backing::unknown(),
            false => host.open(task, mapping),
        };
        let (library, bias) = match backing {
            // A copy of code, in a memfd or on hugetlbfs, may begin with the ELF header.
            Backing::Binary(_)
                if undeleted(&mapping.path) != mapping.path
                    && !self.copied_parts(task, mapping, host).is_empty() =>
            {
                return;
            }
            Backing::Binary(binary) => match mapping.bias_of(&binary) {
                Some(bias) => (self.libraries.binary(task, mapping, binary, host), bias),
                // It is data, which the process made executable.
                None => return,
            },
            Backing::Unreadable(build_id, cause) => (
                self.libraries.unreadable(mapping, build_id, cause),
                // Its frames are known by their file offsets.
                LoadBias::new(start, LinkAddress(mapping.offset.0)),
            ),
            Backing::Generated => return self.map_generated(task, mapping, host),
        };
        self.insert(task, mapping, Region { start, end, bias, library }, host);
        self.unused.limit(&self.processes, &mut self.libraries);
    }

    /// Where new memory has a copy of the code that was there. Those regions stay as they are.
    fn copied_parts(
        &mut self,
        task: Task,
        mapping: &Mapping,
        host: &mut impl Host,
    ) -> Vec<Range<RuntimeAddress>> {
        let process = self.processes.of(task, host);
        let is_copied = |region: &Region| {
            let Some((binary, path)) = self.libraries.file_of(region.library) else { return false };
            let is_copied = host.is_copied(task, binary, path, region.addresses(), region.bias);
            // A library may have been closed to make room, but the program never is.
            is_copied.unwrap_or(process.program == Some(region.library))
        };
        let copied = process.regions.within(mapping.addresses()).filter(is_copied);
        copied.map(|region| region.addresses()).collect()
    }

    fn map_generated(&mut self, task: Task, mapping: &Mapping, host: &mut impl Host) {
        let copied = self.copied_parts(task, mapping, host);
        let mut start = mapping.start;
        for next in copied.into_iter().chain(std::iter::once(mapping.end..mapping.end)) {
            if start < next.start {
                let library = self.generated(task, host);
                let region = Region { start, end: next.start, bias: LoadBias::NONE, library };
                self.insert(task, mapping, region, host);
            }
            start = next.end;
        }
    }

    /// The library of a process's generated code. A child's takes over the regions that it has
    /// from its parent, since each goes on to write other code there.
    fn generated(&mut self, task: Task, host: &mut impl Host) -> LibraryIndex {
        let process = self.processes.of(task, host);
        if let Some(index) = process.generated.filter(|&index| self.libraries.is_open(index)) {
            return index;
        }
        let inherited = process.inherited.take();
        let index = self.libraries.generated(task, inherited, host);
        if let Some(inherited) = inherited {
            process.regions.replace(inherited, index);
        }
        *process.generated.insert(index)
    }

    fn insert(&mut self, task: Task, mapping: &Mapping, region: Region, host: &mut impl Host) {
        let process = self.processes.of(task, host);
        if process.regions.iter().next().is_none() {
            process.program = Some(region.library);
        }
        let is_new = process.regions.at(region.start) != Some(region);
        if is_new {
            process.regions.insert(region);
        }
        let first = process.unmapped.partition_point(|it| it.end <= region.start);
        let overlapped = process.unmapped[first..].partition_point(|it| it.start < region.end);
        process.unmapped.drain(first..first + overlapped);
        self.libraries.note_use(region.library);
        let (mapping, binary) = (mapping.clone(), self.libraries.file_of(region.library));
        let binary = binary.map(|(binary, _)| binary.clone());
        self.new_mappings.push(NewMapping { task, mapping, region, binary, is_new });
    }

    /// Returns whether no thread of the process is left.
    pub fn exited(&mut self, task: Task) -> bool {
        if let Some(index) = self.processes.exited(task).and_then(|process| process.generated) {
            self.libraries.module(index).refresh();
        }
        self.processes.get(task.pid).is_none()
    }

    /// To be called at each flush, since generated code changes without a record, and so does what
    /// is mapped. `sampled_at` is the time of the batch's latest sample.
    pub fn refresh(&mut self, sampled_at: Option<u64>) {
        for index in self.processes.all().filter_map(|process| process.generated) {
            self.libraries.module(index).refresh();
        }
        self.unused.close(&mut self.processes, &mut self.libraries, sampled_at);
    }
}

/// A JIT compiler announces its dump by mapping it as executable.
fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}
