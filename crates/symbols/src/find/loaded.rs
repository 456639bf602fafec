//! Copies a library out of a process's memory: all that an ordinary user has left of a deleted one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use procfs::process::{MMPermissions, MemoryMap, Process};

use super::{FileIdentity, MappedFile};
use crate::{Binary, Error};

const MAX_SIZE: u64 = 1 << 30;

/// `None` if the mapping is gone, or cannot be read.
pub(super) fn copy(pid: u32, mapped: &MappedFile) -> Option<Result<Binary, Error>> {
    let process = Process::new(pid.try_into().ok()?).ok()?;
    let maps = process.maps().ok()?.0;
    let position =
        maps.iter().position(|map| (map.address.0..map.address.1).contains(&mapped.start.0))?;
    let code = &maps[position];
    if matches!(mapped.identity, FileIdentity::Inode { inode, .. } if inode != code.inode) {
        return None;
    }
    let same_file = |map: &&MemoryMap| (map.dev, map.inode) == (code.dev, code.inode);
    let mut pieces = maps[..=position].iter().rev().filter(same_file);
    let is_elf = |memory: &File, map: &MemoryMap| {
        let mut magic = [0; 4];
        memory.read_exact_at(&mut magic, map.address.0).is_ok() && magic == object::elf::ELFMAG
    };
    let log = |error: &_| log::debug!("{:?} cannot be copied from memory: {error}", mapped.path);
    let memory = process.mem().inspect_err(log).ok()?;
    // With lld, several segments of a small file start in its first page.
    let first = pieces.find(|map| map.offset == 0 && !map.perms.contains(MMPermissions::EXECUTE));
    let first = first.or(Some(code).filter(|code| code.offset == 0));
    let Some(first) = first.filter(|first| is_elf(&memory, first)) else {
        return matches!(mapped.identity, FileIdentity::Inode { .. }).then_some(Err(Error::NotElf));
    };
    let pieces = maps.iter().filter(same_file).filter(|map| map.address.0 >= first.address.0);
    let binary = Binary::from_loaded(assemble(&memory, pieces)?, first.address.0);
    match (&mapped.identity, &binary) {
        (FileIdentity::BuildId(id), Ok(binary)) if binary.build_id() != Some(id) => None,
        _ => Some(binary),
    }
}

/// Puts each piece at its file offset.
fn assemble<'a>(
    memory: &File,
    pieces: impl Iterator<Item = &'a MemoryMap> + Clone,
) -> Option<Vec<u8>> {
    let offsets =
        |map: &MemoryMap| map.offset..map.offset.saturating_add(map.address.1 - map.address.0);
    // What has no permissions is the padding between segments.
    let pieces = pieces.filter(|map| map.perms.contains(MMPermissions::READ));
    let size = pieces.clone().map(|map| offsets(map).end).max().filter(|&size| size <= MAX_SIZE)?;
    let mut bytes = vec![0; size as usize];
    let mut copied = 0;
    for map in pieces {
        // Where two pieces share a page of the file, the later may have zeroed part of it.
        let (start, end) = (offsets(map).start.max(copied), offsets(map).end);
        if start < end {
            let address = map.address.0 + (start - map.offset);
            memory.read_at(&mut bytes[start as usize..end as usize], address).ok()?;
            copied = end;
        }
    }
    Some(bytes)
}
