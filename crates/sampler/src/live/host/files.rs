//! Opens each mapped file once, however many processes map it, and keeps none open itself.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rprof_address::FileOffset;
use rprof_symbols::{Binary, EmbeddedSearch, Error, FileIdentity, MappedFile, Process, undeleted};
use rustc_hash::FxHashMap;

use crate::{Backing, Mapping};

/// What was not found in a file holds until it has gone unused for so long. Its inode may be
/// another's by then.
const MEMORY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Files {
    known: FxHashMap<(PathBuf, FileIdentity), Known>,
    /// At this size, what is no longer known of any file is dropped.
    next_pruning: usize,
}

#[derive(Default)]
struct Known {
    /// The file itself, and the ELF files inside it.
    binaries: Vec<Weak<Binary>>,
    miss: Option<Miss>,
}

/// A mapping had no code of an ELF file. A JIT compiler may make thousands such.
#[derive(Clone, Copy)]
struct Miss {
    is_elf: bool,
    /// The highest offset of any.
    offset: FileOffset,
    used_at: Instant,
}

impl Known {
    fn binaries(&self) -> impl Iterator<Item = Arc<Binary>> {
        self.binaries.iter().filter_map(Weak::upgrade).filter(|binary| binary.is_intact())
    }

    fn add(&mut self, binary: &Arc<Binary>) {
        self.binaries.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(binary));
        self.binaries.push(Arc::downgrade(binary));
    }

    fn miss(&mut self) -> Option<Miss> {
        self.miss.take_if(|miss| miss.used_at.elapsed() > MEMORY);
        self.miss
    }
}

impl Files {
    pub fn open(&mut self, pid: u32, mapping: &Mapping) -> Backing {
        let Mapping { start, end, offset, ref path, ref identity } = *mapping;
        let offsets = mapping.offsets();
        let known = self.entry(mapping, identity.clone());
        if let Some(binary) = known.binaries().find(|it| it.has_code_in(&offsets)) {
            return Backing::Binary(binary);
        }
        let miss = known.miss();
        let remembered =
            miss.filter(|miss| offset <= miss.offset).and_then(|miss| match miss.is_elf {
                true => known.binaries().find(|it| it.start_in_file() == 0).map(Ok),
                false => Some(Err(Error::NotElf)),
            });
        let searched = miss.map_or(FileOffset(0), |miss| miss.offset);
        let opened = remembered.unwrap_or_else(|| {
            let file = MappedFile { path, start, end, identity: identity.clone() };
            let search = EmbeddedSearch { offset, from: searched };
            Ok(self.share(mapping, Process::capture(pid).open_embedded(&file, &search)?))
        });
        let miss =
            |is_elf| Some(Miss { is_elf, offset: offset.max(searched), used_at: Instant::now() });
        let known = self.entry(mapping, identity.clone());
        match (opened, identity) {
            (Ok(binary), _) => {
                known.add(&binary);
                if !binary.has_code_in(&offsets) {
                    known.miss = miss(true);
                }
                Backing::Binary(binary)
            }
            (Err(Error::NotElf), _) => {
                known.miss = miss(false);
                Backing::Generated
            }
            (Err(error), FileIdentity::BuildId(id)) => {
                Backing::Unreadable(Some(id.clone()), Some(error.to_string()))
            }
            (Err(error), FileIdentity::Inode { .. }) => {
                Backing::Unreadable(None, Some(error.to_string()))
            }
        }
    }

    /// Records know a file by its build id, and `/proc/PID/maps` by its inode. Both get one copy.
    fn share(&mut self, mapping: &Mapping, binary: Binary) -> Arc<Binary> {
        let Some(id) = binary.build_id().cloned() else { return Arc::new(binary) };
        let known = self.entry(mapping, FileIdentity::BuildId(id));
        let is_same =
            |it: &Arc<Binary>| it.start_in_file() == binary.start_in_file() && it.inode().is_some();
        let shared = known.binaries().find(is_same).unwrap_or_else(|| Arc::new(binary));
        known.add(&shared);
        shared
    }

    fn entry(&mut self, mapping: &Mapping, identity: FileIdentity) -> &mut Known {
        if self.known.len() >= self.next_pruning {
            let is_open = |it: &Weak<Binary>| it.strong_count() > 0;
            self.known.retain(|_, it| it.miss().is_some() || it.binaries.iter().any(is_open));
            self.next_pruning = 2 * self.known.len() + 64;
        }
        self.known.entry((undeleted(&mapping.path).to_owned(), identity)).or_default()
    }
}
