//! Names the frames of a recording as they arrive.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rprof_profile::{BuildId, Frame, FrameId, LibraryId, NameQuality, Names};
use rustc_hash::FxHashMap;

use crate::binary_names::BinaryNames;
use crate::calls::Calls;
use crate::find::RootedPath;
use crate::jit::JitNames;
use crate::kernel::{KernelLookup, KernelNames, KernelOrigin};
use crate::source::Turn;
use crate::tables::{Named, Scope, Tables};
use crate::{Binary, DebugFileLocator, Process, Progress, SourceQueue, SymbolSource};

/// How many binaries keep their parsed tables between calls. The others parse them again.
const MAX_OPEN_BINARIES: usize = 128;

/// A library to name again if debuginfod has its debug file. Its binary may be closed by then.
struct WithoutDebugInfo {
    build_id: BuildId,
    path: PathBuf,
    frames: Vec<(FrameId, u64)>,
}

/// Hands out the ids of files, functions and locations, in sequence.
pub struct Symbolizer {
    pub(crate) calls: Calls,
    locator: DebugFileLocator,
    clock_start: u64,
    pub(crate) tables: Tables,
    sources: FxHashMap<LibraryId, SymbolSource>,
    queues: Vec<(LibraryId, SourceQueue)>,
    /// How many batches have been named.
    batch: u64,
    qualities: FxHashMap<LibraryId, NameQuality>,
    /// The most recently used is last.
    binaries: Vec<(LibraryId, BinaryNames)>,
    kernel: KernelNames,
    jits: BTreeMap<LibraryId, JitNames>,
    /// By pid.
    jitdumps: FxHashMap<u32, PathBuf>,
    without_debug_info: BTreeMap<LibraryId, WithoutDebugInfo>,
    /// Otherwise downloads are left to the reader, which can improve the earlier segments too.
    is_first_segment: bool,
}

impl Symbolizer {
    /// `clock_start` is the samples' time zero, in nanoseconds on `CLOCK_MONOTONIC`.
    pub fn new(locator: DebugFileLocator, clock_start: u64) -> Symbolizer {
        Symbolizer {
            calls: Calls::default(),
            locator,
            clock_start,
            tables: Tables::default(),
            sources: FxHashMap::default(),
            queues: Vec::new(),
            batch: 0,
            qualities: FxHashMap::default(),
            binaries: Vec::new(),
            kernel: KernelNames::default(),
            jits: BTreeMap::new(),
            jitdumps: FxHashMap::default(),
            without_debug_info: BTreeMap::new(),
            is_first_segment: true,
        }
    }

    /// One whose ids begin anew, for the frames from `time` on, on `CLOCK_MONOTONIC`. `pids` are the
    /// processes that were alive then.
    pub fn into_next_segment(mut self, time: u64, pids: &[u32]) -> Symbolizer {
        self.jits.into_values().for_each(|jit| jit.close(time));
        self.jitdumps.retain(|pid, _| pids.contains(pid));
        let Symbolizer { locator, clock_start, batch, kernel, jitdumps, .. } = self;
        let (kernel, is_first_segment) = (kernel.into_next_segment(), false);
        Self { batch, kernel, jitdumps, is_first_segment, ..Self::new(locator, clock_start) }
    }

    /// The bytes that it takes to know the code which runtimes have described in this segment.
    pub fn jit_footprint(&self) -> u64 {
        self.jits.values().map(JitNames::footprint).sum()
    }

    /// The last names of a segment: it takes back those that a runtime's unwritten records may change.
    pub fn end_segment(&mut self) -> Names {
        self.doubt_overwritten();
        self.tables.take()
    }

    fn doubt_overwritten(&mut self) {
        let Self { jits, jitdumps, tables, .. } = self;
        jits.values_mut().for_each(|jit| jit.doubt_overwritten(jitdumps, tables));
    }

    /// Closes the files of any source that the library had.
    pub fn add_library(&mut self, id: LibraryId, source: SymbolSource) {
        self.sources.remove(&id);
        self.binaries.retain(|&(other, _)| other != id);
        self.jits.remove(&id);
        self.calls.forget_code(id);
        match source {
            SymbolSource::Queued(queue) => self.queues.push((id, queue)),
            SymbolSource::Jit { process } => {
                self.jits.insert(id, JitNames::unwatched(id, process, self.clock_start));
            }
            SymbolSource::Runtime(runtime) => {
                self.jits.insert(id, JitNames::new(id, runtime, self.clock_start));
            }
            SymbolSource::Nothing => {}
            source => drop(self.sources.insert(id, source)),
        }
    }

    fn change_sources(&mut self, turn: Turn) {
        let due = self.queues.iter().filter_map(|(id, queue)| Some((*id, queue.take_due(turn)?)));
        for (id, source) in Vec::from_iter(due) {
            self.add_library(id, source);
        }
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
        self.name_and(frames, |_| {})
    }

