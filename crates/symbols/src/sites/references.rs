//! The ways in which a binary can reach a function or a return address.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use iced_x86::{Instruction, Mnemonic, OpKind};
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
    let entries = (functions.iter().enumerate())
        .flat_map(|(index, it)| it.entries.iter().map(move |&entry| (entry, index)));
    let Some(found) = References::find(binary, entries.collect()) else { return };
    let code = Code::new(binary);
    for (index, function) in functions.iter_mut().enumerate() {
        let is_jumped_to =
            |&entry: &u64| code.has_short_jump(entry, |from| !function.loops.contains_key(&from));
        function.has_only_direct_calls =
            !found.others.contains(&index) && !function.entries.iter().any(is_jumped_to);
    }
    for (index, end) in found.calls {
        let is_call = |it: Instruction| it.mnemonic() == Mnemonic::Call && it.next_ip() == end;
        let sites = &mut functions[index].call_sites;
        if sites.len() < FunctionSites::MOST_CALL_SITES
            && code.instruction_until(end).is_some_and(is_call)
        {
            sites.insert(end);
        }
    }
}

/// Of the return addresses of direct calls, those that no jump leads to.
pub fn find_sole_returns(binary: &Binary, call_sites: &[u64]) -> Vec<u64> {
    let Some(found) = References::find(binary, call_sites.iter().copied().zip(0..).collect())
    else {
        return Vec::new();
    };
    let code = Code::new(binary);
    let is_sole = |&(index, &site): &(usize, &u64)| {
        !found.others.contains(&index)
            && !code.has_short_jump(site, |_| true)
            && !code.may_be_case(site)
    };
    call_sites.iter().enumerate().filter(is_sole).map(|(_, &site)| site).collect()
}

/// Decoding from a function's start tells an instruction from bytes that look like one.
struct Code<'b> {
    binary: &'b Binary,
    tables: Vec<SymbolTable<'b>>,
}

impl<'b> Code<'b> {
    fn new(binary: &'b Binary) -> Self {
        Self { binary, tables: SymbolTable::all(binary, None, None) }
    }

    /// Those of the function that has the byte before `end`.
    fn instructions_around(&self, end: u64) -> Option<impl Iterator<Item = Instruction>> {
        let holder = self.tables.iter().find_map(|table| table.find(end.wrapping_sub(1)))?;
        let instructions = decoder_at(self.binary, holder.addresses.start)?.into_iter();
        Some(instructions.take_while(move |it| it.ip() < holder.addresses.end))
    }

    fn instruction_until(&self, end: u64) -> Option<Instruction> {
        self.instructions_around(end)?.find(|it| it.next_ip() >= end)
    }

    /// Whether a `jmp rel8` or `jcc rel8` may lead to `target`, from an address that `counts`.
    fn has_short_jump(&self, target: u64, counts: impl Fn(u64) -> bool) -> bool {
        let starts = target.saturating_sub(SHORT_JUMP)..target.saturating_add(SHORT_JUMP);
        let lookalikes = starts.filter_map(|start| Some(decoder_at(self.binary, start)?.decode()));
        let leads_there = |it: Instruction| it.near_branch_target() == target && counts(it.ip());
        lookalikes
            .filter(|it| it.len() == 2 && it.near_branch_target() == target)
            .any(|it| self.instruction_until(it.next_ip()).is_none_or(leads_there))
    }

    /// The table of a switch holds offsets, which look like no address. Its jump is in the same
    /// function or, for a part that was split off, in the one that this part jumps back to.
    fn may_be_case(&self, return_address: u64) -> bool {
        let is_indirect =
            |it: Instruction| it.mnemonic() == Mnemonic::Jmp && it.op0_kind() == OpKind::Register;
        let has_switch =
            |end| self.instructions_around(end).is_none_or(|mut it| it.any(is_indirect));
        let jumps = self.instructions_around(return_address).into_iter().flatten();
        let jumps =
            jumps.filter(|it| it.mnemonic() != Mnemonic::Call && it.near_branch_target() != 0);
        let holder = |address| self.tables.iter().find_map(|table| table.find(address));
        let mut reached = BTreeSet::from_iter(
            jumps.flat_map(|it| holder(it.near_branch_target())).map(|it| it.addresses.start + 1),
        );
        reached.insert(return_address);
        reached.into_iter().any(has_switch)
    }
}

/// Each address that is looked for has an index.
struct References {
    entries: HashMap<u64, usize>,
    span: RangeInclusive<u64>,
    /// Each direct call, with its return address.
    calls: Vec<(usize, u64)>,
    others: Vec<usize>,
}

impl References {
    fn find(binary: &Binary, entries: HashMap<u64, usize>) -> Option<References> {
        let span = *entries.keys().min()?..=*entries.keys().max()?;
        let mut found = References { entries, span, calls: Vec::new(), others: Vec::new() };
        found.scan(binary).map(|()| found)
    }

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
