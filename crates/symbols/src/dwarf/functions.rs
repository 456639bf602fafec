//! Which function, and which of the calls inlined into it, hold an address.

use gimli::{AttributeValue, Range, UnitOffset};

use super::Bytes;
use super::intervals::{Intervals, MAX_RANGES};
use super::unit::{DieCursor, Unit};

/// The functions of a unit that have code.
pub(super) struct Functions {
    ranges: Intervals<UnitOffset>,
    /// Whether those inside other functions are among them, such as gcc's lambdas.
    nested: bool,
}

impl Functions {
    pub fn outermost(unit: &Unit, code_start: u64) -> Self {
        Self::scan(unit, code_start, false)
    }

    fn scan(unit: &Unit, code_start: u64, nested: bool) -> Self {
        let mut ranges = Vec::new();
        // What comes before any damage is kept.
        let mut scan = || {
            let mut cursor = DieCursor::new(unit, None)?;
            while let Some(entry) = cursor.next().filter(|_| ranges.len() < MAX_RANGES) {
                let tag = entry.abbreviation.tag();
                if tag == gimli::DW_TAG_subprogram && entry.has_code() {
                    let function = if nested {
                        cursor.read(&entry)
                    } else {
                        cursor.read_and_skip_subtree(&entry)
                    };
                    unit.undamaged(function?.each_range(unit.as_ref(), code_start, |it| {
                        ranges.push((it, entry.offset))
                    }));
                } else if nested || tag == gimli::DW_TAG_namespace {
                    cursor.skip(&entry)?;
                } else {
                    cursor.skip_subtree(&entry)?;
                }
            }
            Some(())
        };
        scan();
        Self { ranges: Intervals::new(ranges), nested }
    }

    /// The entry of the function at `address`, and where that part of it starts.
    pub fn find(
        &mut self,
        unit: &Unit,
        code_start: u64,
        address: u64,
    ) -> Option<(u64, UnitOffset)> {
        if !self.nested && self.ranges.at(address).next().is_none() {
            *self = Self::scan(unit, code_start, true);
        }
        self.ranges.at(address).next().map(|(range, offset)| (range.begin, offset))
    }
}

/// The calls that were inlined into a function.
#[derive(Default)]
pub(super) struct Inlines<'a> {
    pub calls: Vec<Call<'a>>,
    /// Indices of `calls`, for each depth of inlining.
    levels: Vec<Intervals<usize>>,
}

pub(super) struct Call<'a> {
    pub callee: Option<AttributeValue<Bytes<'a>>>,
    pub file: Option<u64>,
    pub line: u32,
    /// The index of the call that this one is inside.
    parent: Option<usize>,
}

impl<'a> Inlines<'a> {
    pub fn read(unit: &Unit<'a>, function: UnitOffset, code_start: u64) -> Self {
        let mut calls = Vec::new();
        let mut levels: Vec<Vec<(Range, usize)>> = Vec::new();
        let mut scan = || {
            let mut cursor = DieCursor::new(unit, Some(function))?;
            // The depth and index of each call around the current entry.
            let mut around: Vec<(isize, usize)> = Vec::new();
            let (mut nested_function, mut gathered) = (None, 0);
            while let Some(entry) = cursor.next().filter(|_| gathered < MAX_RANGES) {
                nested_function = nested_function.filter(|&depth| entry.depth > depth);
                match entry.abbreviation.tag() {
                    _ if nested_function.is_some() => cursor.skip_subtree(&entry)?,
                    gimli::DW_TAG_subprogram if entry.depth > 0 => {
                        nested_function = Some(entry.depth);
                        cursor.skip_subtree(&entry)?;
                    }
                    gimli::DW_TAG_inlined_subroutine => {
                        let call = cursor.read(&entry)?;
                        around.truncate(around.partition_point(|&(depth, _)| depth < entry.depth));
                        if levels.len() == around.len() {
                            levels.push(Vec::new());
                        }
                        let (level, index) = (&mut levels[around.len()], calls.len());
                        unit.undamaged(call.each_range(unit.as_ref(), code_start, |range| {
                            level.push((range, index));
                            gathered += 1;
                        }));
                        let parent = around.last().map(|&(_, parent)| parent);
                        let (file, line) = (call.call_file, call.call_line);
                        calls.push(Call { callee: call.origin, file, line, parent });
                        around.push((entry.depth, index));
                        continue;
                    }
                    _ => cursor.skip(&entry)?,
                }
                around.truncate(around.partition_point(|&(depth, _)| depth < entry.depth));
            }
            Some(())
        };
        scan();
        Self { calls, levels: levels.into_iter().map(Intervals::new).collect() }
    }

    /// The calls around `address`, outermost first, each with where that part of it starts.
    pub fn at(&self, address: u64) -> impl Iterator<Item = (u64, usize)> {
        self.levels.iter().scan(None, move |parent, level| {
            let (range, index) =
                level.at(address).find(|&(_, it)| self.calls[it].parent == *parent)?;
            *parent = Some(index);
            Some((range.begin, index))
        })
    }
}
