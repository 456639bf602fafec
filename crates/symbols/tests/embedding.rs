//! What a host program sees of the crate. It looks at the whole process, and so is alone in it.

use std::fs::{self, File};
use std::sync::Arc;

use rprof_profile::{Frame, FrameId, FrameKind, LibraryId};
use rprof_symbols::{Binary, DebugFileLocator, Process, Runtime, SymbolSource, Symbolizer};

fn caught_signals() -> u64 {
    let status = rprof_symbols::procfs::Status::read("self").unwrap();
    u64::from_str_radix(status.words("SigCgt").next().unwrap(), 16).unwrap()
}

/// A thread that has been joined can still be listed, but has left its address space.
fn running_threads() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    tasks.filter(|task| task.path().join("exe").exists()).count()
}

#[test]
fn a_symbolizer_leaves_no_thread_mapping_or_signal_handler() {
    // The standard library has a handler of its own, for stack overflows.
    // SAFETY: the default action runs none of our code.
    #[allow(unsafe_code)]
    let _ = unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
    let (signals, threads) = (caught_signals(), running_threads());
    let path = fs::canonicalize("/bin/sh").unwrap();
    let is_mapped =
        || fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap());

    let mut symbolizer = Symbolizer::new(DebugFileLocator::default(), 0);
    let (library, jit) = (LibraryId::new(0), LibraryId::new(1));
    let binary = Arc::new(Binary::from_file(&File::open(&path).unwrap()).unwrap());
    symbolizer
        .add_library(library, SymbolSource::Binary { binary, path: path.clone(), process: None });
    let runtime = Runtime::watch(Process::capture(std::process::id()), None);
    symbolizer.add_library(jit, SymbolSource::Runtime(runtime));
    symbolizer.name(&[(FrameId::new(0), Frame { library, address: 1, kind: FrameKind::Return })]);
    assert_eq!((running_threads(), is_mapped()), (threads + 1, true));

    drop(symbolizer);
    assert_eq!((caught_signals(), running_threads(), is_mapped()), (signals, threads, false));
}
