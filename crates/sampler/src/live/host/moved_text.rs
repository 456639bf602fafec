//! Finds code that a running process has moved out of its file, to have it on huge pages. The
//! file's other segments stay where they were, and so tell what the anonymous memory may be.

use std::cmp::Reverse;
use std::ops::Range;

use rprof_address::{FileOffset, LoadBias, RuntimeAddress};
use rprof_symbols::Binary;

use super::files::Files;
use crate::live::proc;
use crate::{Backing, Mapping, Task};

/// Whether the process has the code of `binary` at `addresses`. `None` if its memory is gone, blank
/// or not ours to read.
pub fn is_copied(
    task: Task,
    binary: &Binary,
    addresses: Range<RuntimeAddress>,
    bias: LoadBias,
) -> Option<bool> {
    binary.is_copied_to(bias.link(addresses.start)..bias.link(addresses.end), |address, buffer| {
        proc::read_memory(task.tid, bias.runtime(address).0, buffer)
    })
}

/// The executable mappings of a process. Moved code is given as if its file were still mapped.
pub fn executable_mappings(task: Task, files: &mut Files) -> Vec<Mapping> {
    let all = proc::mappings(task);
    let is_same_file = |a: &Mapping, b: &Mapping| a.identity == b.identity && !a.is_anonymous();
    // A loaded file has other segments beside its code, which a memfd with a copy has not.
    let is_loaded = |index: usize| {
        let mut beside =
            [index.wrapping_sub(1), index + 1].into_iter().filter_map(|it| all.get(it));
        beside.any(|(other, _)| is_same_file(&all[index].0, other))
    };
    let is_file = |&index: &usize| {
        let (mapping, is_executable) = &all[index];
        !mapping.is_anonymous() && (!is_executable || is_loaded(index))
    };
    let file_indices = Vec::from_iter((0..all.len()).filter(is_file));

    let mut mappings = Vec::new();
    for (index, (mapping, _)) in all.iter().enumerate().filter(|(_, it)| it.1) {
        let mut rest = mapping.clone();
        if let Err(next) = file_indices.binary_search(&index)
            && !mapping.path.as_os_str().as_encoded_bytes().starts_with(b"[v")
        {
            let neighbours = file_indices[next.saturating_sub(1)..].iter().take(2);
            for neighbour in neighbours.map(|&it| &all[it].0) {
                let Some(moved) = moved_from(task, neighbour, &rest, &all, files) else { continue };
                let offset = rest.offset_of(moved.end);
                let after = Mapping { start: moved.end, offset, ..rest.clone() };
                mappings.extend([Mapping { end: moved.start, ..rest }, moved]);
                rest = after;
            }
        }
        mappings.push(rest);
    }
    mappings.retain(|mapping| mapping.start < mapping.end);
    mappings
}

/// The part of `memory` that has the code of the file that `neighbour` maps.
fn moved_from(
    task: Task,
    neighbour: &Mapping,
    memory: &Mapping,
    all: &[(Mapping, bool)],
    files: &mut Files,
) -> Option<Mapping> {
    // From offset 0, so that a file of data is not searched for ELF files inside it.
    let whole = Mapping { offset: FileOffset(0), ..neighbour.clone() };
    let Backing::Binary(binary) = files.open(task.pid, &whole) else { return None };
    let code_beside = |it: &Mapping| binary.code_beside(it.start, it.offsets());
    // How many of the file's mappings would have its code there.
    let support = |place: &(Range<RuntimeAddress>, FileOffset)| {
        let own = all.iter().filter(|(it, _)| it.identity == neighbour.identity);
        own.filter(|(it, _)| code_beside(it).contains(place)).count()
    };
    let mut places = code_beside(neighbour);
    places.retain(|(code, _)| code.start < memory.end && memory.start < code.end);
    places.sort_by_cached_key(|place| Reverse(support(place)));
    places.into_iter().find_map(|place| {
        let (code, offset) = &place;
        let (start, end) = (code.start.max(memory.start), code.end.min(memory.end));
        let offset = *offset + (start - code.start);
        let moved = Mapping { start, end, offset, ..neighbour.clone() };
        let is_copied = is_copied(task, &binary, start..end, moved.bias_of(&binary)?);
        // Yama may forbid us the memory. One mapping alone may be of a file that is only being read.
        is_copied.unwrap_or_else(|| support(&place) > 1).then_some(moved)
    })
}
