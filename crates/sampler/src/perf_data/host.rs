//! Finds the files that a perf.data file speaks of. One is used only if it proves to be the same.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use rprof_profile::{BuildId, Library, LibraryKind};
use rprof_symbols::{Binary, DebugFileLocator, Identity, MappedFile, Process};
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
    pub finder: DebugFileLocator,
    known: FxHashMap<(PathBuf, Identity), Backing>,
}

impl FileHost {
    pub fn new(description: Description, finder: DebugFileLocator) -> Self {
        Self { description, time: 0, finder, known: FxHashMap::default() }
    }

    fn find(&self, mapping: &Mapping) -> Backing {
        let listed = self.description.build_ids.get(&mapping.path);
        let id = match &mapping.identity {
            Identity::BuildId(id) if !id.0.is_empty() => Some(id.clone()),
            _ => listed.cloned().flatten(),
        };
        let binary = match &id {
            Some(id) => self.by_build_id(mapping, id),
            None => self.untouched(mapping).map(Arc::new),
        };
        binary.map_or(Backing::Unreadable(id), Backing::Binary)
    }

    fn by_build_id(&self, mapping: &Mapping, id: &BuildId) -> Option<Arc<Binary>> {
        if mapping.path == Path::new("[vdso]")
            && let Some(Mapped { backing: Backing::Binary(own), .. }) = Mapped::vdso()
            && own.build_id() == Some(id)
        {
            return Some(own);
        }
        let path = mapping.path.to_string_lossy();
        let path = path.strip_suffix(" (deleted)").unwrap_or(&path);
        self.finder.binary(&Library::new(path, LibraryKind::Binary, Some(id.clone()))).map(Arc::new)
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
        let is_proved = (run.host.is_empty() || *run.host == here)
            && matches!(mapping.identity, Identity::Inode { inode: 1.., .. })
            && written.is_none_or(|written| changed <= written)
            && self.latest_time_of_day().or(*written).is_some_and(|mapped| changed <= mapped);
        let Mapping { path, identity, .. } = mapping;
        let file = MappedFile { path, start: 0, end: 0, identity: identity.clone() };
        is_proved.then(|| Process::capture(std::process::id()).open(&file).ok())?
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

impl Host for FileHost {
    fn open(&mut self, _: Task, mapping: &Mapping) -> Backing {
        if mapping.is_anonymous() && mapping.path != Path::new("[vdso]") {
            return Backing::Generated;
        }
        let key = (mapping.path.clone(), mapping.identity.clone());
        if !self.known.contains_key(&key) {
            self.known.insert(key.clone(), self.find(mapping));
        }
        self.known[&key].clone()
    }

    fn thread_name(&mut self, task: Task) -> Option<String> {
        (task.tid == 0).then(|| IDLE.to_owned())
    }
}
