//! Names the frames of a recording as they arrive.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rprof_profile::{Frame, FrameId, LibraryId, NameQuality, Names};
use rustc_hash::FxHashMap;

use crate::binary_names::BinaryNames;
use crate::find::RootedPath;
use crate::jit::JitNames;
use crate::kernel::{KernelLookup, KernelNames, KernelOrigin};
use crate::tables::{Named, Scope, Tables};
use crate::{Binary, DebugFileLocator, Process, Progress};

/// How many binaries keep their parsed tables between calls. The others parse them again.
const MAX_OPEN_BINARIES: usize = 128;

/// How many processes that have ended keep their lists of code, for frames that come late.
const MAX_ENDED_JITS: usize = 16;

/// Where the names of a library come from.
pub enum Source {
    /// `path` is where `process` has it, and so where its debug files are looked for.
    Binary {
        binary: Arc<Binary>,
        path: PathBuf,
        process: Option<Process>,
    },
    Kernel,
    Jit {
        process: Process,
    },
    /// Every frame gets this name.
    Label(&'static str),
    Nothing,
}

/// Hands out the ids of files, functions and locations, in sequence.
pub struct Symbolizer {
    finder: DebugFileLocator,
    clock_start: u64,
    tables: Tables,
    sources: FxHashMap<LibraryId, Source>,
    qualities: FxHashMap<LibraryId, NameQuality>,
    /// The most recently used is last.
    binaries: Vec<(LibraryId, BinaryNames)>,
    kernel: KernelNames,
    jits: BTreeMap<LibraryId, JitNames>,
    /// By pid.
    jitdumps: FxHashMap<u32, PathBuf>,
    /// The frames to name again if debuginfod has their library's debug file.
    unsatisfied: BTreeMap<LibraryId, Vec<(FrameId, u64)>>,
}

impl Symbolizer {
    /// `clock_start` is the samples' time zero, in nanoseconds on `CLOCK_MONOTONIC`.
    pub fn new(finder: DebugFileLocator, clock_start: u64) -> Symbolizer {
        Symbolizer {
            finder,
            clock_start,
            tables: Tables::default(),
            sources: FxHashMap::default(),
            qualities: FxHashMap::default(),
            binaries: Vec::new(),
            kernel: KernelNames::default(),
            jits: BTreeMap::new(),
            jitdumps: FxHashMap::default(),
            unsatisfied: BTreeMap::new(),
        }
    }

    pub fn add_library(&mut self, id: LibraryId, source: Source) {
        self.sources.insert(id, source);
    }

    /// For addresses that may not be the running kernel's. Call it before any are named.
    pub fn set_kernel_origin(&mut self, origin: KernelOrigin) {
        self.kernel.origin = origin;
    }

    /// Spares the reading of `/proc/kallsyms`.
    pub fn set_kernel_lookup(&mut self, lookup: KernelLookup) {
        self.kernel.lookup = Some(lookup);
    }

    /// Says that `process` has mapped a jitdump file, before or after its library was added.
    pub fn add_jitdump(&mut self, process: &Process, path: &Path) {
        self.jitdumps.insert(process.pid, path.to_owned());
    }

    /// Names frames that have not been given before, and reads what JIT files have gained.
    pub fn name(&mut self, frames: &[(FrameId, Frame)]) -> Names {
        let mut batches = by_library(frames.iter().copied());
        for (&library, _) in self.jits.iter().filter(|(_, jit)| !jit.is_exhausted()) {
            batches.entry(library).or_default();
        }
        for (library, frames) in batches {
            self.name_in(library, &frames);
        }
        let ended = self.jits.values().filter(|jit| jit.is_exhausted()).count();
        let surplus = ended.saturating_sub(MAX_ENDED_JITS);
        self.jits.extract_if(.., |_, jit| jit.is_exhausted()).take(surplus).for_each(drop);
        self.tables.take()
    }

