//! Names. Frames are listed in order of address, in which their functions and lines change least.

use super::{callees, stacks};
use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::{
    FileId, Frame, FrameId, Function, FunctionId, IndexVec, LibraryId, Location, LocationId,
    NameQuality, Names, Reuse,
};

type Frames = IndexVec<FrameId, Frame>;

const QUALITIES: [NameQuality; 4] =
    [NameQuality::Nothing, NameQuality::Exports, NameQuality::Symbols, NameQuality::DebugInfo];

#[derive(Default)]
pub struct History {
    /// For each function, the file (plus one, or 0) and line of its latest location.
    latest_lines: Vec<(u64, u64)>,
    location_count: u64,
    callees: callees::History,
}

impl History {
    pub fn encode(
        &mut self,
        names: &Names,
        frames: &Frames,
        stacks: &stacks::History,
    ) -> Vec<Column> {
        let [mut files, mut reuses, mut libraries] = <[Column; 3]>::default();
        names.files.iter().for_each(|path| files.push_text(path));
        for reuse in &names.reuses {
            reuses.push_index(reuse.frame.index());
            reuses.push(reuse.time);
            reuses.push_index(reuse.location.index());
        }
        for &(library, quality) in &names.libraries {
            libraries.push_index(library.index());
            libraries.push(quality as u64);
        }
        let mut columns = vec![files, reuses, libraries];
        columns.extend(encode_frames(&names.frames, frames));
        columns.extend(self.encode_functions(&names.functions));
        columns.extend(self.encode_locations(&names.locations));
        columns.extend(self.callees.encode(names, stacks));
        let mut first_lines = Column::default();
        names.functions.iter().for_each(|function| first_lines.push(function.line.into()));
        columns.push(first_lines);
        columns
    }

    pub fn decode(
        &mut self,
        payload: &[u8],
        frames: &Frames,
        stacks: &stacks::History,
    ) -> Result<Names, Malformed> {
        let [mut files, mut reuses, mut libraries, a, b, c, d, e, f, g, h, i, j] =
            Cursor::split(payload)?;
        let mut names = Names {
            frames: decode_frames([a, b], frames)?,
            functions: self.decode_functions([c, d, e, f])?,
            locations: self.decode_locations([g, h, i, j])?,
            ..Names::default()
        };
        // Format 1 ends here.
        if let Ok([.., a, b, c, d, e, f, g, h]) = Cursor::split::<21>(payload) {
            self.callees.decode([a, b, c, d, e, f, g, h], stacks, &mut names)?;
        }
        if let Ok([.., mut first_lines]) = Cursor::split::<22>(payload) {
            for function in &mut names.functions {
                function.line = narrow(first_lines.number()?)?;
            }
        }
        while files.has_more() {
            names.files.push(files.text()?);
        }
        while reuses.has_more() {
            names.reuses.push(Reuse {
                frame: FrameId::from_raw(narrow(reuses.number()?)?),
                time: reuses.number()?,
                location: LocationId::from_raw(narrow(reuses.number()?)?),
            });
        }
        while libraries.has_more() {
            let library = LibraryId::from_raw(narrow(libraries.number()?)?);
            let quality = QUALITIES.get(libraries.number()? as usize);
            names.libraries.push((library, quality.copied().unwrap_or_default()));
        }
        Ok(names)
    }

    fn encode_functions(&mut self, functions: &[Function]) -> [Column; 4] {
        let mut columns = <[Column; 4]>::default();
        let [shapes, symbols, files, addresses] = &mut columns;
        let (mut previous_file, mut previous_address) = (0, 0);
        for function in functions {
            let has_symbol = usize::from(function.symbol.is_some());
            let has_address = usize::from(function.address.is_some());
            shapes.push_index(function.library.index() << 2 | has_address << 1 | has_symbol);
            if let Some(symbol) = &function.symbol {
                symbols.push_text(symbol);
            }
            if let Some(address) = function.address {
                addresses.push_next(address, &mut previous_address);
            }
            files.push_next(file_code(function.file), &mut previous_file);
            self.latest_lines.push((previous_file, 0));
        }
        columns
    }

