//! Everything that has been mapped. A library enters the profile with its first frame, and a binary
//! with the first stack of a process that maps it.

mod open;
mod table;

use std::mem::take;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_profile::{BuildId, IndexVec, Library, LibraryId, LibraryKind, Unsampled};
use rprof_symbols::{Binary, Runtime, SourceQueue, SymbolSource, Version, undeleted};
use rprof_unwind::{AddressSpace, Image, Module};
use rustc_hash::{FxHashMap, FxHashSet};

use self::open::{Contents, Open};
pub use self::table::LibraryTable;
use super::regions::{LibraryIndex, Region, Regions};
use crate::recorder::host::Host;
use crate::{Mapping, Task};

/// A program built without call frame information still has that of its start-up files.
const SMALLEST_CFI: usize = 256;

/// Those without a sample bring no segment to its end, so they are also forgotten after so many more.
const MANY_NEW: usize = 4096;

struct Entry {
    module: Module,
    library: Library,
    /// Once it is in this segment: its id, and what tells the symbolizer of each closing and opening.
    announced: Option<(LibraryId, SourceQueue)>,
    /// The key and a mapping of a binary, by which it can be opened again.
    file: Option<(Key, Mapping)>,
}

impl Index<LibraryIndex> for LibraryTable<Entry> {
    type Output = Entry;

    fn index(&self, index: LibraryIndex) -> &Entry {
        self.get(index).expect("a library that is mapped is not forgotten")
    }
}

impl IndexMut<LibraryIndex> for LibraryTable<Entry> {
    fn index_mut(&mut self, index: LibraryIndex) -> &mut Entry {
        self.get_mut(index).expect("a library that is mapped is not forgotten")
    }
}

/// A path, and what tells apart the files that have been there.
type Key = (String, FileVersion);

#[derive(Clone, PartialEq, Eq, Hash)]
enum FileVersion {
    Binary(Version),
    Unreadable(Option<BuildId>),
}

pub struct Libraries {
    entries: LibraryTable<Entry>,
    /// How many there have been, and how many when the unused ones were last forgotten.
    count: usize,
    count_when_forgotten: usize,
    files: FxHashMap<Key, LibraryIndex>,
    open: FxHashMap<LibraryIndex, Open>,
    closed_count: u64,
    by_id: IndexVec<LibraryId, LibraryIndex>,
    announced: Vec<(LibraryId, Library, SymbolSource)>,
    /// How many batches have been flushed.
    pub batch: u64,
}

impl Default for Libraries {
    fn default() -> Self {
        let (entries, files, open, closed_count, by_id, announced, batch) = Default::default();
        let mut libraries = Self {
            entries,
            count: 0,
            count_when_forgotten: 0,
            files,
            open,
            closed_count,
            by_id,
            announced,
            batch,
        };
        libraries.add(Library::new("[kernel]", LibraryKind::Kernel, None));
        libraries.add(Library::new("[unknown]", LibraryKind::Unmapped, None));
        for cause in Unsampled::ALL {
            libraries.add(Library::new(cause.label(), LibraryKind::Unsampled, None));
        }
        libraries
    }
}

impl Libraries {
    fn add(&mut self, library: Library) -> LibraryIndex {
        let index = LibraryIndex(self.count);
        self.count += 1;
        let serial = (library.kind == LibraryKind::Jit).then_some(index.0 as u64);
        let library = Library { serial, ..library };
        let entry = Entry { module: Module::unreadable(), library, announced: None, file: None };
        self.entries.insert(index, entry);
        index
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
            let index = self.add(library);
            *self.files.entry(key.clone()).or_insert(index)
        });
        if !self.is_open(index) {
            self.entries[index].file = Some((key, mapping.clone()));
            let module = Module::binary(binary.clone());
            self.open(index, module, Contents::Binary(binary, host.process(task)));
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
            let index = self.add(library);
            *self.files.entry(key).or_insert(index)
        })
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
        let library = Library::new("[jit]", LibraryKind::Jit, None);
        let index = self.add(library);
        self.open(index, Module::generated(host.code_reader(task)), Contents::Generated(runtime));
        index
    }

    pub fn module(&mut self, index: LibraryIndex) -> &mut Module {
        &mut self.entries[index].module
    }

    pub fn id(&mut self, index: LibraryIndex) -> LibraryId {
        if let Some((id, _)) = self.entries[index].announced {
            return id;
        }
        let (id, sources) = (self.by_id.push(index), SourceQueue::default());
        sources.open(0, self.source(index));
        let entry = &mut self.entries[index];
        self.announced.push((id, entry.library.clone(), SymbolSource::Queued(sources.clone())));
        entry.announced = Some((id, sources));
        id
    }

    /// Takes away every id. Returns whose each was.
    pub fn begin_segment(&mut self) -> IndexVec<LibraryId, LibraryIndex> {
        self.by_id.iter().for_each(|&index| self.entries[index].announced = None);
        take(&mut self.by_id)
    }

    pub fn has_many_new(&self) -> bool {
        self.count > self.count_when_forgotten + MANY_NEW
    }

    /// Forgets those that are closed, have no id and are not `mapped`, and returns them.
    pub fn forget_unused(&mut self, mapped: &FxHashSet<LibraryIndex>) -> Vec<LibraryIndex> {
        let forgotten = self.entries.remove_if(|index, entry| {
            let is_used = mapped.contains(&index) || self.open.contains_key(&index);
            index.0 >= LibraryIndex::RESERVED && !is_used && entry.announced.is_none()
        });
        self.files.retain(|_, index| self.entries.get(*index).is_some());
        self.count_when_forgotten = self.count;
        forgotten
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
