//! The layout of an ELF file, in one form for both word sizes.

use std::ops::Range;

use object::read::elf::{
    CompressionHeader, Dyn, FileHeader, GnuHashTable, HashTable, NoteIterator, ProgramHeader,
    SectionHeader,
};
use object::{LittleEndian as LE, ReadRef, elf};
use rprof_profile::BuildId;
use rprof_unwind::WordSize;

use super::compression::Compression;
use crate::Error;

#[derive(Debug)]
pub(super) struct Headers {
    pub word_size: WordSize,
    pub entry_point: u64,
    pub build_id: Option<BuildId>,
    /// The loadable ones.
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionInfo>,
    /// Why the section headers could not be read.
    pub section_error: Option<object::Error>,
    /// The offsets of the headers themselves, and of the notes.
    sources: Vec<Range<u64>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Segment {
    pub address: u64,
    pub offsets: Range<u64>,
    pub executable: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct SectionInfo {
    pub name: Box<[u8]>,
    pub addresses: Range<u64>,
    /// Without a compression header. It is empty if the file lacks the contents.
    pub offsets: Range<u64>,
    pub executable: bool,
    pub compression: Option<Compression>,
}

/// Longer than the name of any section that is looked for.
const MAX_SECTION_NAME: usize = 32;

/// So much of a list of notes is checked for changes. Linkers put the build id near the start.
const MAX_NOTES: u64 = 512;

fn span(start: impl Into<u64>, size: impl Into<u64>) -> Range<u64> {
    let start = start.into();
    start..start.saturating_add(size.into())
}

impl Headers {
    /// `load_address` is where the file's start was, if `bytes` were copied from a process.
    pub fn parse(bytes: &[u8], load_address: Option<u64>) -> Result<Self, Error> {
        match object::FileKind::parse(bytes) {
            Ok(object::FileKind::Elf32) => {
                Self::parse_as::<elf::FileHeader32<LE>>(bytes, load_address)
            }
            Ok(object::FileKind::Elf64) => {
                Self::parse_as::<elf::FileHeader64<LE>>(bytes, load_address)
            }
            _ => Err(Error::NotElf),
        }
    }

    fn parse_as<Elf: FileHeader<Endian = LE>>(
        bytes: &[u8],
        load_address: Option<u64>,
    ) -> Result<Self, Error> {
        let header = Elf::parse(bytes)?;
        let programs = header.program_headers(header.endian()?, bytes)?;
        // A program runs without its section headers, so their loss is no error.
        let sections = match load_address {
            None => header.section_headers(LE, bytes),
            Some(_) => Ok(&[][..]),
        };
        let (section_error, sections) = (sections.err(), sections.unwrap_or_default());
        let names = header.shstrndx(LE, bytes).ok().and_then(|index| sections.get(index as usize));
        let names = names.and_then(|names| names.data(LE, bytes).ok()).unwrap_or_default();
        let segment_notes = programs.iter().filter_map(|program| program.notes(LE, bytes).ok()?);
        let section_notes = sections.iter().filter_map(|section| section.notes(LE, bytes).ok()?);
        let note_segments = programs.iter().filter(|it| it.p_type(LE) == elf::PT_NOTE);
        let note_sections = sections.iter().filter(|it| it.sh_type(LE) == elf::SHT_NOTE);
        let notes = (note_segments.map(|it| it.file_range(LE)))
            .chain(note_sections.filter_map(|it| it.file_range(LE)))
            .take(64)
            .map(|(offset, size)| span(offset, size.min(MAX_NOTES)));
        let tables = [
            span(0u64, size_of::<Elf>() as u64),
            span(header.e_phoff(LE), size_of_val(programs) as u64),
            span(header.e_shoff(LE), size_of_val(sections) as u64),
        ];
        let mut headers = Self {
            section_error,
            sources: tables.into_iter().chain(notes).collect(),
            word_size: if header.is_type_64() { WordSize::Bits64 } else { WordSize::Bits32 },
            entry_point: header.e_entry(LE).into(),
            build_id: section_notes.chain(segment_notes).take(64).find_map(build_id),
            segments: programs.iter().filter_map(Segment::new).collect(),
            sections: sections.iter().map(|it| SectionInfo::new(it, names, bytes)).collect(),
        };
        if names.is_empty() {
            headers.recover_frame_sections::<Elf>(programs, bytes);
            headers.recover_symbol_sections::<Elf>(programs, bytes, load_address);
        }
        Ok(headers)
    }

    /// A section without contents counts as missing.
    pub fn section_index(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|it| *it.name == *name.as_bytes() && !it.offsets.is_empty())
    }

    /// Changes if parsing `bytes` would give other headers, and is much quicker.
    pub fn checksum(&self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.sources
            .iter()
            .filter_map(|it| super::slice(bytes, it))
            .for_each(|it| hasher.update(it));
        hasher.finalize()
    }

    /// The file offsets from `address` to the end of its segment.
    fn offsets_from(&self, address: u64) -> Option<Range<u64>> {
        self.segments.iter().find_map(|segment| {
            let start = segment.offsets.start.checked_add(address.checked_sub(segment.address)?)?;
            (start < segment.offsets.end).then_some(start..segment.offsets.end)
        })
    }

    fn add_section(&mut self, name: &str, address: u64, max_size: u64) -> Option<()> {
        let rest = self.offsets_from(address)?;
        let size = max_size.min(rest.end - rest.start);
        self.sections.push(SectionInfo {
            name: name.as_bytes().into(),
            addresses: span(address, size),
            offsets: span(rest.start, size),
            executable: false,
            compression: None,
        });
        Some(())
    }

    /// Finds the call frame information as an exception handler does.
    fn recover_frame_sections<Elf: FileHeader<Endian = LE>>(
        &mut self,
        programs: &[Elf::ProgramHeader],
        bytes: &[u8],
    ) -> Option<()> {
        let index = programs.iter().find(|program| program.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        let address = index.p_vaddr(LE).into();
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        let table = gimli::EhFrameHdr::new(index.data(LE, bytes).ok()?, gimli::LittleEndian);
        let frames = table.parse(&bases, self.word_size as u8).ok()?.eh_frame_ptr();
        self.add_section(".eh_frame_hdr", address, index.p_filesz(LE).into());
        self.add_section(".eh_frame", frames.direct().ok()?, u64::MAX)
    }

    /// Finds the exported symbols as the dynamic loader does.
    fn recover_symbol_sections<Elf: FileHeader<Endian = LE>>(
        &mut self,
        programs: &[Elf::ProgramHeader],
        bytes: &[u8],
        load_address: Option<u64>,
    ) -> Option<()> {
        let entries = programs.iter().find_map(|program| program.dynamic(LE, bytes).ok()?)?;
        let value = |tag| entries.iter().find(|entry| entry.tag(LE) == tag).map(|it| it.val(LE));
        // glibc relocates these addresses in memory, and musl does not.
        let first = self.segments.first()?;
        let link_address = first.address.wrapping_sub(first.offsets.start);
        let address = |tag| {
            let value = value(tag)?;
            let relative = load_address.and_then(|start| value.checked_sub(start));
            Some(relative.map_or(value, |relative| relative.wrapping_add(link_address)))
        };
        let contents = |tag| super::slice(bytes, &self.offsets_from(address(tag)?)?);
        let count = match contents(elf::DT_GNU_HASH) {
            Some(table) => GnuHashTable::<Elf>::parse(LE, table).ok()?.symbol_table_length(LE)?,
            None => {
                HashTable::<Elf>::parse(LE, contents(elf::DT_HASH)?).ok()?.symbol_table_length()
            }
        };
        let (symbols, strings) = (address(elf::DT_SYMTAB)?, address(elf::DT_STRTAB)?);
        self.add_section(".dynsym", symbols, u64::from(count) * size_of::<Elf::Sym>() as u64);
        self.add_section(".dynstr", strings, value(elf::DT_STRSZ)?)
    }
}

pub(crate) fn build_id<Elf: FileHeader<Endian = LE>>(notes: NoteIterator<Elf>) -> Option<BuildId> {
    let note = notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    (1..=64).contains(&note.desc().len()).then(|| BuildId(note.desc().to_vec()))
}

impl Segment {
    fn new(program: &impl ProgramHeader<Endian = LE>) -> Option<Self> {
        (program.p_type(LE) == elf::PT_LOAD).then(|| Self {
            address: program.p_vaddr(LE).into(),
            offsets: span(program.p_offset(LE), program.p_filesz(LE)),
            executable: program.p_flags(LE).contains(elf::PF_X),
        })
    }
}

impl SectionInfo {
    fn new(section: &impl SectionHeader<Endian = LE>, names: &[u8], bytes: &[u8]) -> Self {
        let name = names.get(section.sh_name(LE) as usize..).unwrap_or_default();
        let name = super::until_nul(&name[..name.len().min(MAX_SECTION_NAME)]);
        let (offset, size) = section.file_range(LE).unwrap_or_default();
        let mut info = Self {
            name: name.into(),
            addresses: span(section.sh_addr(LE), section.sh_size(LE)),
            offsets: span(offset, size),
            executable: section.sh_flags(LE).contains(elf::SHF_EXECINSTR),
            compression: None,
        };
        if let Ok(Some((header, offset, size))) = section.compression(LE, bytes) {
            let expanded_size = header.ch_size(LE).into();
            info.compression = Some(Compression { format: header.ch_type(LE), expanded_size });
            info.offsets = span(offset, size);
        } else if let Some(rest) = name.strip_prefix(b".zdebug_")
            && let Ok([b'Z', b'L', b'I', b'B', size @ ..]) = bytes.read_at::<[u8; 12]>(offset)
        {
            // The older GNU convention, which Go's linker followed until 1.19.
            let expanded_size = u64::from_be_bytes(*size);
            info.compression = Some(Compression { format: elf::ELFCOMPRESS_ZLIB, expanded_size });
            info.offsets.start += 12;
            info.name = [b".debug_", rest].concat().into();
        }
        info
    }
}