    /// `more` runs once the frames have their names, while their files are still open.
    pub(crate) fn name_and(
        &mut self,
        frames: &[(FrameId, Frame)],
        more: impl FnOnce(&mut Self),
    ) -> Names {
        self.change_sources((self.batch, false));
        let mut batches = by_library(frames.iter().copied());
        for &library in self.jits.keys() {
            batches.entry(library).or_default();
        }
        for (library, frames) in batches {
            self.name_in(library, &frames);
        }
        more(self);
        self.change_sources((self.batch, true));
        self.batch += 1;
        self.tables.take()
    }

    /// Once sampling has stopped: reads JIT files again, and asks debuginfod for what is missing.
    pub fn finish(&mut self, progress: &mut dyn FnMut(Progress)) -> Names {
        let mut downloads = self.locator.downloads(progress);
        let mut improved = std::mem::take(&mut self.without_debug_info);
        improved.retain(|_, library| downloads.fetch(&library.build_id, &library.path));
        for (library, WithoutDebugInfo { build_id, path, mut frames }) in improved {
            let source = self.sources.remove(&library).or_else(|| {
                let binary =
                    self.locator.binary_or_debug_file(&RootedPath::ours(&path), &build_id)?;
                Some(SymbolSource::Binary { binary: Arc::new(binary), path, process: None })
            });
            self.add_library(library, source.unwrap_or(SymbolSource::Nothing));
            frames.sort_unstable_by_key(|&(id, address)| (address, id));
            self.name_in(library, &frames);
        }
        self.name_and(&[], |symbolizer| {
            symbolizer.rename_tail_calls();
            symbolizer.doubt_overwritten();
        })
    }

    pub(crate) fn binary(&self, library: LibraryId) -> Option<Arc<Binary>> {
        match self.sources.get(&library)? {
            SymbolSource::Binary { binary, .. } => Some(binary.clone()),
            _ => None,
        }
    }

    pub(crate) fn with_names<T>(
        &mut self,
        library: LibraryId,
        read: impl FnOnce(&mut BinaryNames, &mut Tables) -> T,
    ) -> Option<T> {
        if self.binaries.iter().rev().all(|(id, _)| *id != library) {
            self.name_in(library, &[]);
        }
        let (_, names) = self.binaries.iter_mut().rfind(|(id, _)| *id == library)?;
        Some(read(names, &mut self.tables))
    }

    fn name_in(&mut self, library: LibraryId, frames: &[(FrameId, u64)]) {
        let quality = match self.sources.get(&library) {
            Some(SymbolSource::Binary { binary, path, process }) => {
                // Opening the binary may have found a root that was not known of the process.
                let target_path = match process {
                    Some(process) => {
                        binary.path().cloned().unwrap_or_else(|| process.root.join(path))
                    }
                    None => RootedPath::ours(path),
                };
                self.name_in_binary(library, binary.clone(), target_path, frames)
            }
            Some(SymbolSource::Kernel) => Some(self.kernel.name(library, frames, &mut self.tables)),
            Some(SymbolSource::Label(label)) => {
                let named =
                    Named { name: label.as_bytes(), scope: Scope::Library, file: None, address: 0 };
                let function = self.tables.function(library, named);
                let location = self.tables.somewhere_in(function);
                self.tables.new.frames.extend(frames.iter().map(|&(frame, _)| (frame, location)));
                Some(NameQuality::Symbols)
            }
            _ => (self.jits.get_mut(&library))
                .and_then(|jit| jit.name(frames, &self.jitdumps, &mut self.tables)),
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
        target_path: RootedPath,
        frames: &[(FrameId, u64)],
    ) -> Option<NameQuality> {
        let position = self.binaries.iter().position(|(id, _)| *id == library);
        let kept = position.map(|position| self.binaries.remove(position).1);
        // If a file was overwritten, another copy of the library may still be found.
        let reopened = std::iter::once_with(|| {
            let intact = match binary.is_intact() {
                true => binary.clone(),
                false => {
                    Arc::new(self.locator.binary_or_debug_file(&target_path, binary.build_id()?)?)
                }
            };
            Some(BinaryNames::open(library, intact, target_path.clone(), &self.locator))
        });
        let mut candidates = kept.into_iter().chain(reopened.flatten());
        let names =
            candidates.find_map(|mut it| it.name(frames, &mut self.tables).then_some(it))?;
        let quality = names.quality();
        if quality < NameQuality::DebugInfo
            && self.locator.debuginfod.is_some()
            && self.is_first_segment
            && let Some(id) = binary.build_id()
        {
            let begin = || WithoutDebugInfo {
                build_id: id.clone(),
                path: target_path.path,
                frames: Vec::new(),
            };
            self.without_debug_info.entry(library).or_insert_with(begin).frames.extend(frames);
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
