//! ELF files: headers, symbols, DWARF, and the instructions that show tail calls and probe sites.

#![no_main]

use std::sync::Arc;

use rprof_address::{FileOffset, LinkAddress};
use rprof_symbols::{Binary, SymbolSource, Symbolizer, sites};
use rprof_unwind::Image;

/// About as many addresses are named, apart from those that follow a call.
const ADDRESSES: usize = 32;

rprof_fuzz::target!(read);

fn read(input: &[u8]) {
    let Ok(binary) = Binary::from_bytes(input.to_vec()).map(Arc::new) else { return };
    let locator = rprof_fuzz::locator();
    binary.link_address(FileOffset(0), 4096);
    let entry = LinkAddress(binary.entry_point().unwrap_or(0));

    let patterns = ["*".into()];
    let (mut functions, _) = sites::find_functions(&binary, &locator, &patterns);
    sites::find_references(&binary, functions.iter_mut().collect());
    sites::find_requests(&binary, entry);
    sites::find_futex_wakes(&binary);
    let calls = sites::find_calls(&binary, entry, functions.iter(), &patterns);

    let mut addresses = vec![0, u64::MAX];
    if let Some(code) = binary.code_around(entry.0) {
        let offsets = (0..code.bytes.len()).step_by(code.bytes.len().div_ceil(ADDRESSES));
        addresses.extend(offsets.map(|offset| code.address.wrapping_add(offset as u64)));
    }
    let entries = functions.iter().flat_map(|function| &function.entries).cycle();
    let pairs = entries.zip(calls).take(ADDRESSES);
    addresses.extend(pairs.flat_map(|(&callee, (LinkAddress(caller), _))| [callee, caller]));
    let source = SymbolSource::Binary { binary, path: "/nowhere".into(), process: None };
    rprof_fuzz::name_library(Symbolizer::new(locator, 0), source, &addresses);
}
