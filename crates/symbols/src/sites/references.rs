//! The ways in which a binary can reach a function.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use iced_x86::{Instruction, Mnemonic};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use super::calls::CALL;
use super::{FunctionSites, decoder_at};
use crate::Binary;
use crate::elf::SymbolTable;

/// How far a jump with one byte of displacement can go.
const SHORT_JUMP: u64 = 130;

/// Sets [`FunctionSites::call_sites`] and [`FunctionSites::has_only_direct_calls`]. Bytes that only
/// look like a function's address count as that address.
pub fn find_references(binary: &Binary, mut functions: Vec<&mut FunctionSites>) {
    let entries: HashMap<u64, usize> = (functions.iter().enumerate())
        .flat_map(|(index, it)| it.entries.iter().map(move |&entry| (entry, index)))
        .collect();
    let Some((&first, &last)) = entries.keys().min().zip(entries.keys().max()) else { return };
    let mut found = References { entries, span: first..=last, calls: vec![], others: vec![] };
    if found.scan(binary).is_none() {
        return;
    }
    let tables = SymbolTable::all(binary, None, None);
    // Decoding from a function's start tells an instruction from bytes that look like one.
    let instruction_until = |end: u64| {
        let holder = tables.iter().find_map(|table| table.find(end.wrapping_sub(1)))?;
        let mut instructions = decoder_at(binary, holder.addresses.start)?.into_iter();
        instructions.find(|it| it.next_ip() >= end)
    };
    for (index, function) in functions.iter_mut().enumerate() {
        let is_jumped_to = |&entry: &u64| {
            let enters = |it: Instruction| {
                it.near_branch_target() == entry && !function.loops.contains_key(&it.ip())
            };
            short_jumps(binary, entry).any(|end| instruction_until(end).is_none_or(enters))
        };
        function.has_only_direct_calls =
            !found.others.contains(&index) && !function.entries.iter().any(is_jumped_to);
    }
    for (index, end) in found.calls {
        let is_call = |it: Instruction| it.mnemonic() == Mnemonic::Call && it.next_ip() == end;
        let sites = &mut functions[index].call_sites;
        if sites.len() < FunctionSites::MOST_CALL_SITES
            && instruction_until(end).is_some_and(is_call)
        {
            sites.insert(end);
        }
    }
}

/// Functions are known by their indices.
struct References {
    entries: HashMap<u64, usize>,
    span: RangeInclusive<u64>,
    /// Each direct call, with its return address.
    calls: Vec<(usize, u64)>,
    others: Vec<usize>,
}

impl References {
    /// `None` for a 32-bit file, whose code finds addresses relative to its GOT.
    fn scan(&mut self, binary: &Binary) -> Option<()> {
        let header = elf::FileHeader64::<LE>::parse(binary.bytes()).ok()?;
        let is_fixed = header.e_type(LE) == elf::ET_EXEC;
        let programs = header.program_headers(LE, binary.bytes()).ok()?;
        for segment in programs.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD) {
            let (start, bytes) = (segment.p_vaddr(LE), segment.data(LE, binary.bytes()).ok()?);
            // Vtables, the addends of relocations, and the values in `.dynsym`.
            let aligned = bytes.get((start.wrapping_neg() % 8) as usize..).unwrap_or_default();
            for &word in aligned.as_chunks().0 {
                self.others.extend(self.at(u64::from_le_bytes(word)));
            }
            if rprof_unwind::Image::code_around(binary, start).is_some() {
                self.scan_code(start, bytes, is_fixed);
            }
        }
        Some(())
    }

    fn scan_code(&mut self, start: u64, bytes: &[u8], is_fixed: bool) {
        for (offset, window) in bytes.windows(5).enumerate() {
            let operand = i32::from_le_bytes(*window.last_chunk().expect("it has five bytes"));
            let end = start.wrapping_add(offset as u64 + 5);
            match self.at(end.wrapping_add_signed(operand.into())) {
                Some(function) if window[0] == CALL => self.calls.push((function, end)),
                function => self.others.extend(function),
            }
            if is_fixed {
                self.others.extend(self.at(operand as u64));
            }
        }
    }

    fn at(&self, address: u64) -> Option<usize> {
        self.span.contains(&address).then(|| self.entries.get(&address).copied())?
    }
}

/// The end of whatever looks like a `jmp rel8` or `jcc rel8` to `target`.
fn short_jumps(binary: &Binary, target: u64) -> impl Iterator<Item = u64> {
    let starts = target.saturating_sub(SHORT_JUMP)..target.saturating_add(SHORT_JUMP);
    let jumps = starts.filter_map(|start| Some(decoder_at(binary, start)?.decode()));
    jumps
        .filter(move |it| it.len() == 2 && it.near_branch_target() == target)
        .map(|it| it.next_ip())
}
