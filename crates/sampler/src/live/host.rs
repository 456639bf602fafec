//! Answers the recorder's questions from the running machine.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rprof_symbols::{Binary, Identity, MappedFile, Process};
use rprof_unwind::CodeReader;
use rustc_hash::FxHashMap;

use super::deep::DeepStacks;
use super::proc;
use crate::{Backing, Host, Mapping, RestOfStack, Task, Walked};

pub struct LiveHost {
    /// Each file is opened once, however many processes map it.
    binaries: FxHashMap<(PathBuf, Identity), Arc<Binary>>,
    /// By whether it is the one for 64-bit processes.
    vdsos: FxHashMap<bool, Arc<Binary>>,
    pub deep: DeepStacks,
}

impl LiveHost {
    pub fn new(deep: DeepStacks) -> Self {
        Self { binaries: FxHashMap::default(), vdsos: FxHashMap::default(), deep }
    }

    fn file(&mut self, task: Task, mapping: &Mapping) -> Backing {
        let key = (mapping.path.clone(), mapping.identity.clone());
        if let Some(binary) = self.binaries.get(&key).filter(|binary| binary.is_intact()) {
            return Backing::Binary(binary.clone());
        }
        let Mapping { start, end, ref path, .. } = *mapping;
        let file = MappedFile { path, start, end, identity: mapping.identity.clone() };
        match (Process::capture(task.pid).open(&file).map(Arc::new), file.identity) {
            (Ok(binary), _) => {
                self.binaries.insert(key, binary.clone());
                Backing::Binary(binary)
            }
            (Err(rprof_symbols::Error::NotElf), _) => Backing::Generated,
            (Err(_), Identity::BuildId(id)) => Backing::Unreadable(Some(id)),
            (Err(_), Identity::Inode { .. }) => Backing::Unreadable(None),
        }
    }

    /// All processes of a word size have the same one, and rprof's own cannot exit meanwhile.
    fn vdso(&mut self, task: Task, mapping: &Mapping) -> Option<Arc<Binary>> {
        let wide = mapping.start > u32::MAX.into();
        if !self.vdsos.contains_key(&wide) {
            let own = Task { pid: std::process::id(), tid: std::process::id() };
            let owner = if wide { own } else { task };
            let vdso = self.mappings(owner).into_iter().find(|it| it.path == mapping.path)?;
            let mut bytes = vec![0; (vdso.end - vdso.start) as usize];
            proc::read_memory(owner.tid, vdso.start, &mut bytes);
            self.vdsos.insert(wide, Arc::new(Binary::from_bytes(bytes).ok()?));
        }
        self.vdsos.get(&wide).cloned()
    }
}

impl Host for LiveHost {
    fn open(&mut self, task: Task, mapping: &Mapping) -> Backing {
        match mapping.path.as_os_str().as_bytes() {
            b"[vdso]" => {
                self.vdso(task, mapping).map_or(Backing::Unreadable(None), Backing::Binary)
            }
            _ if mapping.is_anonymous() => Backing::Generated,
            _ => self.file(task, mapping),
        }
    }

    fn process(&mut self, task: Task) -> Option<Process> {
        Some(Process::capture(task.pid))
    }

    fn mappings(&mut self, task: Task) -> Vec<Mapping> {
        let all = proc::mappings(task).into_iter();
        all.filter_map(|(mapping, executable)| executable.then_some(mapping)).collect()
    }

    fn thread_name(&mut self, task: Task) -> Option<String> {
        proc::thread_name(task)
    }

    fn code_reader(&mut self, task: Task) -> CodeReader {
        Box::new(move |address, buffer| proc::read_memory(task.pid, address, buffer))
    }

    fn rest_of_stack(&mut self, cut: &Walked) -> Option<RestOfStack<'_>> {
        self.deep.rest_of_stack(cut)
    }

    fn learn(&mut self, walked: &Walked) {
        self.deep.learn(walked);
    }
}