    /// Once sampling has stopped: reads JIT files again, and asks debuginfod for what is missing.
    pub fn finish(&mut self, progress: &mut dyn FnMut(Progress)) -> Names {
        let mut downloads = self.finder.downloads(progress);
        let mut improved = Vec::new();
        for (library, frames) in std::mem::take(&mut self.unsatisfied) {
            if let Some(Source::Binary { binary, path, .. }) = self.sources.get(&library)
                && let Some(id) = binary.build_id()
                && downloads.fetch(id, path)
            {
                improved.push((library, frames));
            }
        }
        for (library, mut frames) in improved {
            self.binaries.retain(|(id, _)| *id != library);
            frames.sort_unstable_by_key(|&(id, address)| (address, id));
            self.name_in(library, &frames);
        }
        self.name(&[])
    }

    fn name_in(&mut self, library: LibraryId, frames: &[(FrameId, u64)]) {
        let quality = match self.sources.get(&library) {
            Some(Source::Binary { binary, path, process }) => {
                // Opening the binary may have found a root that was not known of the process.
                let home = match process {
                    Some(process) => {
                        binary.place().cloned().unwrap_or_else(|| process.root.place(path))
                    }
                    None => RootedPath::ours(path),
                };
                self.name_in_binary(library, binary.clone(), home, frames)
            }
            Some(Source::Kernel) => Some(self.kernel.name(library, frames, &mut self.tables)),
            Some(Source::Jit { process }) => {
                let begin = || JitNames::new(library, process.clone(), self.clock_start);
                let jit = self.jits.entry(library).or_insert_with(begin);
                let dump = self.jitdumps.get(&process.pid).map(PathBuf::as_path);
                jit.name(frames, dump, &mut self.tables);
                Some(jit.quality()).filter(|&quality| quality > NameQuality::Nothing)
            }
            Some(Source::Label(label)) => {
                let named =
                    Named { name: label.as_bytes(), scope: Scope::Library, file: None, address: 0 };
                let function = self.tables.function(library, named);
                let location = self.tables.somewhere_in(function);
                self.tables.new.frames.extend(frames.iter().map(|&(frame, _)| (frame, location)));
                Some(NameQuality::Symbols)
            }
            Some(Source::Nothing) | None => None,
        };
        if let Some(quality) = quality
            && self.qualities.insert(library, quality) != Some(quality)
        {
            self.tables.new.libraries.push((library, quality));
        }
    }

    fn name_in_binary(
        &mut self,
        library: LibraryId,
        binary: Arc<Binary>,
        home: RootedPath,
        frames: &[(FrameId, u64)],
    ) -> Option<NameQuality> {
        let position = self.binaries.iter().position(|(id, _)| *id == library);
        let kept = position.map(|position| self.binaries.remove(position).1);
        // If a file was overwritten, another copy of the library may still be found.
        let reopened = std::iter::once_with(|| {
            let intact = match binary.is_intact() {
                true => binary.clone(),
                false => Arc::new(self.finder.binary_or_debug_file(&home, binary.build_id()?)?),
            };
            Some(BinaryNames::open(library, intact, home.clone(), &self.finder))
        });
        let mut candidates = kept.into_iter().chain(reopened.flatten());
        let names =
            candidates.find_map(|mut it| it.name(frames, &mut self.tables).then_some(it))?;
        let quality = names.quality();
        if quality < NameQuality::DebugInfo && self.finder.debuginfod.is_some() {
            self.unsatisfied.entry(library).or_default().extend(frames);
        }
        if self.binaries.len() == MAX_OPEN_BINARIES {
            self.binaries.remove(0);
        }
        self.binaries.push((library, names));
        Some(quality)
    }
}

/// The addresses to look up in each library. They are in order, so that the ids of their names are
/// too, which the file format compresses best.
pub(crate) fn by_library(
    frames: impl Iterator<Item = (FrameId, Frame)>,
) -> BTreeMap<LibraryId, Vec<(FrameId, u64)>> {
    let mut batches: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, frame) in frames {
        batches.entry(frame.library).or_default().push((id, frame.lookup_address()));
    }
    batches.values_mut().for_each(|it| it.sort_unstable_by_key(|&(id, address)| (address, id)));
    batches
}
