//! Finds the binaries of a perf.data file. One is used if its build id matches, if it is the mapped
//! inode and unchanged, or if the user has pointed to it and its segments fit the mapping.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use object::{Object, ObjectSegment, ReadCache};
use rprof_address::{PAGE, RuntimeAddress};
use rprof_profile::{BuildId, Library, LibraryKind};
use rprof_symbols::{Binary, DebugFileLocator, FileIdentity, MappedFile, Process};
use rustc_hash::FxHashMap;

use super::description::Description;
use crate::live::Mapped;
use crate::perf_record::IDLE;
use crate::{Backing, Host, Mapping, Task};

/// perf's clock and the time of day drift apart.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct FileHost {
    pub description: Description,
    /// The time of the latest record.
    pub time: u64,
    pub locator: DebugFileLocator,
    /// The copy that stands for each of these mapped paths without a check of its identity.
    pub unverified: BTreeMap<String, String>,
    known: FxHashMap<(PathBuf, FileIdentity), Backing>,
}

impl FileHost {
    pub fn new(description: Description, locator: DebugFileLocator) -> Self {
        Self {
            description,
            time: 0,
            locator,
            unverified: BTreeMap::new(),
            known: FxHashMap::default(),
        }
    }

    fn find(&mut self, mapping: &Mapping) -> Backing {
        let listed = self.description.build_ids.get(&mapping.path);
        let id = match &mapping.identity {
            FileIdentity::BuildId(id) if !id.0.is_empty() => Some(id.clone()),
            _ => listed.cloned().flatten(),
        };
        let binary = match &id {
            Some(id) => self.by_build_id(mapping, id),
            None => self.untouched(mapping).or_else(|| self.named_by_user(mapping)).map(Arc::new),
        };
        if let (None, Some(binary)) = (&id, &binary) {
            self.locator.find_debug_frame(binary, rprof_symbols::undeleted(&mapping.path));
        }
        if binary.is_none() {
            let sought =
                id.as_ref().map_or("the mapped inode".into(), |id| format!("build id {id}"));
            log::debug!("{:?}: no file with {sought} was found", mapping.path);
        }
        binary.map_or(Backing::Unreadable(id, None), Backing::Binary)
    }

    fn by_build_id(&self, mapping: &Mapping, id: &BuildId) -> Option<Arc<Binary>> {
        if mapping.path == Path::new("[vdso]")
            && let Some(Mapped { backing: Backing::Binary(own), .. }) = Mapped::vdso()
            && own.build_id() == Some(id)
        {
            return Some(own);
        }
        let library = Library::new(library_path(mapping), LibraryKind::Binary, Some(id.clone()));
        self.locator.binary(&library).map(Arc::new)
    }

    /// A file under `--symfs` or `--debug-dir`, at the mapped path or with its name.
    fn named_by_user(&mut self, mapping: &Mapping) -> Option<Binary> {
        let mapped = library_path(mapping);
        let endings = [mapped.trim_start_matches('/'), mapped.rsplit('/').next()?];
        let directories = self.locator.symfs.iter().chain(&self.locator.debug_dirs);
        let copies = directories.flat_map(|directory| endings.map(|it| directory.join(it)));
        let (copy, binary) = copies.filter(|copy| copy.is_file()).find_map(|copy| {
            let log = |error: &_| log::debug!("{copy:?} is not used: {error}");
            let binary = open_copy(&copy, mapping).inspect_err(log).ok()?;
            Some((copy, binary))
        })?;
        self.unverified.insert(mapped, copy.to_string_lossy().into_owned());
        Some(binary)
    }

    /// perf lists no build id for a file that has only callers, none in a pipe, and none if it
    /// is killed. Then only the very inode that was mapped will do, unchanged since then.
    fn untouched(&self, mapping: &Mapping) -> Option<Binary> {
        let Description { run, written, .. } = &self.description;
        let here = nix::unistd::gethostname().ok()?;
        let metadata = mapping.path.metadata().ok()?;
        let changed =
            Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
        let changed = SystemTime::UNIX_EPOCH.checked_add(changed)?;
        let is_unchanged = (run.host.is_empty() || *run.host == here)
            && matches!(mapping.identity, FileIdentity::Inode { inode: 1.., .. })
            && written.is_none_or(|written| changed <= written)
            && self.latest_time_of_day().or(*written).is_some_and(|mapped| changed <= mapped);
        let Mapping { path, identity, .. } = mapping;
        let file = MappedFile {
            path,
            start: RuntimeAddress(0),
            end: RuntimeAddress(0),
            identity: identity.clone(),
        };
        if !is_unchanged {
            log::debug!("{path:?} is not used: it may have changed, or be another machine's");
            return None;
        }
        let opened = Process::capture(std::process::id()).open(&file);
        opened.inspect_err(|error| log::debug!("{path:?} is not used: {error}")).ok()
    }

    /// When the latest record was written, if that was since this machine started. Else earlier.
    fn latest_time_of_day(&self) -> Option<SystemTime> {
        let time = Some(self.time).filter(|&time| time > 0)?;
        let read = |clock: ClockId| Some(Duration::from(clock.now().ok()?).as_nanos() as u64);
        let now = || read(ClockId::CLOCK_REALTIME).zip(read(ClockId::CLOCK_MONOTONIC));
        let (day, clock) = self.description.clock.or_else(now)?;
        let then = Duration::from_nanos(day.checked_add(time)?.checked_sub(clock)?);
        SystemTime::UNIX_EPOCH.checked_add(then + CLOCK_SLACK)
    }
}

fn library_path(mapping: &Mapping) -> String {
    rprof_symbols::undeleted(&mapping.path).to_string_lossy().into_owned()
}

fn open_copy(path: &Path, mapping: &Mapping) -> Result<Binary, rprof_symbols::Error> {
    let file = File::open(path)?;
    if !could_be_mapped(&file, mapping) {
        return Err(io::Error::other("none of its executable segments fits the mapping").into());
    }
    Binary::from_file(&file)
}

/// Whether the file has an executable segment that holds the mapping. A loader's first mapping,
/// from offset 0, also reserves the room for all other segments.
fn could_be_mapped(file: &File, mapping: &Mapping) -> bool {
    let length = if mapping.offset.0 == 0 { 1 } else { mapping.end - mapping.start };
    let cache = ReadCache::new(file);
    let Ok(elf) = object::File::parse(&cache) else { return false };
    elf.segments().filter(|segment| segment.permissions().executable()).any(|segment| {
        let (start, size) = segment.file_range();
        let pages = start / PAGE..start.saturating_add(size).div_ceil(PAGE);
        let last = mapping.offset.0.saturating_add(length).saturating_sub(1);
        size > 0 && pages.contains(&(mapping.offset.0 / PAGE)) && pages.contains(&(last / PAGE))
    })
}

impl Host for FileHost {
    fn open(&mut self, _: Task, mapping: &Mapping) -> Backing {
        if mapping.is_anonymous() && mapping.path != Path::new("[vdso]") {
            return Backing::Generated;
        }
        let key = (mapping.path.clone(), mapping.identity.clone());
        if !self.known.contains_key(&key) {
            let found = self.find(mapping);
            self.known.insert(key.clone(), found);
        }
        self.known[&key].clone()
    }

    fn thread_name(&mut self, task: Task) -> Option<String> {
        (task.tid == 0).then(|| IDLE.to_owned())
    }
}
