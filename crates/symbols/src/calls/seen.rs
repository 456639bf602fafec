//! The frames and stacks so far, from which each pair of caller and callee is picked once.

use rprof_profile::{
    Frame, FrameId, FunctionId, IndexVec, LibraryId, Root, Stack, Stacks, TailCalls,
};
use rustc_hash::FxHashSet;

use super::route::RouterCache;
use crate::tables::Tables;

/// A frame, and one that follows it in some stack.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Call {
    pub caller: FrameId,
    pub callee: FrameId,
    /// The stack is from the kernel's walk of frame pointers, which can skip frames.
    pub is_unchecked: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    pub(super) frames: IndexVec<FrameId, KnownFrame>,
    /// The innermost frame of each stack that has any, and whether its root is [`Root::Unchecked`].
    stacks: Vec<(FrameId, bool)>,
    /// Each caller with the functions that it was followed to.
    followed: FxHashSet<(FrameId, FunctionId)>,
    /// The same for shared code, where each frame gets a name of its own.
    followed_to_folded: FxHashSet<(FrameId, FrameId)>,
    /// Kept to be named again, since their frames have no ids.
    pub(super) tail_calls: Vec<TailCalls>,
    pub(super) known: RouterCache,
}

pub(super) struct KnownFrame {
    pub frame: Frame,
    pub function: Option<FunctionId>,
    /// False once it is known not to follow a call with a fixed target.
    pub may_have_target: bool,
}

impl Calls {
    pub fn forget_code(&mut self, library: LibraryId) {
        self.known.code.remove(&library);
    }

    pub(super) fn note_names(&mut self, tables: &Tables) {
        for &(id, location) in &tables.new.frames {
            self.frames[id].function = Some(tables.outer_function(location));
        }
    }

    /// Those that are new in `stacks`, by the address of their callers.
    pub(super) fn find_new(&mut self, stacks: &[Stack], tables: &Tables) -> Vec<Call> {
        let mut calls = Vec::new();
        for &Stack { parent, frame: callee } in stacks {
            let outer = parent.index().checked_sub(Stacks::ROOTS).map(|index| self.stacks[index]);
            let is_unchecked = outer.map_or(parent == Root::Unchecked.stack(), |outer| outer.1);
            self.stacks.push((callee, is_unchecked));
            if let Some((caller, _)) = outer
                && self.frames[caller].may_have_target
                && let Some(function) = self.frames[callee].function
                && match tables.is_shared(function) {
                    true => self.followed_to_folded.insert((caller, callee)),
                    false => self.followed.insert((caller, function)),
                }
            {
                calls.push(Call { caller, callee, is_unchecked });
            }
        }
        calls.sort_unstable_by_key(|&call| (self.frames[call.caller].frame, call));
        calls
    }
}
