//! Frames. An address is stored as its distance from the one before it in the same library.

use rustc_hash::FxHashMap;

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::{Frame, FrameKind, LibraryId};

pub fn encode(frames: &[Frame]) -> Vec<Column> {
    let [mut places, mut addresses] = <[Column; 2]>::default();
    let mut previous: FxHashMap<LibraryId, u64> = FxHashMap::default();
    for frame in frames {
        places.push_index(frame.library.index() << 2 | frame.kind as usize);
        addresses.push_next(frame.address, previous.entry(frame.library).or_default());
    }
    vec![places, addresses]
}

pub fn decode(payload: &[u8]) -> Result<Vec<Frame>, Malformed> {
    let [mut places, mut addresses] = Cursor::split(payload)?;
    let mut previous: FxHashMap<LibraryId, u64> = FxHashMap::default();
    let mut frames = Vec::new();
    while places.has_more() {
        let place = places.number()?;
        let library = LibraryId::from_raw(narrow(place >> 2)?);
        let kind = match place & 3 {
            0 => FrameKind::Interrupted,
            1 => FrameKind::Return,
            _ => return Err(Malformed("a frame is of an unknown kind")),
        };
        let address = addresses.next(previous.entry(library).or_default())?;
        frames.push(Frame { library, address, kind });
    }
    Ok(frames)
}
