//! The libraries whose files are open. One that is closed keeps its slot, its id and its names.

use std::mem::replace;
use std::path::Path;
use std::sync::Arc;

use rprof_symbols::{Binary, Identity, Process, Runtime, Source, undeleted};
use rprof_unwind::Module;

use super::{Libraries, Slot, key_of};
use crate::recorder::regions::Region;
use crate::{Backing, Host, Mapping, Task};

/// A library that keeps files, or a mount namespace, open.
pub struct Open {
    held: Held,
    /// The latest sweep found no use for it, and nothing has mapped it since.
    is_idle: bool,
}

pub enum Held {
    /// With the process for which it was opened.
    Binary(Arc<Binary>, Option<Process>),
    Generated(Option<Runtime>),
}

impl Libraries {
    pub(super) fn open(&mut self, slot: Slot, module: Module, source: Source, held: Held) {
        let entry = &mut self.entries[slot.0];
        entry.module = module;
        match &mut entry.unannounced {
            Some((_, first)) => *first = source,
            None => entry.sources.open(self.batch, source),
        }
        self.open.insert(slot, Open { held, is_idle: false });
    }

    /// Opens the binary of `region` again, if it was closed because the mount namespace in which
    /// it was found has no process left.
    pub fn reopen(&mut self, task: Task, region: Region, host: &mut impl Host) {
        let file = self.entries[region.library.0].file.as_ref();
        let Some((key, mapping)) = file.filter(|_| !self.is_open(region.library)).map(|it| &**it)
        else {
            return;
        };
        let mapping = Mapping { start: region.start, end: region.end, ..mapping.clone() };
        if let Backing::Binary(binary) = host.open(task, &mapping)
            && key_of(&mapping, &binary) == *key
        {
            self.binary(task, &mapping, binary, host);
        }
    }

    pub fn is_open(&self, slot: Slot) -> bool {
        self.open.contains_key(&slot)
    }

    /// An open binary, and the path at which it was mapped.
    pub fn file_of(&self, slot: Slot) -> Option<(&Binary, &Path)> {
        let Held::Binary(binary, _) = &self.open.get(&slot)?.held else { return None };
        Some((binary, self.path(slot)?))
    }

    /// Of a binary that is a file.
    pub fn path(&self, slot: Slot) -> Option<&Path> {
        let (_, mapping) = &**self.entries[slot.0].file.as_ref()?;
        (!mapping.is_anonymous()).then_some(&mapping.path)
    }

    /// The library's binary, if that is the file behind a line of `/proc/PID/maps`.
    pub fn binary_of(&self, slot: Slot, mapping: &Mapping) -> Option<&Binary> {
        let (binary, path) = self.file_of(slot)?;
        let Identity::Inode { inode, .. } = mapping.identity else { return None };
        let is_same = binary.inode() == Some(inode) && undeleted(path) == undeleted(&mapping.path);
        (is_same && binary.is_intact()).then_some(binary)
    }

    /// Whether an open library keeps no mount namespace alive that this process does not.
    pub fn is_in_root_of(&self, slot: Slot, pid: u32) -> bool {
        match &self.open[&slot].held {
            Held::Binary(binary, Some(opener)) => opener.shares_root(binary, pid),
            Held::Binary(_, None) | Held::Generated(_) => true,
        }
    }

    pub fn note_use(&mut self, slot: Slot) {
        self.open.entry(slot).and_modify(|open| open.is_idle = false);
    }

    /// Closes those that were not used at the last call either, unless samples are `awaited`.
    pub fn close_unused(&mut self, used: impl Fn(Slot) -> bool, awaited: impl Fn(Slot) -> bool) {
        let is_due = |&slot: &Slot, open: &mut Open| {
            replace(&mut open.is_idle, !used(slot)) && open.is_idle && !awaited(slot)
        };
        for (slot, _) in self.open.extract_if(is_due) {
            let entry = &mut self.entries[slot.0];
            entry.module = Module::unreadable();
            match &mut entry.unannounced {
                Some((_, first)) => *first = Source::Nothing,
                None => entry.sources.close(self.batch),
            }
            self.closed_count += 1;
        }
    }

    pub fn closed_count(&self) -> u64 {
        self.closed_count
    }

    pub(super) fn runtime(&self, slot: Slot) -> Option<Runtime> {
        let Held::Generated(runtime) = &self.open.get(&slot)?.held else { return None };
        runtime.clone()
    }
}
