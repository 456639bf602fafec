//! ELF files: their sections, symbols and stubs.

mod compression;
mod copied;
mod folded;
mod headers;
mod links;
mod mapping;
mod names;
pub(crate) mod plt;
mod relocations;
mod symbols;
mod symtab;

use std::borrow::Cow;
use std::fmt;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock};
use std::time::SystemTime;

use object::pod::{self, Pod};
use rprof_address::{FileOffset, LinkAddress, PAGE};
use rprof_profile::BuildId;
use rprof_unwind::{Image, Section, WordSize};

use self::compression::Expansion;
pub(crate) use self::folded::{FoldedCode, FoldedFunctions};
pub(crate) use self::headers::build_id;
use self::headers::{Headers, Segment};
use self::mapping::FileMapping;
pub use self::mapping::install_sigbus_handler;
pub(crate) use self::names::ElfNames;
pub(crate) use self::relocations::Relocation;
use self::relocations::Relocations;
pub(crate) use self::symbols::SymbolTable;
pub(crate) use self::symtab::{RawSymbol, Symtab};
use crate::Error;
use crate::find::RootedPath;

/// An ELF file in memory. Opening one reads only its headers. Only a large one holds a descriptor.
pub struct Binary {
    contents: Contents,
    headers: Headers,
    /// Of the headers, when they were parsed.
    checksum: u32,
    overwrite_logged: Once,
    /// One for each section.
    expansions: Vec<OnceLock<Option<Box<Expansion>>>>,
    /// The indices of `.eh_frame` and `.eh_frame_hdr`, which each new address needs.
    eh_sections: [Option<usize>; 2],
    /// The addresses of the sections of the procedure linkage table.
    plt: Vec<Range<u64>>,
    relocations: OnceLock<Relocations>,
    /// The separate debug file, if that has `.debug_frame`.
    frame_file: OnceLock<Box<Binary>>,
}

enum Contents {
    /// `start` is the offset of an ELF file within a larger one.
    File { mapping: FileMapping, start: u64, path: RootedPath, metadata: Box<Metadata> },
    /// No two have the same `serial`.
    Copy { bytes: Vec<u8>, serial: u64 },
}

/// What tells a binary from others that have been at its path, even after it was closed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    BuildId(BuildId),
    /// Without the device, whose number another mount of the same files changes.
    File {
        inode: u64,
        size: u64,
        modified: Option<SystemTime>,
        checksum: u32,
    },
    Copy(u64),
}

impl Contents {
    fn copy(bytes: Vec<u8>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Contents::Copy { bytes, serial: COUNT.fetch_add(1, Ordering::Relaxed) }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Contents::File { mapping, .. } => mapping.bytes(),
            Contents::Copy { bytes, .. } => bytes,
        }
    }
}

impl Binary {
    pub fn from_file(file: &File) -> Result<Binary, Error> {
        Self::map(file, 0, RootedPath::of(file))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Binary, Error> {
        Self::new(Contents::copy(bytes), None)
    }

    pub(crate) fn open(path: RootedPath) -> Result<Binary, Error> {
        path.access(|| Self::map(&path.open()?, 0, path.clone()))
    }

    /// Maps the ELF file at offset `start` of `file`, which is known as `path`.
    pub(crate) fn map(file: &File, start: u64, path: RootedPath) -> Result<Binary, Error> {
        let (metadata, mapping) = (Box::new(file.metadata()?), FileMapping::new(file, start)?);
        Self::new(Contents::File { mapping, start, path, metadata }, None)
    }

    /// `bytes` are the segments that a process had loaded at `address`, each at its file offset.
    pub(crate) fn from_loaded(bytes: Vec<u8>, address: u64) -> Result<Binary, Error> {
        Self::new(Contents::copy(bytes), Some(address))
    }

    fn new(contents: Contents, load_address: Option<u64>) -> Result<Binary, Error> {
        let headers = Headers::parse(contents.bytes(), load_address)?;
        let expansions = headers.sections.iter().map(|_| OnceLock::new()).collect();
        let checksum = headers.checksum(contents.bytes());
        let eh_sections = [".eh_frame", ".eh_frame_hdr"].map(|name| headers.section_index(name));
        let plt = plt::SECTIONS.iter().filter_map(|name| headers.section_index(name));
        let plt = plt.map(|index| headers.sections[index].addresses.clone()).collect();
        let frame_file = OnceLock::new();
        let overwrite_logged = Once::new();
        Ok(Binary {
            contents,
            headers,
            checksum,
            overwrite_logged,
            expansions,
            eh_sections,
            plt,
            relocations: OnceLock::new(),
            frame_file,
        })
    }

    pub fn build_id(&self) -> Option<&BuildId> {
        self.headers.build_id.as_ref()
    }

    pub fn version(&self) -> Version {
        match (self.build_id(), &self.contents) {
            (Some(id), _) => Version::BuildId(id.clone()),
            (None, Contents::File { metadata, .. }) => Version::File {
                inode: metadata.ino(),
                size: metadata.len(),
                modified: metadata.modified().ok(),
                checksum: self.checksum,
            },
            (None, &Contents::Copy { serial, .. }) => Version::Copy(serial),
        }
    }

    pub fn inode(&self) -> Option<u64> {
        match &self.contents {
            Contents::File { metadata, .. } => Some(metadata.ino()),
            Contents::Copy { .. } => None,
        }
    }

    /// Its offset in the file that holds it. That is 0, unless the file is an archive or the like.
    pub fn start_in_file(&self) -> u64 {
        match self.contents {
            Contents::File { start, .. } => start,
            Contents::Copy { .. } => 0,
        }
    }

    /// The segments that are in part at these `offsets` of the file, and how many bytes of each.
    fn segments_in(
        &self,
        offsets: &Range<FileOffset>,
    ) -> impl Iterator<Item = (&Segment, u64)> + use<'_> {
        let [start, end] =
            [offsets.start, offsets.end].map(|it| it.0.saturating_sub(self.start_in_file()));
        self.headers.segments.iter().filter_map(move |segment| {
            let Range { start: first, end: last } = segment.offsets;
            Some((segment, last.min(end).checked_sub(first.max(start)).filter(|&it| it > 0)?))
        })
    }

