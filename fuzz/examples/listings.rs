//! What runtimes, the kernel and `vgdb` write. The first byte of an input chooses the parser.

#![no_main]

// These are private to their crate, and need nothing else of it.
#[allow(dead_code)]
#[path = "../../crates/callgrind/src/remote/vgdb/monitor.rs"]
mod monitor;
#[allow(dead_code)]
#[path = "../../crates/callgrind/src/remote/vgdb/packet.rs"]
mod packet;

use std::fs;
use std::io::Write;

use rprof_profile::BuildId;
use rprof_symbols::{KernelFunctions, KernelOrigin, Process, SymbolSource, Symbolizer, procfs};

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    match input.split_first() {
        Some((b'j', dump)) => jitdump(dump),
        Some((b'm', map)) => perf_map(map),
        Some((b'k', listing)) => kallsyms(listing),
        Some((b'p', text)) => proc(text),
        Some((b'v', packets)) => vgdb(packets),
        _ => {}
    }
}

/// It is above the kernel's limit, so no process has it.
fn unused_pid() -> u32 {
    (1 << 23) + std::process::id()
}

/// The seeds have their code just above `start`.
fn addresses_from(start: u64) -> Vec<u64> {
    (start..start + 0x200).step_by(0x18).chain([0, u64::MAX]).collect()
}

fn symbolizer() -> Symbolizer {
    Symbolizer::new(rprof_fuzz::locator(), 0)
}

fn name_generated_code(symbolizer: Symbolizer) {
    let source = SymbolSource::Jit { process: Process::ended(unused_pid()) };
    rprof_fuzz::name_library(symbolizer, source, &addresses_from(0x100));
}

fn jitdump(bytes: &[u8]) {
    let (mut symbolizer, mut file) = (symbolizer(), tempfile::NamedTempFile::new().unwrap());
    file.write_all(bytes).unwrap();
    symbolizer.add_jitdump(&Process::ended(unused_pid()), file.path());
    name_generated_code(symbolizer);
}

fn perf_map(bytes: &[u8]) {
    let name = format!("perf-{}.map", unused_pid());
    let mut file =
        tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in("/tmp").unwrap();
    file.write_all(bytes).unwrap();
    name_generated_code(symbolizer());
}

/// As the copy in perf's cache, which is under the `HOME` that `scripts/fuzz` sets.
fn kallsyms(bytes: &[u8]) {
    fs::create_dir_all(".debug/[kernel.kallsyms]/00").unwrap();
    fs::write(".debug/[kernel.kallsyms]/00/kallsyms", bytes).unwrap();
    const TEXT: u64 = 0xffff_ffff_8100_0000;
    let (build_id, anchor) = (BuildId([0].into()), Some(("_stext".into(), TEXT)));
    let mut symbolizer = symbolizer();
    symbolizer.set_kernel_origin(KernelOrigin::Recorded { build_id, anchor });
    rprof_fuzz::name_library(symbolizer, SymbolSource::Kernel, &addresses_from(TEXT));

    let printed = String::from_utf8_lossy(bytes).into_owned();
    KernelFunctions::new(Box::new(move |_| Some(printed.clone()))).name(TEXT);
}

fn proc(bytes: &[u8]) {
    const TASK: &str = "self/cwd";
    for name in ["maps", "stat", "status"] {
        fs::write(name, bytes).unwrap();
    }
    procfs::maps(TASK);
    procfs::Stat::read(TASK).map(|stat| (stat.state(), stat.time(14)));
    procfs::Status::read(TASK).map(|status| status.numbers("NSpid").count());
}

fn vgdb(mut bytes: &[u8]) {
    // The fuzzer would seldom find the checksum of a new command.
    monitor::parse(format!("qRcmd,{}", packet::to_hex(bytes)).as_bytes());
    while let Some(body) = packet::read(&mut bytes).unwrap() {
        monitor::parse(&body);
    }
}
