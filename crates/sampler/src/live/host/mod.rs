//! Answers the recorder's questions from the running machine.

mod files;
mod moved_text;
mod still_mapped;

use std::cell::LazyCell;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rprof_address::{LoadBias, RuntimeAddress};
use rprof_symbols::{Binary, KernelFunctions, KernelLookup, Process, sites, undeleted};
use rprof_unwind::CodeReader;
use rustc_hash::FxHashMap;

use self::files::Files;
use self::still_mapped::StillMapped;
use super::deep_stacks::DeepStacks;
use super::proc;
use crate::sys::bpf::SymbolPrinter;
use crate::{Backing, Host, Mapping, RestOfStack, Task, Walk};

pub struct LiveHost {
    files: Files,
    /// By whether it is the one for 64-bit processes.
    vdsos: FxHashMap<bool, Arc<Binary>>,
    kernel: KernelFunctions,
    pub deep: DeepStacks,
}

/// Has BPF print the kernel's addresses, from the first one on.
pub fn kernel_lookup() -> KernelLookup {
    let log = |errno: &_| {
        log::debug!("reading /proc/kallsyms, since BPF cannot name the kernel: {errno}")
    };
    let printer = LazyCell::new(move || SymbolPrinter::new().inspect_err(log).ok());
    Box::new(move |address| printer.as_ref()?.print(address))
}

impl LiveHost {
    pub fn new(deep: DeepStacks) -> Self {
        let kernel = KernelFunctions::new(kernel_lookup());
        Self { files: Files::default(), vdsos: FxHashMap::default(), kernel, deep }
    }

    /// See [`Session::loader_hook`](super::Session::loader_hook).
    pub fn loader_hook(&mut self, task: Task) -> Option<RuntimeAddress> {
        let is_loader =
            |it: &Mapping| it.path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"ld"));
        let loader = self.mappings(task).into_iter().rfind(is_loader)?;
        let Backing::Binary(binary) = self.files.open(task.pid, &loader) else { return None };
        let hook = sites::find_symbol(&binary, b"_dl_debug_state")?;
        Some(loader.bias_of(&binary)?.runtime(hook))
    }

    /// The instructions that wake futexes, in the library that has the instruction at `waiter`.
    pub fn futex_wakes(
        &mut self,
        task: Task,
        waiter: RuntimeAddress,
    ) -> Option<Vec<RuntimeAddress>> {
        let mapping =
            self.mappings(task).into_iter().find(|it| it.addresses().contains(&waiter))?;
        let Backing::Binary(binary) = self.files.open(task.pid, &mapping) else { return None };
        let bias = mapping.bias_of(&binary)?;
        Some(sites::find_futex_wakes(&binary).into_iter().map(|it| bias.runtime(it)).collect())
    }

    /// All processes of a word size have the same one, and rprof's own cannot exit meanwhile.
    fn vdso(&mut self, task: Task, mapping: &Mapping) -> Option<Arc<Binary>> {
        let wide = mapping.start.0 > u32::MAX.into();
        if let Some(known) = self.vdsos.get(&wide) {
            return Some(known.clone());
        }
        let own = Task { pid: std::process::id(), tid: std::process::id() };
        let owner = if wide { own } else { task };
        let (vdso, _) = proc::mappings(owner).into_iter().find(|it| it.0.path == mapping.path)?;
        let mut bytes = vec![0; (vdso.end - vdso.start) as usize];
        proc::read_memory(owner.tid, vdso.start.0, &mut bytes);
        let binary = Arc::new(
            Binary::from_bytes(bytes)
                .inspect_err(|error| log::debug!("cannot read the vDSO: {error}"))
                .ok()?,
        );
        Some(self.vdsos.entry(wide).or_insert(binary).clone())
    }
}

impl Host for LiveHost {
    fn open(&mut self, task: Task, mapping: &Mapping) -> Backing {
        match mapping.path.as_os_str().as_bytes() {
            b"[vdso]" => self.vdso(task, mapping).map_or(Backing::unknown(), Backing::Binary),
            _ if mapping.is_anonymous() => Backing::Generated,
            _ => self.files.open(task.pid, mapping),
        }
    }

    fn process(&mut self, task: Task) -> Option<Process> {
        Some(Process::capture(task.pid))
    }

    fn mappings(&mut self, task: Task) -> Vec<Mapping> {
        moved_text::executable_mappings(task, &mut self.files)
    }

    fn is_copied(
        &mut self,
        task: Task,
        binary: &Binary,
        path: &Path,
        addresses: Range<RuntimeAddress>,
        bias: LoadBias,
    ) -> Option<bool> {
        let is_file = |now: &Mapping| {
            now.addresses().contains(&addresses.start) && undeleted(&now.path) == undeleted(path)
        };
        let is_copied = moved_text::is_copied(task, binary, addresses.clone(), bias);
        // The record is from a moment ago, and the library may have been loaded there again.
        if is_copied == Some(false) || proc::mappings(task).iter().any(|(now, _)| is_file(now)) {
            return Some(false);
        }
        is_copied.or_else(|| self.mappings(task).iter().any(is_file).then_some(true))
    }

    fn for_flushes(&mut self) -> Option<Box<dyn Host + Send>> {
        Some(Box::new(StillMapped::new()))
    }

    fn thread_name(&mut self, task: Task) -> Option<String> {
        proc::thread_name(task)
    }

    fn command_line(&mut self, task: Task) -> Vec<String> {
        proc::command_line(task)
    }

    fn directory(&mut self, pid: u32) -> String {
        let path = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        path.to_string_lossy().into_owned()
    }

    fn kernel_function(&mut self, address: u64) -> Option<String> {
        self.kernel.name(address)
    }

    fn code_reader(&mut self, task: Task) -> CodeReader {
        Arc::new(proc::memory_reader(task.pid))
    }

    fn rest_of_stack(&mut self, partial: &Walk) -> Option<RestOfStack<'_>> {
        self.deep.rest_of_stack(partial)
    }

    fn learn(&mut self, walk: &Walk) {
        self.deep.learn(walk);
    }
}