    /// Whether an executable segment is at these `offsets` of the file, at least in part.
    pub fn has_code_in(&self, offsets: &Range<FileOffset>) -> bool {
        self.segments_in(offsets).any(|(segment, _)| segment.executable)
    }

    /// That of the first byte of an executable mapping of `len` bytes from `offset`.
    pub fn link_address(&self, offset: FileOffset, len: u64) -> Option<LinkAddress> {
        let end = offset.span(len).end;
        // lld and mold pack segments, so a mapping's first and last page hold others too.
        let candidates = self.segments_in(&(offset..end)).map(|(segment, shared)| {
            let [first, last] = [segment.offsets.start, segment.offsets.end]
                .map(|it| it.saturating_add(self.start_in_file()));
            let exact =
                first / PAGE == offset.0 / PAGE && last.div_ceil(PAGE) == end.0.div_ceil(PAGE);
            (
                (segment.executable, exact, shared),
                LinkAddress(segment.address) + (offset - FileOffset(first)),
            )
        });
        candidates.max().map(|(_, address)| address)
    }

    /// False once the file has been overwritten in place. What was read since the last time that
    /// this was true may have come from other contents.
    pub fn is_intact(&self) -> bool {
        let Contents::File { mapping, path, metadata, .. } = &self.contents else { return true };
        let rewritten = |now: Metadata| {
            (now.dev(), now.ino()) == (metadata.dev(), metadata.ino())
                && now.modified().ok() != metadata.modified().ok()
        };
        let is_intact = self.headers.checksum(mapping.bytes()) == self.checksum
            && !mapping.was_truncated()
            // A build id vouches for a file that was only touched, or installed again.
            && (self.build_id().is_some() || !path.metadata().is_ok_and(rewritten));
        if !is_intact {
            self.overwrite_logged.call_once(|| log::debug!("{self} was overwritten in path"));
        }
        is_intact
    }

    pub(crate) fn path(&self) -> Option<&RootedPath> {
        match &self.contents {
            Contents::File { path, .. } => Some(path),
            Contents::Copy { .. } => None,
        }
    }

    /// The first is kept.
    pub(crate) fn set_frame_file(&self, file: Binary) {
        self.frame_file.get_or_init(|| Box::new(file));
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.contents.bytes()
    }

