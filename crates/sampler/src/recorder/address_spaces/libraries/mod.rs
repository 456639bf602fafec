//! Everything that has been mapped. A library enters the profile with its first frame, and a binary
//! with the first stack of a process that maps it.

mod open;

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_profile::{BuildId, Library, LibraryId, LibraryKind};
use rprof_symbols::{Binary, Runtime, SourceQueue, SymbolSource, Version, undeleted};
use rprof_unwind::{AddressSpace, Image, Module};
use rustc_hash::FxHashMap;

use self::open::{Contents, Open};
use super::regions::{LibraryIndex, Region, Regions};
use crate::recorder::host::Host;
use crate::{Mapping, Task};

/// A program built without call frame information still has that of its start-up files.
const SMALLEST_CFI: usize = 256;

struct Entry {
    module: Module,
    /// Until it has an id.
    unannounced: Option<(Library, SymbolSource)>,
    id: LibraryId,
    /// The key and a mapping of a binary, by which it can be opened again.
    file: Option<Box<(Key, Mapping)>>,
    /// Tells the symbolizer of each closing and opening.
    sources: SourceQueue,
}

/// A path, and what tells apart the files that have been there.
type Key = (String, FileVersion);

#[derive(Clone, PartialEq, Eq, Hash)]
enum FileVersion {
    Binary(Version),
    Unreadable(Option<BuildId>),
}

pub struct Libraries {
    entries: Vec<Entry>,
    files: FxHashMap<Key, LibraryIndex>,
    open: FxHashMap<LibraryIndex, Open>,
    closed_count: u64,
    next_id: LibraryId,
    announced: Vec<(LibraryId, Library, SymbolSource)>,
    /// How many batches have been flushed.
    batch: u64,
}

impl Default for Libraries {
    fn default() -> Self {
        let (entries, files, open, closed_count, announced, batch) = Default::default();
        let next_id = LibraryId::new(0);
        let mut libraries = Self { entries, files, open, closed_count, next_id, announced, batch };
        let kernel = Library::new("[kernel]", LibraryKind::Kernel, None);
        libraries.add(Module::unreadable(), kernel, SymbolSource::Kernel);
        let unmapped = Library::new("[unknown]", LibraryKind::Unmapped, None);
        libraries.add(Module::unreadable(), unmapped, SymbolSource::Nothing);
        libraries
    }
}

impl Libraries {
    fn add(&mut self, module: Module, library: Library, source: SymbolSource) -> LibraryIndex {
        let (unannounced, id) = (Some((library, source)), self.next_id);
        self.entries.push(Entry {
            module,
            unannounced,
            id,
            file: None,
            sources: SourceQueue::default(),
        });
        LibraryIndex(self.entries.len() - 1)
    }

    pub fn binary(
        &mut self,
        task: Task,
        mapping: &Mapping,
        binary: Arc<Binary>,
        host: &mut impl Host,
    ) -> LibraryIndex {
        let key = key_of(mapping, &binary);
        let index = self.files.get(&key).copied().unwrap_or_else(|| {
            let library = Library::new(&key.0, LibraryKind::Binary, binary.build_id().cloned());
            let library = Library {
                lacks_cfi: binary.eh_frame().is_none_or(|it| it.bytes.len() < SMALLEST_CFI),
                ..library
            };
            let index = self.add(Module::unreadable(), library, SymbolSource::Nothing);
            *self.files.entry(key.clone()).or_insert(index)
        });
        if !self.is_open(index) {
            let (path, process) = (PathBuf::from(undeleted(&mapping.path)), host.process(task));
            let source =
                SymbolSource::Binary { binary: binary.clone(), path, process: process.clone() };
            self.entries[index.0].file = Some(Box::new((key, mapping.clone())));
            self.open(
                index,
                Module::binary(binary.clone()),
                source,
                Contents::Binary(binary, process),
            );
        }
        index
    }

    pub fn unreadable(
        &mut self,
        mapping: &Mapping,
        build_id: Option<BuildId>,
        error: Option<String>,
    ) -> LibraryIndex {
        let path = undeleted(&mapping.path).to_string_lossy().into_owned();
        let key = (path, FileVersion::Unreadable(build_id.clone()));
        self.files.get(&key).copied().unwrap_or_else(|| {
            let library =
                Library { error, ..Library::new(&key.0, LibraryKind::Unreadable, build_id) };
            let index = self.add(Module::unreadable(), library, SymbolSource::Nothing);
            *self.files.entry(key).or_insert(index)
        })
    }

    /// A new library whose one frame stands for cost without a sample.
    pub fn unsampled(&mut self, label: &'static str) -> LibraryIndex {
        let library = Library::new(label, LibraryKind::Unsampled, None);
        self.add(Module::unreadable(), library, SymbolSource::Label(label))
    }

    /// A new library for all the generated code of a process, which begins with that of `parent`.
    pub fn generated(
        &mut self,
        task: Task,
        parent: Option<LibraryIndex>,
        host: &mut impl Host,
    ) -> LibraryIndex {
        let parent = parent.and_then(|parent| self.runtime(parent));
        let runtime = host.process(task).map(|process| Runtime::watch(process, parent));
        let source = runtime.clone().map_or(SymbolSource::Nothing, SymbolSource::Runtime);
        let library = Library::new("[jit]", LibraryKind::Jit, None);
        let index = self.add(Module::unreadable(), library, SymbolSource::Nothing);
        self.open(
            index,
            Module::generated(host.code_reader(task)),
            source,
            Contents::Generated(runtime),
        );
        index
    }

    pub fn module(&mut self, index: LibraryIndex) -> &mut Module {
        &mut self.entries[index.0].module
    }

    pub fn id(&mut self, index: LibraryIndex) -> LibraryId {
        let entry = &mut self.entries[index.0];
        if let Some((library, source)) = entry.unannounced.take() {
            entry.id = self.next_id;
            self.next_id += 1;
            entry.sources.open(0, source);
            self.announced.push((entry.id, library, SymbolSource::Queued(entry.sources.clone())));
        }
        entry.id
    }

    /// Those that got an id since the last call. It is called once for each batch.
    pub fn take_announced(&mut self) -> Vec<(LibraryId, Library, SymbolSource)> {
        self.batch += 1;
        take(&mut self.announced)
    }
}

/// An ELF file inside another is known as `PATH!OFFSET`.
fn key_of(mapping: &Mapping, binary: &Binary) -> Key {
    let path = undeleted(&mapping.path).to_string_lossy();
    let path = match binary.start_in_file() {
        0 => path.into_owned(),
        start => format!("{path}!{start:#x}"),
    };
    (path, FileVersion::Binary(binary.version()))
}

/// The code of one process, as the unwinder sees it.
pub struct ProcessModules<'a> {
    regions: &'a Regions,
    libraries: &'a mut Libraries,
    /// A caller is usually in the same library as its callee.
    latest: Option<Region>,
}

impl<'a> ProcessModules<'a> {
    pub fn new(regions: &'a Regions, libraries: &'a mut Libraries) -> Self {
        Self { regions, libraries, latest: None }
    }
}

impl AddressSpace for ProcessModules<'_> {
    fn module_at(&mut self, address: RuntimeAddress) -> Option<(&mut Module, LinkAddress)> {
        let latest = self.latest.filter(|region| region.addresses().contains(&address));
        let region = latest.or_else(|| self.regions.at(address))?;
        self.latest = Some(region);
        Some((self.libraries.module(region.library), region.bias.link(address)))
    }
}
