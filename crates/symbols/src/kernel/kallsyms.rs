//! `/proc/kallsyms`, which lists the kernel's own symbols in order of address, and then those of
//! modules and BPF programs in no order. The kernel is slow to print it, so it is read only as far
//! as the highest address in use.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::Symbol;
use crate::find::RootedPath;
use crate::symbol_name::underscores;

/// The file gives no sizes, and some code between modules has no symbol.
const MAX_MODULE_FUNCTION: u64 = 64 << 10;

pub(super) struct Kallsyms<R = BufReader<File>> {
    /// `None` once all has been read.
    reader: Option<R>,
    /// In order of address.
    entries: Vec<Entry>,
    names: Vec<u8>,
    markers: FxHashMap<Vec<u8>, u64>,
    /// The highest address of the kernel's own symbols so far.
    core_end: u64,
}

struct Entry {
    address: u64,
    /// In `names`, with a tab and the module if there is one. It is empty for data.
    name: Range<u32>,
}

impl Kallsyms {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self::new(BufReader::new(RootedPath::ours(path).open()?)))
    }
}

impl<R: BufRead> Kallsyms<R> {
    fn new(reader: R) -> Self {
        let (entries, names, markers) = Default::default();
        Self { reader: Some(reader), entries, names, markers, core_end: 0 }
    }

    /// Whether we have the right to see the kernel's addresses.
    pub fn shows_addresses(&mut self) -> bool {
        const KERNEL_HALF: u64 = 1 << 63;
        self.read_past(KERNEL_HALF);
        self.core_end > KERNEL_HALF
    }

    /// The address of a symbol such as `_text`.
    pub fn address_of_marker(&mut self, name: &str) -> Option<u64> {
        while self.reader.is_some() && !self.markers.contains_key(name.as_bytes()) {
            self.read_past(self.core_end);
        }
        self.markers.get(name.as_bytes()).copied()
    }

    pub fn is_past_core(&self, address: u64) -> bool {
        self.reader.is_none() && address >= self.core_end
    }

    pub fn find(&mut self, address: u64) -> Option<Symbol<'_>> {
        self.read_past(address);
        let before = &self.entries[..self.entries.partition_point(|it| it.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|entry| entry.address == start);
        let names = aliases.map(|it| &self.names[it.name.start as usize..it.name.end as usize]);
        let best =
            names.filter(|it| !it.is_empty()).min_by_key(|&it| (underscores(it), it.len(), it))?;
        let mut parts = best.split(|&byte| byte == b'\t');
        let (name, module) = (parts.next()?, parts.next());
        let reaches =
            address < self.core_end || module.is_some() && address - start < MAX_MODULE_FUNCTION;
        reaches.then_some(Symbol { start, name, module })
    }

    fn read_past(&mut self, address: u64) {
        let mut line = Vec::new();
        while self.core_end <= address
            && let Some(reader) = &mut self.reader
        {
            line.clear();
            if !matches!(reader.read_until(b'\n', &mut line), Ok(1..)) || self.add(&line).is_none()
            {
                self.reader = None;
                self.entries.sort_by_key(|entry| entry.address);
            }
        }
    }

    /// Takes a line such as `ffffffffc0001000 t read_page\t[ext4]`. `None` if no more is of use.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let (digits, &[b' ', kind, b' ', ref name @ ..]) =
            line.trim_ascii_end().split_at_checked(16)?
        else {
            return None;
        };
        let address = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        let is_code = matches!(kind, b't' | b'T' | b'w' | b'W');
        if is_code && address == 0 {
            // We lack the right to see addresses.
            return None;
        }
        if !name.ends_with(b"]") {
            self.core_end = address;
        }
        // The padding before each function has a symbol too, which would double the table.
        if !name.starts_with(b"__pfx_") {
            let start = self.names.len() as u32;
            if is_marker(name) {
                self.markers.insert(name.to_vec(), address);
            } else if is_code {
                self.names.extend_from_slice(name);
            }
            self.entries.push(Entry { address, name: start..self.names.len() as u32 });
        }
        Some(())
    }
}

/// Whether the symbol marks the edge of a section.
fn is_marker(name: &[u8]) -> bool {
    matches!(name, b"_text" | b"_stext" | b"_etext" | b"_sinittext" | b"_einittext")
        || name.ends_with(b"_text_start")
        || name.ends_with(b"_text_end")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup
ffffffff81000100 T __pfx_vfs_read
ffffffff81000110 T vfs_read
ffffffff81000110 t __vfs_read
ffffffff81000200 T _etext
ffffffff82000000 D jiffies
ffffffffc0100000 t late\t[zram]
ffffffffc0000000 t early\t[ext4]
ffffffffc0000100 d table\t[ext4]
";

    fn find(symbols: &mut Kallsyms<&[u8]>, address: u64) -> Option<String> {
        let Symbol { name, module, .. } = symbols.find(address)?;
        Some(String::from_utf8([name, module.unwrap_or_default()].concat()).unwrap())
    }

    #[test]
    fn addresses_get_the_function_that_holds_them() {
        let mut symbols = Kallsyms::new(LISTING.as_bytes());
        for (address, name) in [
            (0xffffffff81000004, Some("startup")),
            (0xffffffff81000110, Some("vfs_read")),
            (0xffffffff81000300, None),
            (0xffffffffa0000000, None),
            (0xffffffffc0000010, Some("early[ext4]")),
            (0xffffffffc0000110, None),
            (0xffffffffc0100010, Some("late[zram]")),
            (0xffffffffc0900000, None),
            (0x1000, None),
        ] {
            assert_eq!(find(&mut symbols, address).as_deref(), name, "{address:x}");
        }
    }

    #[test]
    fn the_file_is_read_only_as_far_as_needed() {
        let mut symbols = Kallsyms::new(LISTING.as_bytes());
        assert_eq!(symbols.address_of_marker("_stext"), Some(0xffffffff81000000));
        find(&mut symbols, 0xffffffff81000004);
        assert!(symbols.reader.unwrap().starts_with(b"ffffffff81000110 T vfs_read"));
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        let listing = "0000000000000000 T startup\n0000000000000000 T vfs_read\n";
        assert!(!Kallsyms::new(listing.as_bytes()).shows_addresses());
        assert!(Kallsyms::new(LISTING.as_bytes()).shows_addresses());
    }
}