    fn decode_functions(&mut self, columns: [Cursor; 4]) -> Result<Vec<Function>, Malformed> {
        let [mut shapes, mut symbols, mut files, mut addresses] = columns;
        let (mut previous_file, mut previous_address) = (0, 0);
        let mut functions = Vec::new();
        while shapes.has_more() {
            let shape = shapes.number()?;
            let address = (shape & 2 != 0).then(|| addresses.next(&mut previous_address));
            functions.push(Function {
                library: LibraryId::from_raw(narrow(shape >> 2)?),
                symbol: (shape & 1 != 0).then(|| symbols.text()).transpose()?,
                address: address.transpose()?,
                file: file_of(files.next(&mut previous_file)?)?,
                line: 0,
            });
            self.latest_lines.push((previous_file, 0));
        }
        Ok(functions)
    }

    fn encode_locations(&mut self, locations: &[Location]) -> [Column; 4] {
        let mut columns = <[Column; 4]>::default();
        let [functions, files, lines, callers] = &mut columns;
        let mut previous_function = 0;
        for location in locations {
            functions.push_next(location.function.raw().into(), &mut previous_function);
            let (file, line) = &mut self.latest_lines[location.function.index()];
            files.push_next(file_code(location.file), file);
            lines.push_next(location.line.into(), line);
            let distance = |caller: LocationId| self.location_count - u64::from(caller.raw());
            callers.push(location.inlined_into.map_or(0, distance));
            self.location_count += 1;
        }
        columns
    }

    fn decode_locations(&mut self, columns: [Cursor; 4]) -> Result<Vec<Location>, Malformed> {
        let [mut functions, mut files, mut lines, mut callers] = columns;
        let mut previous_function = 0;
        let mut locations = Vec::new();
        while functions.has_more() {
            let function = FunctionId::from_raw(narrow(functions.next(&mut previous_function)?)?);
            let latest = self.latest_lines.get_mut(function.index());
            let (file, line) = latest.ok_or(Malformed("a location has an undefined function"))?;
            let inlined_into = match callers.number()? {
                0 => None,
                distance => Some(narrow(self.location_count.wrapping_sub(distance))?),
            };
            locations.push(Location {
                function,
                file: file_of(files.next(file)?)?,
                line: narrow(lines.next(line)?)?,
                inlined_into: inlined_into.map(LocationId::from_raw),
            });
            self.location_count += 1;
        }
        Ok(locations)
    }
}

/// The ids in their own order, where they are runs, and the locations in the order of addresses.
fn encode_frames(named: &[(FrameId, LocationId)], frames: &Frames) -> [Column; 2] {
    let [mut ids, mut locations] = <[Column; 2]>::default();
    let (mut previous_id, mut previous_location) = (0, 0);
    let mut named = named.to_vec();
    named.sort_unstable();
    named.iter().for_each(|(id, _)| ids.push_next(id.raw().into(), &mut previous_id));
    named.sort_unstable_by_key(|&(id, _)| (frames[id], id));
    named.iter().for_each(|(_, id)| locations.push_next(id.raw().into(), &mut previous_location));
    [ids, locations]
}

fn decode_frames(
    [mut ids, mut locations]: [Cursor; 2],
    frames: &Frames,
) -> Result<Vec<(FrameId, LocationId)>, Malformed> {
    let (mut previous_id, mut previous_location) = (0, 0);
    let mut order = Vec::new();
    while ids.has_more() {
        let id = FrameId::from_raw(narrow(ids.next(&mut previous_id)?)?);
        order.push((frames.get(id).ok_or(Malformed("a name has an undefined frame"))?, id));
    }
    order.sort_unstable();
    let mut location =
        || Ok(LocationId::from_raw(narrow(locations.next(&mut previous_location)?)?));
    order.into_iter().map(|(_, id)| Ok((id, location()?))).collect()
}

fn file_code(file: Option<FileId>) -> u64 {
    file.map_or(0, |file| u64::from(file.raw()) + 1)
}

fn file_of(code: u64) -> Result<Option<FileId>, Malformed> {
    code.checked_sub(1).map(|index| narrow(index).map(FileId::from_raw)).transpose()
}
