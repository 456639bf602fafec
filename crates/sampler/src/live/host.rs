//! Answers the recorder's questions from the running machine.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rprof_symbols::{Binary, DebugFileLocator, Identity, MappedFile, Process, sites};
use rprof_unwind::{CodeReader, Image};
use rustc_hash::FxHashMap;

use super::deep::DeepStacks;
use super::proc;
use crate::recorder::triggers::{Role, Rules, SiteScan};
use crate::sys::PAGE;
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

    /// The address of the function that a dynamic loader calls when it has mapped libraries, and
    /// before it runs any of their code.
    pub fn loader_hook(&mut self, task: Task) -> Option<u64> {
        let is_loader =
            |it: &Mapping| it.path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"ld"));
        let loader = self.mappings(task).into_iter().rfind(is_loader)?;
        let Backing::Binary(binary) = self.file(task, &loader) else { return None };
        let hook = sites::find_symbol(&binary, b"_dl_debug_state")?;
        let offset = hook.wrapping_sub(binary.bias(loader.offset, loader.end - loader.start)?);
        Some(offset.wrapping_sub(loader.offset).wrapping_add(loader.start))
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

    fn search(&mut self, task: Task, mapping: &Mapping, start: u64, rules: &Rules) -> SiteScan {
        let Backing::Binary(binary) = self.open(task, mapping) else { return SiteScan::default() };
        // A segment may begin in the middle of a page.
        let mut addresses = (0..PAGE as u64).map(|offset| start.wrapping_add(offset));
        let code =
            addresses.find(|&address| binary.code_around(address).is_some()).unwrap_or(start);
        let mut scan = SiteScan::default();
        if !rules.functions.is_empty() {
            let patterns = rules.patterns(|_| true);
            (scan.functions, scan.indirect) =
                sites::find_functions(&binary, &DebugFileLocator::default(), &patterns);
        }
        let toggles = rules.patterns(|role| role == Role::ToggleCollect);
        if !toggles.is_empty() {
            let is_toggle = |&rule: &usize| rules.functions[rule].0 == Role::ToggleCollect;
            let toggled = scan.functions.iter().filter(|it| it.patterns.iter().any(is_toggle));
            scan.toggled_calls = sites::find_calls(&binary, code, toggled, &toggles);
        }
        if rules.client_requests {
            scan.requests = sites::find_requests(&binary, code);
        }
        SiteScan { binary: Some(binary), ..scan }
    }

    fn rest_of_stack(&mut self, cut: &Walked) -> Option<RestOfStack<'_>> {
        self.deep.rest_of_stack(cut)
    }

    fn learn(&mut self, walked: &Walked) {
        self.deep.learn(walked);
    }
}
