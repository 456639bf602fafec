//! The table in which Go's runtime finds the name and frame size of each function. It stays in a
//! stripped binary. The layout is that of `pcHeader` and `_func` in Go's `runtime`, since 1.18.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::rule::Rule;
use crate::{Image, WordSize};

/// The magic number of Go 1.18 or 1.20, two bytes of padding, and the sizes of the shortest
/// instruction and of a pointer.
fn is_header(bytes: &[u8]) -> bool {
    matches!(bytes, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8, ..])
}

/// Words of `pcHeader`.
const NFUNC: usize = 1;
const TEXT_START: usize = 3;
const FUNCNAME_OFFSET: usize = 4;
const PCTAB_OFFSET: usize = 7;
const PCLN_OFFSET: usize = 8;

/// Words of `moduledata`, which begins with the addresses of `pcHeader` and of the names.
const MODULE_TEXT: usize = 22;

/// 32-bit fields of `_func`.
const NAME_OFF: usize = 1;
const PCSP: usize = 4;

/// Where the table is.
pub(crate) struct Pclntab {
    section: &'static str,
    offset: usize,
    /// What the addresses of functions count from.
    text: u64,
}

pub(crate) struct GoFunction<'a> {
    pub addresses: Range<u64>,
    table: &'a [u8],
    fields: &'a [u8],
}

impl Pclntab {
    pub fn find(image: &dyn Image) -> Option<Pclntab> {
        image.named_section(".go.buildinfo").filter(|_| image.word_size() == WordSize::Bits64)?;
        // A C linker merges the table of a position-independent binary with other data.
        [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"].into_iter().find_map(|section| {
            let data = image.named_section(section)?;
            let offset = 8 * data.bytes.chunks(8).position(is_header)?;
            let table = &data.bytes[offset..];
            let text = match word(table, TEXT_START)? {
                0 => text_of_module(image, data.address.wrapping_add(offset as u64), table)?,
                text => text,
            };
            Some(Pclntab { section, offset, text })
        })
    }

    pub fn function_at<'a>(&self, image: &'a dyn Image, address: u64) -> Option<GoFunction<'a>> {
        let table = image.named_section(self.section)?.bytes.get(self.offset..)?;
        let functions = part(table, PCLN_OFFSET)?;
        // The start of each function and the offset of its `_func`, and then the end of the last.
        let rows = functions.as_chunks::<8>().0.get(..=word(table, NFUNC)? as usize)?;
        let start = |row: &[u8; 8]| self.text.wrapping_add(u64::from_le_bytes(*row) & 0xffff_ffff);
        let after = rows.partition_point(|row| start(row) <= address);
        let (row, next) = (&rows[after.checked_sub(1)?], rows.get(after)?);
        let fields = functions.get(field(row, 1)?..)?;
        // C functions that Go's linker has laid out have no frame sizes.
        (field(fields, PCSP)? != 0).then(|| GoFunction {
            addresses: start(row)..start(next),
            table,
            fields,
        })
    }
}

/// Since Go 1.26 the header leaves the start of the text to `moduledata`.
fn text_of_module(image: &dyn Image, header: u64, table: &[u8]) -> Option<u64> {
    let begins = [header, header.wrapping_add(word(table, FUNCNAME_OFFSET)?)].map(u64::to_le_bytes);
    [".go.module", ".noptrdata"].into_iter().find_map(|section| {
        let bytes = image.named_section(section)?.bytes;
        let module = bytes.as_chunks().0.windows(2).position(|words| words == begins)?;
        word(bytes, module + MODULE_TEXT)
    })
}

impl<'a> GoFunction<'a> {
    pub fn name(&self) -> Option<&'a [u8]> {
        let names = part(self.table, FUNCNAME_OFFSET)?.get(field(self.fields, NAME_OFF)?..)?;
        names.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())
    }

    /// Reads the `pcsp` table: pairs of a zigzag change in the frame's size, which counts from -1,
    /// and of how many bytes of code have that size.
    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let pairs = part(self.table, PCTAB_OFFSET)?.get(field(self.fields, PCSP)?..)?;
        let mut pairs = EndianSlice::new(pairs, LittleEndian);
        let (mut size, mut end) = (-1_i32, self.addresses.start);
        while end <= address {
            let change = pairs.read_uleb128_u32().ok().filter(|&change| change != 0)?;
            size = size.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            end = end.checked_add(pairs.read_uleb128().ok()?)?;
        }
        Some(Rule::Go { frame_size: size.checked_add(8)? })
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

fn field(bytes: &[u8], index: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.as_chunks().0.get(index)?) as usize)
}

/// The part of the table whose offset is in the header's word `index`.
fn part(table: &[u8], index: usize) -> Option<&[u8]> {
    table.get(word(table, index)? as usize..)
}