    /// A `part` of a section or segment that is read once. See [`FileMapping::peek`].
    pub(crate) fn peek<'a>(&self, part: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.contents {
            Contents::File { mapping, .. } => mapping.peek(part),
            Contents::Copy { .. } => part.into(),
        }
    }

    /// Visits each entry of a `table`, such as `.symtab`, through [`Self::peek`].
    pub(crate) fn scan<T: Pod>(&self, table: &[u8], mut visit: impl FnMut(&T)) {
        const ENTRIES_PER_READ: usize = 2048;
        for chunk in table.chunks(ENTRIES_PER_READ * size_of::<T>()) {
            let chunk = self.peek(chunk);
            if let Ok((entries, _)) = pod::slice_from_bytes(&chunk, chunk.len() / size_of::<T>()) {
                entries.iter().for_each(&mut visit);
            }
        }
    }

    /// Says in the debug log what is lost of a file that is cut short, or has bad section headers.
    pub(crate) fn log_damage(&self) {
        if let Some(error) = self.headers.section_error {
            log::debug!("{self}: only its program headers are used: {error}");
        }
        for section in &self.headers.sections {
            if slice(self.bytes(), &section.offsets).is_none() {
                log::debug!("{self}: {} lies outside the file", section.name.escape_ascii());
            }
        }
    }

    pub(crate) fn is_in_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|section| section.contains(&address))
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.headers.section_index(name).is_some()
    }

    pub(crate) fn is_compressed(&self, name: &str) -> bool {
        let index = self.headers.section_index(name);
        index.is_some_and(|index| self.headers.sections[index].compression.is_some())
    }

    pub(crate) fn has_dwarf(&self) -> bool {
        self.has_section(".debug_info")
    }

    /// The contents of a section, which are empty if it is missing.
    pub(crate) fn data(&self, name: &str) -> &[u8] {
        self.data_prefix(name, usize::MAX)
    }

    /// Like [`Self::data`], but a compressed section may end after `wanted` bytes.
    pub(crate) fn data_prefix(&self, name: &str, wanted: usize) -> &[u8] {
        let index = self.headers.section_index(name);
        index.and_then(|index| self.section_prefix(index, wanted)).map_or(&[], |it| it.bytes)
    }

    pub(crate) fn section(&self, name: &str) -> Option<Section<'_>> {
        self.section_prefix(self.headers.section_index(name)?, usize::MAX)
    }

    fn section_prefix(&self, index: usize, wanted: usize) -> Option<Section<'_>> {
        let info = &self.headers.sections[index];
        let mut bytes = slice(self.bytes(), &info.offsets)?;
        if let Some(compression) = info.compression {
            let log = |error: &_| {
                log::debug!("{self}: {} cannot be expanded: {error}", info.name.escape_ascii());
            };
            let begin = || Expansion::new(compression, bytes).inspect_err(log).ok().map(Box::new);
            let expansion = self.expansions[index].get_or_init(begin).as_ref()?;
            bytes = expansion.prefix(bytes, wanted, |used| self.release_part(used), log);
        }
        Some(Section { address: info.addresses.start, bytes })
    }

    /// The addresses of the executable section that holds `address`, even in a debug file.
    pub(crate) fn code_section_around(&self, address: u64) -> Option<Range<u64>> {
        let mut code = self.headers.sections.iter().filter(|section| section.executable);
        code.find(|it| it.addresses.contains(&address)).map(|it| it.addresses.clone())
    }

    /// The lowest address of any code.
    pub(crate) fn code_start(&self) -> u64 {
        let code = self.headers.sections.iter().filter(|section| section.executable);
        code.map(|section| section.addresses.start).min().unwrap_or(0)
    }

    /// Gives back the memory of a section that has been skimmed. It can still be read.
    pub(crate) fn release(&self, name: &str) {
        let section = self.headers.section_index(name).map(|index| &self.headers.sections[index]);
        if let Some(part) = section.and_then(|it| slice(self.bytes(), &it.offsets)) {
            self.release_part(part);
        }
    }

    fn release_part(&self, part: &[u8]) {
        if let Contents::File { mapping, .. } = &self.contents {
            mapping.release(part);
        }
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            Some(path) => path.fmt(f),
            None => f.write_str("an ELF file in memory"),
        }
    }
}

impl Image for Binary {
    fn name(&self) -> String {
        self.to_string()
    }

    fn word_size(&self) -> WordSize {
        self.headers.word_size
    }

    fn entry_point(&self) -> Option<u64> {
        Some(self.headers.entry_point).filter(|&address| address != 0)
    }

    fn eh_frame(&self) -> Option<Section<'_>> {
        self.section_prefix(self.eh_sections[0]?, usize::MAX)
    }

    fn eh_frame_hdr(&self) -> Option<Section<'_>> {
        self.section_prefix(self.eh_sections[1]?, usize::MAX)
    }

    fn debug_frame(&self) -> Option<Section<'_>> {
        self.frame_file.get().map_or(self, |file| file).section(".debug_frame")
    }

    fn named_section(&self, name: &str) -> Option<Section<'_>> {
        self.section(name)
    }

    fn code_around(&self, address: u64) -> Option<Section<'_>> {
        self.headers.segments.iter().filter(|segment| segment.executable).find_map(|segment| {
            let bytes = slice(self.bytes(), &segment.offsets)?;
            let inside = address.checked_sub(segment.address)? < bytes.len() as u64;
            inside.then_some(Section { address: segment.address, bytes })
        })
    }

    fn code(&self, addresses: Range<u64>) -> Cow<'_, [u8]> {
        self.peek(self.code_around(addresses.start).map_or(&[], |segment| segment.at(addresses)))
    }
}

fn slice<'a>(bytes: &'a [u8], offsets: &Range<u64>) -> Option<&'a [u8]> {
    bytes.get(usize::try_from(offsets.start).ok()?..usize::try_from(offsets.end).ok()?)
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}
