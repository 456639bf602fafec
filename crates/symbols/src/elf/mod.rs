//! ELF files: their sections, symbols and stubs.

mod compression;
mod copied;
mod headers;
mod linked;
mod links;
mod mapping;
pub(crate) mod plt;
pub(crate) mod spelling;
mod symbols;

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rprof_profile::BuildId;
use rprof_unwind::{Image, Section, WordSize};

use self::compression::Expansion;
pub(crate) use self::headers::build_id;
use self::headers::{Headers, Segment};
pub(crate) use self::linked::Linked;
use self::mapping::FileMapping;
pub(crate) use self::mapping::PAGE;
pub use self::mapping::install_sigbus_handler;
pub(crate) use self::symbols::SymbolTable;
use crate::Error;
use crate::find::RootedPath;

/// An ELF file in memory. Opening one reads only its headers, and it holds no descriptor.
pub struct Binary {
    contents: Contents,
    headers: Headers,
    /// Of the headers, when they were parsed.
    checksum: u32,
    /// One for each section.
    expansions: Vec<OnceLock<Option<Box<Expansion>>>>,
    /// The separate debug file, if that has `.debug_frame`.
    frame_file: OnceLock<Box<Binary>>,
}

enum Contents {
    /// `start` is the offset of an ELF file within a larger one.
    File { mapping: FileMapping, start: u64, place: RootedPath, metadata: Box<Metadata> },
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

    pub(crate) fn open(place: RootedPath) -> Result<Binary, Error> {
        place.access(|| Self::map(&place.open()?, 0, place.clone()))
    }

    /// Maps the ELF file at offset `start` of `file`, which is known as `place`.
    pub(crate) fn map(file: &File, start: u64, place: RootedPath) -> Result<Binary, Error> {
        let (metadata, mapping) = (Box::new(file.metadata()?), FileMapping::new(file, start)?);
        Self::new(Contents::File { mapping, start, place, metadata }, None)
    }

    /// `bytes` are the segments that a process had loaded at `address`, each at its file offset.
    pub(crate) fn from_loaded(bytes: Vec<u8>, address: u64) -> Result<Binary, Error> {
        Self::new(Contents::copy(bytes), Some(address))
    }

    fn new(contents: Contents, load_address: Option<u64>) -> Result<Binary, Error> {
        let headers = Headers::parse(contents.bytes(), load_address)?;
        let expansions = headers.sections.iter().map(|_| OnceLock::new()).collect();
        let checksum = headers.checksum(contents.bytes());
        Ok(Binary { contents, headers, checksum, expansions, frame_file: OnceLock::new() })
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
    fn segments_in(&self, offsets: &Range<u64>) -> impl Iterator<Item = (&Segment, u64)> + use<'_> {
        let [start, end] =
            [offsets.start, offsets.end].map(|it| it.saturating_sub(self.start_in_file()));
        self.headers.segments.iter().filter_map(move |segment| {
            let Range { start: first, end: last } = segment.offsets;
            Some((segment, last.min(end).checked_sub(first.max(start)).filter(|&it| it > 0)?))
        })
    }

    /// Whether an executable segment is at these `offsets` of the file, at least in part.
    pub fn has_code_in(&self, offsets: &Range<u64>) -> bool {
        self.segments_in(offsets).any(|(segment, _)| segment.executable)
    }

    /// The link-time address minus the file offset (wrapping), in an executable mapping of `len`
    /// bytes from `offset`.
    pub fn bias(&self, offset: u64, len: u64) -> Option<u64> {
        let end = offset.saturating_add(len);
        // lld and mold pack segments, so a mapping's first and last page hold others too.
        let candidates = self.segments_in(&(offset..end)).map(|(segment, shared)| {
            let [first, last] = [segment.offsets.start, segment.offsets.end]
                .map(|it| it.saturating_add(self.start_in_file()));
            let exact = first / PAGE == offset / PAGE && last.div_ceil(PAGE) == end.div_ceil(PAGE);
            ((segment.executable, exact, shared), segment.address.wrapping_sub(first))
        });
        candidates.max().map(|(_, bias)| bias)
    }

    /// False once the file has been overwritten in place. What was read since the last time that
    /// this was true may have come from other contents.
    pub fn is_intact(&self) -> bool {
        let Contents::File { mapping, place, metadata, .. } = &self.contents else { return true };
        let rewritten = |now: Metadata| {
            (now.dev(), now.ino()) == (metadata.dev(), metadata.ino())
                && now.modified().ok() != metadata.modified().ok()
        };
        self.headers.checksum(mapping.bytes()) == self.checksum
            && !mapping.was_truncated()
            // A build id vouches for a file that was only touched, or installed again.
            && (self.build_id().is_some() || !place.metadata().is_ok_and(rewritten))
    }

    pub(crate) fn place(&self) -> Option<&RootedPath> {
        match &self.contents {
            Contents::File { place, .. } => Some(place),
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

    fn section_index(&self, name: &str) -> Option<usize> {
        let mut sections = self.headers.sections.iter();
        sections.position(|it| *it.name == *name.as_bytes() && !it.offsets.is_empty())
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.section_index(name).is_some()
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
        self.section_prefix(name, wanted).map_or(&[], |section| section.bytes)
    }

    pub(crate) fn section(&self, name: &str) -> Option<Section<'_>> {
        self.section_prefix(name, usize::MAX)
    }

    fn section_prefix(&self, name: &str, wanted: usize) -> Option<Section<'_>> {
        let index = self.section_index(name)?;
        let info = &self.headers.sections[index];
        let mut bytes = slice(self.bytes(), &info.offsets)?;
        if let Some(compression) = info.compression {
            let begin = || Expansion::new(compression, bytes).map(Box::new);
            bytes = self.expansions[index].get_or_init(begin).as_ref()?.prefix(bytes, wanted);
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
        if let (Contents::File { mapping, .. }, Some(index)) =
            (&self.contents, self.section_index(name))
        {
            mapping.release(&self.headers.sections[index].offsets);
        }
    }
}

impl Image for Binary {
    fn word_size(&self) -> WordSize {
        self.headers.word_size
    }

    fn entry_point(&self) -> Option<u64> {
        Some(self.headers.entry_point).filter(|&address| address != 0)
    }

    fn eh_frame(&self) -> Option<Section<'_>> {
        self.section(".eh_frame")
    }

    fn eh_frame_hdr(&self) -> Option<Section<'_>> {
        self.section(".eh_frame_hdr")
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
}

fn slice<'a>(bytes: &'a [u8], offsets: &Range<u64>) -> Option<&'a [u8]> {
    bytes.get(usize::try_from(offsets.start).ok()?..usize::try_from(offsets.end).ok()?)
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    memchr::memchr(0, bytes).map_or(bytes, |end| &bytes[..end])
}
