//! Most stacks are only the callers of others. Samples refer to the rest, the leaves, by number,
//! which takes fewer bits than an id, and next to none for a new one.

use crate::bit_set::{BitSet, RankedSet};
use crate::{Frame, FrameId, FrameKind, IndexVec, Stack, StackId, Stacks};

/// The stacks that samples are likely to have, in order of id.
pub struct Leaves {
    ids: Vec<StackId>,
    /// The same, for the way from an id to its number.
    set: RankedSet,
    next_id: usize,
}

impl Default for Leaves {
    fn default() -> Self {
        let set = BitSet::of(Stacks::ROOTS, |_| true).into();
        Self { ids: (0..Stacks::ROOTS).map(StackId::new).collect(), set, next_id: Stacks::ROOTS }
    }
}

impl Leaves {
    /// Of one chunk's stacks, takes those that end in an interrupted instruction, and those that
    /// the next one does not continue.
    pub fn extend(&mut self, stacks: &[Stack], frames: &IndexVec<FrameId, Frame>) {
        for (index, stack) in stacks.iter().enumerate() {
            let id = StackId::new(self.next_id + index);
            if stacks.get(index + 1).is_none_or(|next| next.parent != id)
                || frames.get(stack.frame).is_some_and(|it| it.kind == FrameKind::Interrupted)
            {
                self.ids.push(id);
                self.set.push(id.index());
            }
        }
        self.next_id += stacks.len();
    }

    pub fn number_of(&self, stack: StackId) -> Option<u64> {
        self.set.position(stack.index()).map(|number| number as u64)
    }

    pub fn stack(&self, number: u64) -> Option<StackId> {
        self.ids.get(number as usize).copied()
    }
}
