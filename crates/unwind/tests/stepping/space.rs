//! The mappings, binaries and symbols of a traced process.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind};
use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_unwind::{AddressSpace, Image, Module, Section, WordSize};

use crate::tracee::Tracee;

struct Elf {
    bytes: Vec<u8>,
    word: WordSize,
    entry: u64,
    /// The address and the file offsets of each.
    sections: HashMap<String, (u64, Range<usize>)>,
    segments: Vec<(u64, Range<usize>)>,
    /// The names of functions and of sections with code, by their starts.
    symbols: BTreeMap<u64, String>,
}

impl Elf {
    fn new(bytes: Vec<u8>) -> Elf {
        let file = object::File::parse(&*bytes).unwrap();
        let range = |(start, size): (u64, u64)| start as usize..(start + size) as usize;
        let sections = file.sections().filter_map(|it| {
            Some((it.name().ok()?.to_owned(), (it.address(), range(it.file_range()?))))
        });
        let code = file.sections().filter(|it| it.kind() == SectionKind::Text);
        let mut symbols: BTreeMap<_, _> =
            code.map(|it| (it.address(), it.name().unwrap().to_owned())).collect();
        let defined = file.dynamic_symbols().chain(file.symbols()).filter(|it| it.is_definition());
        symbols.extend(defined.map(|it| (it.address(), it.name().unwrap().to_owned())));
        Elf {
            word: if file.is_64() { WordSize::Bits64 } else { WordSize::Bits32 },
            entry: file.entry(),
            sections: sections.collect(),
            segments: file.segments().map(|it| (it.address(), range(it.file_range()))).collect(),
            symbols,
            bytes,
        }
    }

    fn part(&self, (address, offsets): &(u64, Range<usize>)) -> Section<'_> {
        Section { address: *address, bytes: &self.bytes[offsets.clone()] }
    }

    /// What to add to an offset in the code for its link-time address.
    fn bias(&self) -> u64 {
        let (address, offsets) = &self.sections[".text"];
        address.wrapping_sub(offsets.start as u64)
    }
}

impl Image for Elf {
    fn word_size(&self) -> WordSize {
        self.word
    }

    fn entry_point(&self) -> Option<u64> {
        Some(self.entry).filter(|&entry| entry != 0)
    }

    fn named_section(&self, name: &str) -> Option<Section<'_>> {
        Some(self.part(self.sections.get(name)?))
    }

    fn code_around(&self, address: u64) -> Option<Section<'_>> {
        let mut segments = self.segments.iter().map(|segment| self.part(segment));
        segments.find(|it| address.wrapping_sub(it.address) < it.bytes.len() as u64)
    }
}

struct Mapping {
    addresses: Range<u64>,
    /// If it is executable, its path and what to add to its addresses.
    code: Option<(String, u64)>,
}

#[derive(Default)]
pub struct Space {
    mappings: Vec<Mapping>,
    /// By path, which is empty for generated code.
    modules: HashMap<String, (Module, Option<Arc<Elf>>)>,
}

impl Space {
    pub fn update(&mut self, tracee: &Tracee) {
        let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
        self.mappings.clear();
        for line in fs::read_to_string(format!("/proc/{}/maps", tracee.tid)).unwrap().lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let (addresses, path) = (hex(start)..hex(end), *fields.get(5).unwrap_or(&""));
            let path = if path == "[vdso]" || path.starts_with('/') { path } else { "" };
            let code = fields[1].contains('x').then(|| {
                let module = self.modules.entry(path.to_owned());
                let (_, elf) = module.or_insert_with(|| load(tracee, path, &addresses));
                let offset = hex(fields[2]).wrapping_sub(addresses.start);
                (path.to_owned(), elf.as_ref().map_or(0, |elf| offset.wrapping_add(elf.bias())))
            });
            self.mappings.push(Mapping { addresses, code });
        }
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|it| it.addresses.contains(&address))
    }

    /// The end of the mapping that holds `address`, which tells stacks apart.
    pub fn end_of(&self, address: u64) -> Option<u64> {
        Some(self.mapping(address)?.addresses.end)
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.mapping(address).is_some_and(|it| it.code.is_some())
    }

    /// The nearest symbol before `address`, and how far that is.
    pub fn symbol(&self, address: u64) -> (&str, u64) {
        let find = || {
            let (path, shift) = self.mapping(address)?.code.as_ref()?;
            let address = address.wrapping_add(*shift);
            let (start, name) =
                self.modules[path].1.as_ref()?.symbols.range(..=address).next_back()?;
            Some((name.as_str(), address - start))
        };
        find().unwrap_or(("?", address))
    }
}

fn load(tracee: &Tracee, path: &str, addresses: &Range<u64>) -> (Module, Option<Arc<Elf>>) {
    let bytes = match path {
        "" => {
            let memory = File::open(format!("/proc/{}/mem", tracee.tid)).unwrap();
            let read =
                move |address, buffer: &mut [u8]| memory.read_at(buffer, address).unwrap_or(0);
            return (Module::generated(Arc::new(read)), None);
        }
        "[vdso]" => tracee.read(addresses.start, addresses.end - addresses.start),
        path => fs::read(path).unwrap(),
    };
    let elf = Arc::new(Elf::new(bytes));
    (Module::binary(elf.clone()), Some(elf))
}

impl AddressSpace for Space {
    fn module_at(
        &mut self,
        RuntimeAddress(address): RuntimeAddress,
    ) -> Option<(&mut Module, LinkAddress)> {
        let mapping = self.mappings.iter().find(|it| it.addresses.contains(&address))?;
        let (path, shift) = mapping.code.as_ref()?;
        Some((&mut self.modules.get_mut(path)?.0, LinkAddress(address.wrapping_add(*shift))))
    }
}
