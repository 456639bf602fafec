//! Opens the very file that a process has mapped, and finds the ELF file in it.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};
use rprof_address::{FileOffset, PAGE, RuntimeAddress};
use rprof_profile::BuildId;

use super::{DebugFileLocator, Process, RootedPath, loaded, path_from};
use crate::{Binary, Error};

/// How far before its code the header of an embedded ELF file is looked for.
const MAX_SEARCH: u64 = 256 << 20;

/// A file that a process has mapped.
#[derive(Clone, Debug)]
pub struct MappedFile<'a> {
    /// As the kernel reports it, so it may end in ` (deleted)`.
    pub path: &'a Path,
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub identity: FileIdentity,
}

/// What the kernel says of a mapped file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileIdentity {
    BuildId(BuildId),
    Inode { major: u32, minor: u32, inode: u64 },
}

/// Where to look for an ELF file inside a larger one, such as an archive.
#[derive(Clone, Debug, Default)]
pub struct EmbeddedSearch {
    /// The file offset of the mapping.
    pub offset: FileOffset,
    /// None starts before this offset.
    pub from: FileOffset,
}

/// The path that the file of a mapping has, or had.
pub fn undeleted(reported: &Path) -> &Path {
    let reported = reported.as_os_str().as_bytes();
    path_from(reported.strip_suffix(b" (deleted)").unwrap_or(reported))
}

impl Process {
    /// Opens the very file that was mapped, wherever it can still be had.
    pub fn open(&self, mapped: &MappedFile) -> Result<Binary, Error> {
        self.open_embedded(mapped, &EmbeddedSearch::default())
    }

    /// Like [`Self::open`], but the code may be that of an ELF file within the mapped one.
    pub fn open_embedded(
        &self,
        mapped: &MappedFile,
        search: &EmbeddedSearch,
    ) -> Result<Binary, Error> {
        let binary = self.find(mapped, search)?;
        let target_path = binary.path().cloned();
        let target_path = target_path.unwrap_or_else(|| self.root.join(undeleted(mapped.path)));
        DebugFileLocator::default().find_debug_frame_at(&binary, target_path);
        Ok(binary)
    }

    fn find(&self, mapped: &MappedFile, search: &EmbeddedSearch) -> Result<Binary, Error> {
        let (root, path) = (&self.root, undeleted(mapped.path));
        let open = |candidate: &RootedPath| {
            let target_path =
                if candidate.path == path { candidate.clone() } else { root.join(path) };
            candidate.access(|| open_as(candidate, mapped, search, &target_path))
        };
        if self.is_from_earlier_recording() {
            return open(&root.join(path));
        }
        let in_proc = |name: &str| RootedPath::ours(format!("/proc/{}/{name}", self.pid));
        let mapping = in_proc(&format!("map_files/{:x}-{:x}", mapped.start, mapped.end));
        // One that ended unseen may have lived in the container of another.
        let others = if self.was_seen() { Vec::new() } else { root.all_held() };
        let candidates = (root.and_ours().chain(others))
            .map(|root| root.join(path))
            .chain([mapping, in_proc("exe")])
            .chain(std::iter::once_with(|| self.descriptors_of(mapped.path)).flatten());

        let mut failure = None;
        for candidate in candidates {
            match open(&candidate) {
                // The first candidate is the file's own, and says best what is wrong.
                Err(error @ (Error::Replaced | Error::Io(_))) => failure.get_or_insert(error),
                result => return result,
            };
        }
        let failure = failure.unwrap_or(Error::Replaced);
        let Some(copy) = loaded::copy(self.pid, mapped) else { return Err(failure) };
        copy.inspect(|_| log::debug!("{path:?} is copied from process {}: {failure}", self.pid))
    }

    /// The process's descriptors of the file at `path`, such as a memfd.
    fn descriptors_of(&self, path: &Path) -> Vec<RootedPath> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        let links = entries.flatten().map(|entry| entry.path());
        links
            .filter(|link| fs::read_link(link).is_ok_and(|to| to == path))
            .map(RootedPath::ours)
            .collect()
    }
}

/// Opens the file at `candidate` if it is the mapped one. `target_path` is where the process knows it to be.
fn open_as(
    candidate: &RootedPath,
    mapped: &MappedFile,
    search: &EmbeddedSearch,
    target_path: &RootedPath,
) -> Result<Binary, Error> {
    let (file, whole) = match mapped.identity {
        FileIdentity::BuildId(ref id) => {
            let file = candidate.open()?;
            match Binary::map(&file, 0, target_path.clone()) {
                Ok(binary) if binary.build_id() == Some(id) => (file, Ok(binary)),
                Err(error @ Error::Io(_)) => return Err(error),
                _ => return Err(Error::Replaced),
            }
        }
        FileIdentity::Inode { major, minor, inode } => {
            let metadata = candidate.metadata()?;
            if !metadata.is_file() {
                return Err(if metadata.ino() == inode { Error::NotElf } else { Error::Replaced });
            }
            let file = candidate.open()?;
            if !has_inode(&file, libc::makedev(major, minor), inode)? {
                return Err(Error::Replaced);
            }
            let whole = elf_at(&file, 0, target_path);
            (file, whole)
        }
    };
    let offsets = search.offset.span(mapped.end - mapped.start);
    if whole.as_ref().is_ok_and(|binary| binary.has_code_in(&offsets)) {
        return whole;
    }
    embedded(&file, offsets, search.from, target_path).map_or(whole, Ok)
}

/// The ELF file whose code is at `offsets` of a larger one. To be mapped, it has to start a page.
fn embedded(
    file: &File,
    offsets: Range<FileOffset>,
    from: FileOffset,
    target_path: &RootedPath,
) -> Option<Binary> {
    let first = from.0.max(offsets.start.0.saturating_sub(MAX_SEARCH)).max(PAGE);
    let starts = (first / PAGE..=offsets.start.0 / PAGE).rev().map(|page| page * PAGE);
    starts
        .filter_map(|start| elf_at(file, start, target_path).ok())
        .find(|it| it.has_code_in(&offsets))
}

fn elf_at(file: &File, start: u64, target_path: &RootedPath) -> Result<Binary, Error> {
    // A JIT compiler's file may be empty, or too large to map.
    let mut magic = [0; 4];
    if file.read_at(&mut magic, start)? < magic.len() || magic != object::elf::ELFMAG {
        return Err(Error::NotElf);
    }
    Binary::map(file, start, target_path.clone())
}

fn has_inode(file: &File, device: u64, inode: u64) -> io::Result<bool> {
    let metadata = file.metadata()?;
    if (metadata.dev(), metadata.ino()) == (device, inode) {
        return Ok(true);
    }
    // These two give `stat` another device than they give mappings. With its `xino` option,
    // overlayfs also puts the number of the layer in the top bits of the inode.
    Ok(match fstatfs(file)?.filesystem_type() {
        BTRFS_SUPER_MAGIC => metadata.ino() == inode,
        OVERLAYFS_SUPER_MAGIC => metadata.ino() << 16 == inode << 16,
        _ => false,
    })
}
