//! Frames. An address is stored as its distance from one that is likely to be close.

use rustc_hash::FxHashMap;

use crate::file::Malformed;
use crate::file::bit_packed::{BitPacked, BitPackedCursor};
use crate::file::columns::{Column, Cursor, narrow};
use crate::{Frame, FrameId, FrameKind, IndexVec, LibraryId};

/// For a frame, an earlier one that the stacks suggest to be in the same function or near it.
pub type Neighbours = FxHashMap<FrameId, FrameId>;

#[derive(Default)]
pub struct History {
    pub frames: IndexVec<FrameId, Frame>,
    /// Stands in for a neighbour in another library.
    latest: FxHashMap<LibraryId, u64>,
}

impl History {
    pub fn encode(&mut self, frames: &[Frame], neighbours: &Neighbours) -> [Column; 3] {
        let (mut places, mut addresses) = (Column::default(), BitPacked::default());
        for &frame in frames {
            let near = self.neighbour(neighbours).filter(|it| it.library == frame.library);
            let library = if near.is_some() { 0 } else { frame.library.index() + 1 };
            places.push_index(library << 2 | frame.kind as usize);
            addresses.push_near(frame.address, self.base(near, frame.library));
            self.note(frame);
        }
        let [widths, bits] = addresses.into_columns();
        [places, widths, bits]
    }

    pub fn decode(
        &mut self,
        [mut places, widths, bits]: [Cursor; 3],
        neighbours: &Neighbours,
    ) -> Result<Vec<Frame>, Malformed> {
        let mut addresses = BitPackedCursor::new(widths, bits);
        let known = self.frames.len();
        while places.has_more() {
            let place = places.number()?;
            let (near, library) = match (place >> 2).checked_sub(1) {
                Some(library) => (None, LibraryId::from_raw(narrow(library)?)),
                None => {
                    let near = self.neighbour(neighbours);
                    (near, near.ok_or(Malformed("a frame has no library"))?.library)
                }
            };
            let kind = kind_in(place);
            let address = addresses.near(self.base(near, library))?;
            self.note(Frame { library, address, kind });
        }
        Ok(self.frames.raw[known..].to_vec())
    }

    /// Of the next frame.
    fn neighbour(&self, neighbours: &Neighbours) -> Option<Frame> {
        self.frames.get(*neighbours.get(&self.frames.next_idx())?).copied()
    }

    fn base(&self, near: Option<Frame>, library: LibraryId) -> u64 {
        near.map(|near| near.address).or_else(|| self.latest.get(&library).copied()).unwrap_or(0)
    }

    fn note(&mut self, frame: Frame) {
        self.latest.insert(frame.library, frame.address);
        self.frames.push(frame);
    }
}

/// The kind of frame in the two lowest bits of a number.
pub fn kind_in(number: u64) -> FrameKind {
    use FrameKind::*;
    [Interrupted, Return, TailCall, UnplacedTailCall][number as usize & 3]
}
