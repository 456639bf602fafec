//! Stacks. New ones come in runs, each the parent of the next. A call site leads to few other
//! frames, so a frame is stored as its place among those that have followed its caller before.

use rustc_hash::FxHashMap;

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::{FrameId, Stack, StackId, Stacks};

/// The frame is the lowest that no stack has used yet.
const UNUSED_FRAME: u64 = 0;
/// The frame's id is in a column of its own.
const SPELLED_OUT: u64 = 1;
/// This and higher codes count through the frames that have followed the caller.
const FIRST_FOLLOWER: u64 = 2;

#[derive(Default)]
pub struct History {
    /// The frame of each stack so far.
    frames: Vec<FrameId>,
    unused_frame: u64,
    /// The writer's view of followers: their number by caller, and the place of each.
    follower_counts: FxHashMap<Option<FrameId>, u64>,
    follower_places: FxHashMap<(Option<FrameId>, FrameId), u64>,
    /// The reader's view.
    followers: FxHashMap<Option<FrameId>, Vec<FrameId>>,
}

impl History {
    pub fn encode(&mut self, stacks: &[Stack]) -> Vec<Column> {
        let [mut codes, mut parents, mut spelled] = <[Column; 3]>::default();
        for &Stack { parent, frame } in stacks {
            let caller = self.frame_of(parent);
            let code = match self.follower_places.get(&(caller, frame)) {
                Some(place) => FIRST_FOLLOWER + place,
                None => {
                    let count = self.follower_counts.entry(caller).or_default();
                    self.follower_places.insert((caller, frame), *count);
                    *count += 1;
                    if u64::from(frame.raw()) == self.unused_frame {
                        UNUSED_FRAME
                    } else {
                        spelled.push_index(frame.index());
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
        vec![codes, parents, spelled]
    }

    pub fn decode(&mut self, payload: &[u8], frame_count: usize) -> Result<Vec<Stack>, Malformed> {
        let [mut codes, mut parents, mut spelled] = Cursor::split(payload)?;
        let mut stacks = Vec::new();
        while codes.has_more() {
            let code = codes.number()?;
            let skipped = if code & 1 == 1 { parents.number()? } else { 0 };
            let parent = StackId::from_raw(narrow(self.latest().wrapping_sub(skipped))?);
            let followers = self.followers.entry(self.frame_of(parent)).or_default();
            let frame = match code >> 1 {
                UNUSED_FRAME => Some(FrameId::from_raw(narrow(self.unused_frame)?)),
                SPELLED_OUT => Some(FrameId::from_raw(narrow(spelled.number()?)?)),
                code => followers.get((code - FIRST_FOLLOWER) as usize).copied(),
            };
            let frame = frame.filter(|frame| frame.index() < frame_count);
            let frame = frame.ok_or(Malformed("a stack has an undefined frame"))?;
            if code >> 1 < FIRST_FOLLOWER {
                followers.push(frame);
            }
            self.note(frame);
            stacks.push(Stack { parent, frame });
        }
        Ok(stacks)
    }

    /// The id of the latest stack.
    fn latest(&self) -> u64 {
        (Stacks::ROOTS + self.frames.len() - 1) as u64
    }

    fn frame_of(&self, stack: StackId) -> Option<FrameId> {
        self.frames.get(stack.index().checked_sub(Stacks::ROOTS)?).copied()
    }

    fn note(&mut self, frame: FrameId) {
        self.frames.push(frame);
        self.unused_frame = self.unused_frame.max(u64::from(frame.raw()) + 1);
    }
}
