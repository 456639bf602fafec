//! Kernel addresses from another boot, or another kernel.

use std::fs;

use rprof_profile::BuildId;
use rprof_symbols::{KernelOrigin, SymbolSource};

use crate::Session;

fn name(origin: KernelOrigin, address: u64) -> Option<String> {
    let mut session = Session::new(SymbolSource::Kernel);
    session.symbolizer.set_kernel_origin(origin);
    session.name([address]);
    session.symbols()[0].map(String::from)
}

#[test]
fn symbols_are_shifted_to_the_recorded_boot_of_the_same_kernel() {
    let listing = fs::read_to_string("/proc/kallsyms").unwrap();
    let address_of = |name| {
        let line = listing.lines().find(|line| line.split(' ').nth(2) == Some(name));
        u64::from_str_radix(&line.unwrap()[..16], 16).unwrap()
    };
    let (start, function) = (address_of("_stext"), address_of("vfs_read"));
    // Without the right to see addresses, there are no names at all.
    let expected = (start != 0).then_some("vfs_read");
    assert_eq!(name(KernelOrigin::Running, function).as_deref(), expected);
    assert_eq!(name(KernelOrigin::Unknown, function), None);

    let notes = fs::read("/sys/kernel/notes").unwrap();
    let header = b"\x14\0\0\0\x03\0\0\0GNU\0";
    let at = notes.windows(header.len()).position(|it| it == header).unwrap() + header.len();
    let recorded = |id: &[u8], anchor| {
        let anchor = Some(("_stext".into(), anchor));
        let origin = KernelOrigin::Recorded { build_id: BuildId(id.into()), anchor };
        name(origin, function + 0x20_0000)
    };
    assert_eq!(recorded(&notes[at..at + 20], start + 0x20_0000).as_deref(), expected);
    assert_eq!(recorded(&notes[at..at + 20], 0), None);
    assert_eq!(recorded(&[1; 20], start + 0x20_0000), None);
}
