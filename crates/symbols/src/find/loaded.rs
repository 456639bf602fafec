//! Copies a library out of a process's memory: all that an ordinary user has left of a deleted one.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{FileIdentity, MappedFile};
use crate::procfs::{self, Map};
use crate::{Binary, Error};

const MAX_SIZE: u64 = 1 << 30;

/// `None` if the mapping is gone, or cannot be read.
pub(super) fn copy(pid: u32, mapped: &MappedFile) -> Option<Result<Binary, Error>> {
    let maps = procfs::maps(pid);
    let position = maps.iter().position(|map| map.addresses.contains(&mapped.start))?;
    let code = &maps[position];
    if let (FileIdentity::Inode { inode, .. }, FileIdentity::Inode { inode: now, .. }) =
        (&mapped.identity, &code.identity)
        && inode != now
    {
        return None;
    }
    let same_file = |map: &&Map| map.identity == code.identity;
    let mut pieces = maps[..=position].iter().rev().filter(same_file);
    let is_elf = |memory: &File, map: &Map| {
        let mut magic = [0; 4];
        memory.read_exact_at(&mut magic, map.addresses.start.0).is_ok()
            && magic == object::elf::ELFMAG
    };
    let log = |error: &_| log::debug!("{:?} cannot be copied from memory: {error}", mapped.path);
    let memory = File::open(format!("/proc/{pid}/mem")).inspect_err(log).ok()?;
    // With lld, several segments of a small file start in its first page.
    let first = pieces.find(|map| map.offset.0 == 0 && !map.is_executable);
    let first = first.or(Some(code).filter(|code| code.offset.0 == 0));
    let Some(first) = first.filter(|first| is_elf(&memory, first)) else {
        return matches!(mapped.identity, FileIdentity::Inode { .. }).then_some(Err(Error::NotElf));
    };
    let pieces =
        maps.iter().filter(same_file).filter(|map| map.addresses.start >= first.addresses.start);
    let binary = Binary::from_loaded(assemble(&memory, pieces)?, first.addresses.start.0);
    match (&mapped.identity, &binary) {
        (FileIdentity::BuildId(id), Ok(binary)) if binary.build_id() != Some(id) => None,
        _ => Some(binary),
    }
}

/// Puts each piece at its file offset.
fn assemble<'a>(memory: &File, pieces: impl Iterator<Item = &'a Map> + Clone) -> Option<Vec<u8>> {
    let offsets = |map: &Map| {
        map.offset.0..map.offset.0.saturating_add(map.addresses.end - map.addresses.start)
    };
    // What has no permissions is the padding between segments.
    let pieces = pieces.filter(|map| map.is_readable);
    let size = pieces.clone().map(|map| offsets(map).end).max().filter(|&size| size <= MAX_SIZE)?;
    let mut bytes = vec![0; size as usize];
    let mut copied = 0;
    for map in pieces {
        // Where two pieces share a page of the file, the later may have zeroed part of it.
        let (start, end) = (offsets(map).start.max(copied), offsets(map).end);
        if start < end {
            let address = map.addresses.start.0 + (start - map.offset.0);
            memory.read_at(&mut bytes[start as usize..end as usize], address).ok()?;
            copied = end;
        }
    }
    Some(bytes)
}
