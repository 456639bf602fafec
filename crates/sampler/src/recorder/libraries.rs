//! Everything that has been mapped. A library enters the profile with its first frame.

use std::path::PathBuf;
use std::sync::Arc;

use rprof_profile::{BuildId, Library, LibraryId, LibraryKind};
use rprof_symbols::{Binary, Source};
use rprof_unwind::{AddressSpace, Module};
use rustc_hash::FxHashMap;

use super::Host;
use super::regions::{Region, Regions};
use crate::{Mapping, Task};

/// The index of a library, whether or not it is in the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub usize);

impl Slot {
    pub const KERNEL: Slot = Slot(0);
    pub const UNMAPPED: Slot = Slot(1);
}

struct Entry {
    module: Module,
    /// Until it has an id.
    unannounced: Option<(Library, Source)>,
    id: LibraryId,
}

/// What tells apart the files that have been at one path.
#[derive(PartialEq, Eq, Hash)]
enum Version {
    BuildId(BuildId),
    /// Entries keep their binaries, so no other can come to have this address.
    Opened(usize),
    Unreadable(Option<BuildId>),
}

pub struct Libraries {
    entries: Vec<Entry>,
    files: FxHashMap<(String, Version), Slot>,
    next_id: LibraryId,
    announced: Vec<(LibraryId, Library, Source)>,
}

impl Libraries {
    pub fn new() -> Self {
        let (entries, files, announced) = Default::default();
        let mut libraries = Self { entries, files, next_id: LibraryId::new(0), announced };
        let kernel = Library::new("[kernel]", LibraryKind::Kernel, None);
        libraries.add(Module::unreadable(), kernel, Source::Kernel);
        let unmapped = Library::new("[unknown]", LibraryKind::Unmapped, None);
        libraries.add(Module::unreadable(), unmapped, Source::Nothing);
        libraries
    }

    fn add(&mut self, module: Module, library: Library, source: Source) -> Slot {
        self.entries.push(Entry { module, unannounced: Some((library, source)), id: self.next_id });
        Slot(self.entries.len() - 1)
    }

    pub fn binary(
        &mut self,
        task: Task,
        mapping: &Mapping,
        binary: Arc<Binary>,
        host: &mut impl Host,
    ) -> Slot {
        let build_id = binary.build_id().cloned();
        let opened = Version::Opened(Arc::as_ptr(&binary) as usize);
        self.file(mapping, build_id.clone().map_or(opened, Version::BuildId), |path| {
            let module = Module::binary(binary.clone());
            let library = Library::new(path, LibraryKind::Binary, build_id);
            let (path, process) = (PathBuf::from(path), host.process(task));
            (module, library, Source::Binary { binary, path, process })
        })
    }

    pub fn unreadable(&mut self, mapping: &Mapping, build_id: Option<BuildId>) -> Slot {
        self.file(mapping, Version::Unreadable(build_id.clone()), |path| {
            let library = Library::new(path, LibraryKind::Unreadable, build_id);
            (Module::unreadable(), library, Source::Nothing)
        })
    }

    fn file(
        &mut self,
        mapping: &Mapping,
        version: Version,
        describe: impl FnOnce(&str) -> (Module, Library, Source),
    ) -> Slot {
        let path = mapping.path.to_string_lossy();
        let key = (path.strip_suffix(" (deleted)").unwrap_or(&path).to_owned(), version);
        if let Some(&slot) = self.files.get(&key) {
            return slot;
        }
        let (module, library, source) = describe(&key.0);
        let slot = self.add(module, library, source);
        *self.files.entry(key).or_insert(slot)
    }

    /// A new library whose one frame stands for cost without a sample.
    pub fn unsampled(&mut self, label: &'static str) -> Slot {
        let library = Library::new(label, LibraryKind::Unsampled, None);
        self.add(Module::unreadable(), library, Source::Label(label))
    }

    /// A new library for all the generated code of a process.
    pub fn generated(&mut self, task: Task, host: &mut impl Host) -> Slot {
        let source = host.process(task).map_or(Source::Nothing, |process| Source::Jit { process });
        let library = Library::new("[jit]", LibraryKind::Jit, None);
        self.add(Module::generated(host.code_reader(task)), library, source)
    }

    pub fn module(&mut self, slot: Slot) -> &mut Module {
        &mut self.entries[slot.0].module
    }

    pub fn id(&mut self, slot: Slot) -> LibraryId {
        let entry = &mut self.entries[slot.0];
        if let Some((library, source)) = entry.unannounced.take() {
            entry.id = self.next_id;
            self.next_id += 1;
            self.announced.push((entry.id, library, source));
        }
        entry.id
    }

    /// Those that got an id since the last call.
    pub fn take_announced(&mut self) -> Vec<(LibraryId, Library, Source)> {
        std::mem::take(&mut self.announced)
    }
}

/// The code of one process, as the unwinder sees it.
pub struct Code<'a> {
    regions: &'a Regions,
    libraries: &'a mut Libraries,
    /// A caller is usually in the same library as its callee.
    latest: Option<Region>,
}

impl<'a> Code<'a> {
    pub fn new(regions: &'a Regions, libraries: &'a mut Libraries) -> Self {
        Self { regions, libraries, latest: None }
    }
}

impl AddressSpace for Code<'_> {
    fn module_at(&mut self, address: u64) -> Option<(&mut Module, u64)> {
        let latest = self.latest.filter(|region| (region.start..region.end).contains(&address));
        let region = latest.or_else(|| self.regions.at(address))?;
        self.latest = Some(region);
        Some((self.libraries.module(region.library), address.wrapping_add(region.shift)))
    }
}
