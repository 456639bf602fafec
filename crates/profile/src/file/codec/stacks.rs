//! Stacks. New ones come in runs, each the parent of the next. A call site leads to few other
//! frames, so a frame is stored as its place among those that have followed its caller before.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::frames::Neighbours;
use crate::batches::{BATCH, prefetch};
use crate::file::Malformed;
use crate::file::bit_packed::{BitPacked, BitPackedCursor};
use crate::file::columns::{Column, Cursor, narrow};
use crate::{FrameId, Stack, StackId, Stacks};

/// The frame is the lowest that no stack has used yet.
const UNUSED_FRAME: u64 = 0;
/// The frame's id is in columns of its own.
const SPELLED_OUT: u64 = 1;
/// This and higher codes count through the frames that have followed the caller.
const FIRST_FOLLOWER: u64 = 2;

const UNDEFINED_FRAME: Malformed = Malformed("a stack has an undefined frame");

/// A frame, or `None` for a root.
type Caller = Option<FrameId>;

#[derive(Default)]
pub struct History {
    /// The frame of each stack so far.
    frames: Vec<FrameId>,
    unused_frame: u64,
    /// The writer's view of followers: their number and the last by caller, and the place of each.
    last_followers: FxHashMap<Caller, (u64, Option<FrameId>)>,
    follower_places: FxHashMap<(Caller, FrameId), u64>,
    /// The reader's view: those of the roots, and then those of each frame.
    followers: Vec<SmallVec<[FrameId; 4]>>,
}

impl History {
    pub fn encode(&mut self, stacks: &[Stack]) -> ([Column; 5], Neighbours) {
        let (mut codes, mut neighbours) = (Column::default(), Neighbours::default());
        let [mut parents, mut spelled] = <[BitPacked; 2]>::default();
        for &Stack { parent, frame } in stacks {
            let caller = self.frame_of(parent);
            let code = match self.follower_places.get(&(caller, frame)) {
                Some(place) => FIRST_FOLLOWER + place,
                None => {
                    let (count, last) = self.last_followers.entry(caller).or_default();
                    self.follower_places.insert((caller, frame), *count);
                    *count += 1;
                    let near = last.replace(frame).or(caller);
                    if u64::from(frame.raw()) == self.unused_frame {
                        neighbours.extend(near.map(|near| (frame, near)));
                        UNUSED_FRAME
                    } else {
                        spelled.push(frame.raw().into());
                        SPELLED_OUT
                    }
                }
            };
            let skipped = self.latest().wrapping_sub(parent.raw().into());
            codes.push(code << 1 | u64::from(skipped != 0));
            if skipped != 0 {
                parents.push(skipped);
            }
            self.note(frame);
        }
        let ([a, b], [c, d]) = (parents.into_columns(), spelled.into_columns());
        ([codes, a, b, c, d], neighbours)
    }

    /// There are at most so many `frames`, with those of this chunk.
    pub fn decode(
        &mut self,
        [mut codes, a, b, c, d]: [Cursor; 5],
        frames: usize,
    ) -> Result<(Vec<Stack>, Neighbours), Malformed> {
        let (mut parents, mut spelled) = (BitPackedCursor::new(a, b), BitPackedCursor::new(c, d));
        self.followers.resize_with(self.followers.len().max(1), SmallVec::new);
        let mut rows = Vec::new();
        while codes.has_more() {
            let (code, latest) = (codes.number()?, self.latest() + rows.len() as u64);
            let skipped = if code & 1 == 1 { parents.number()? } else { 0 };
            rows.push((code, StackId::from_raw(narrow(latest.wrapping_sub(skipped))?)));
        }
        let (mut stacks, mut neighbours) = (Vec::with_capacity(rows.len()), Neighbours::default());
        for (index, &(code, parent)) in rows.iter().enumerate() {
            if index % BATCH == 0 {
                prefetch(
                    rows[index..].iter().take(BATCH).map(|&(_, parent)| self.frame_of(parent)),
                );
            }
            let caller = self.frame_of(parent);
            let list = caller.map_or(0, |frame| frame.index() + 1);
            let followers = &mut self.followers[list];
            let frame = match code >> 1 {
                UNUSED_FRAME => {
                    let frame = FrameId::from_raw(narrow(self.unused_frame)?);
                    neighbours.extend(followers.last().copied().or(caller).map(|it| (frame, it)));
                    frame
                }
                SPELLED_OUT => FrameId::from_raw(narrow(spelled.number()?)?),
                code => {
                    *(followers.get((code - FIRST_FOLLOWER) as usize)).ok_or(UNDEFINED_FRAME)?
                }
            };
            if code >> 1 < FIRST_FOLLOWER {
                followers.push(frame);
                if frame.index() >= frames {
                    return Err(UNDEFINED_FRAME);
                }
                self.followers
                    .resize_with(self.followers.len().max(frame.index() + 2), SmallVec::new);
            }
            self.note(frame);
            stacks.push(Stack { parent, frame });
        }
        Ok((stacks, neighbours))
    }

    /// For the writer: where `frame` is among those that have followed `caller`.
    pub fn follower_place(&self, caller: FrameId, frame: FrameId) -> Option<u64> {
        self.follower_places.get(&(Some(caller), frame)).copied()
    }

    /// For the reader: the frame at such a place.
    pub fn follower(&self, caller: FrameId, place: u64) -> Option<FrameId> {
        self.followers.get(caller.index() + 1)?.get(place as usize).copied()
    }

    /// The id of the latest stack.
    fn latest(&self) -> u64 {
        (Stacks::ROOTS + self.frames.len() - 1) as u64
    }

    fn frame_of(&self, stack: StackId) -> Caller {
        self.frames.get(stack.index().checked_sub(Stacks::ROOTS)?).copied()
    }

    fn note(&mut self, frame: FrameId) {
        self.frames.push(frame);
        self.unused_frame = self.unused_frame.max(u64::from(frame.raw()) + 1);
    }
}
