//! The libraries whose files are open. One that is closed keeps its index, its id and its names.

use std::mem::replace;
use std::path::Path;
use std::sync::Arc;

use rprof_profile::LibraryKind;
use rprof_symbols::{Binary, FileIdentity, Process, Runtime, SymbolSource, undeleted};
use rprof_unwind::Module;

use super::{Entry, Libraries, key_of};
use crate::recorder::address_spaces::regions::{LibraryIndex, Region};
use crate::{Backing, Host, Mapping, Task};

/// A library that keeps files, or a mount namespace, open.
pub struct Open {
    contents: Contents,
    /// The latest sweep found no use for it, and nothing has mapped it since.
    is_idle: bool,
}

pub enum Contents {
    /// With the process for which it was opened.
    Binary(Arc<Binary>, Option<Process>),
    Generated(Option<Runtime>),
}

impl Libraries {
    pub(super) fn open(&mut self, index: LibraryIndex, module: Module, contents: Contents) {
        self.entries[index].module = module;
        self.open.insert(index, Open { contents, is_idle: false });
        if let Some((_, sources)) = &self.entries[index].announced {
            sources.open(self.batch, self.source(index));
        }
    }

    /// Where the symbolizer can find the library's names now.
    pub(super) fn source(&self, index: LibraryIndex) -> SymbolSource {
        let Entry { library, file, .. } = &self.entries[index];
        match (self.open.get(&index).map(|open| &open.contents), file, library.kind) {
            (Some(Contents::Binary(binary, process)), Some((_, mapping)), _) => {
                let path = undeleted(&mapping.path).into();
                SymbolSource::Binary { binary: binary.clone(), path, process: process.clone() }
            }
            (Some(Contents::Generated(Some(runtime))), ..) => {
                SymbolSource::Runtime(runtime.clone())
            }
            (.., LibraryKind::Kernel) => SymbolSource::Kernel,
            (.., LibraryKind::Unsampled) => SymbolSource::Label(library.path.clone()),
            _ => SymbolSource::Nothing,
        }
    }

    /// Opens the binary of `region` again, if it was closed because the mount namespace in which
    /// it was found has no process left.
    pub fn reopen(&mut self, task: Task, region: Region, host: &mut impl Host) {
        let file = self.entries[region.library].file.as_ref();
        let Some((key, mapping)) = file.filter(|_| !self.is_open(region.library)) else {
            return;
        };
        let mapping = Mapping { start: region.start, end: region.end, ..mapping.clone() };
        if let Backing::Binary(binary) = host.open(task, &mapping)
            && key_of(&mapping, &binary) == *key
        {
            self.binary(task, &mapping, binary, host);
        }
    }

    pub fn is_open(&self, index: LibraryIndex) -> bool {
        self.open.contains_key(&index)
    }

    pub fn open_module(&self, index: LibraryIndex) -> Option<&Module> {
        self.is_open(index).then(|| &self.entries[index].module)
    }

    /// An open binary, and the path at which it was mapped.
    pub fn file_of(&self, index: LibraryIndex) -> Option<(&Arc<Binary>, &Path)> {
        let Contents::Binary(binary, _) = &self.open.get(&index)?.contents else { return None };
        Some((binary, self.path(index)?))
    }

    /// Of a binary that is a file.
    pub fn path(&self, index: LibraryIndex) -> Option<&Path> {
        let (_, mapping) = self.entries[index].file.as_ref()?;
        (!mapping.is_anonymous()).then_some(&mapping.path)
    }

    /// The library's binary, if that is the file behind a line of `/proc/PID/maps`.
    pub fn binary_of(&self, index: LibraryIndex, mapping: &Mapping) -> Option<&Binary> {
        let (binary, path) = self.file_of(index)?;
        let FileIdentity::Inode { inode, .. } = mapping.identity else { return None };
        let is_same = binary.inode() == Some(inode) && undeleted(path) == undeleted(&mapping.path);
        (is_same && binary.is_intact()).then_some(binary)
    }

    /// Whether an open library keeps no mount namespace alive that this process does not.
    pub fn is_in_root_of(&self, index: LibraryIndex, pid: u32) -> bool {
        match &self.open[&index].contents {
            Contents::Binary(binary, Some(opener)) => opener.shares_root(binary, pid),
            Contents::Binary(_, None) | Contents::Generated(_) => true,
        }
    }

    pub fn note_use(&mut self, index: LibraryIndex) {
        self.open.entry(index).and_modify(|open| open.is_idle = false);
    }

    /// Closes those that were not used at the last call either, unless samples are `awaited`.
    pub fn close_unused(
        &mut self,
        used: impl Fn(LibraryIndex) -> bool,
        awaited: impl Fn(LibraryIndex) -> bool,
    ) {
        let is_due = |&index: &LibraryIndex, open: &mut Open| {
            replace(&mut open.is_idle, !used(index)) && open.is_idle && !awaited(index)
        };
        for (index, _) in self.open.extract_if(is_due) {
            let entry = &mut self.entries[index];
            entry.module = Module::unreadable();
            if let Some((_, sources)) = &entry.announced {
                sources.close(self.batch);
            }
            self.closed_count += 1;
        }
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn closed_count(&self) -> u64 {
        self.closed_count
    }

    pub fn runtime(&self, index: LibraryIndex) -> Option<Runtime> {
        let Contents::Generated(runtime) = &self.open.get(&index)?.contents else { return None };
        runtime.clone()
    }
}
