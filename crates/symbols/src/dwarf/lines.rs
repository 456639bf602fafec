//! The file and line of each address in a unit, from `.debug_line`.

use gimli::Range;

use super::intervals::Intervals;
use super::unit::Unit;

pub(super) struct LineTable {
    /// Without those that change only the column or the flags, which are most.
    rows: Vec<Row>,
    /// The start and end in `rows` of each sequence.
    sequences: Intervals<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    address: u64,
    /// An index into the unit's table of files.
    pub file: u32,
    pub line: u32,
}

impl LineTable {
    /// Sequences below `code_start` are of code that the linker discarded.
    pub fn read(unit: &Unit, code_start: u64) -> Self {
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        let mut program = unit.inner.line_program.clone().map(|program| program.rows());
        while let Some(program) = &mut program
            && let Some((_, row)) = unit.undamaged(program.next_row()).flatten()
        {
            let (address, file) = (row.address(), row.file_index() as u32);
            if row.end_sequence() {
                match rows.get(first).map(|row| Range { begin: row.address, end: address }) {
                    Some(range) if (code_start..range.end).contains(&range.begin) => {
                        sequences.push((range, (first, rows.len())));
                    }
                    _ => rows.truncate(first),
                }
                first = rows.len();
                continue;
            }
            let line = row.line().map_or(0, |line| line.get() as u32);
            match rows[first..].last_mut() {
                Some(last) if last.address == address => *last = Row { address, file, line },
                Some(last) if (last.file, last.line) == (file, line) => {}
                _ => rows.push(Row { address, file, line }),
            }
        }
        rows.shrink_to_fit();
        Self { rows, sequences: Intervals::new(sequences) }
    }

    pub fn at(&self, address: u64) -> Option<Row> {
        let (_, (start, end)) = self.sequences.at(address).next()?;
        let rows = &self.rows[start..end];
        rows[..rows.partition_point(|row| row.address <= address)].last().copied()
    }
}
