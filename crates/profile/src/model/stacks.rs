//! Stacks as rows of (parent, frame), so that a sample's whole stack is one integer.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::{FrameId, StackId};

/// What lies beyond the outermost frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    /// Nothing: the walk reached the thread's first function.
    Whole,
    /// Callers were not asked for, or nothing tells whether all of them were found.
    Unchecked,
    /// More callers, which are unknown.
    Truncated(Truncation),
}

/// Why a stack was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Truncation {
    /// It is deeper than the kernel's copy (`PERF_SAMPLE_STACK_USER`).
    TooDeep,
    /// The copy stopped at a page of the stack that was not in memory.
    MissingPage,
    /// The outermost frame has no call frame information and no usable frame pointer.
    NoUnwindInfo,
    /// The outermost frame's call frame information led nowhere.
    BadUnwindInfo,
}

impl Root {
    /// In the order of their ids, which files depend on.
    const ALL: [Root; 6] = [
        Root::Whole,
        Root::Unchecked,
        Root::Truncated(Truncation::TooDeep),
        Root::Truncated(Truncation::MissingPage),
        Root::Truncated(Truncation::NoUnwindInfo),
        Root::Truncated(Truncation::BadUnwindInfo),
    ];

    /// The stack with this root and no frames.
    pub fn stack(self) -> StackId {
        let position = Self::ALL.iter().position(|&root| root == self);
        StackId::new(position.expect("every root is listed"))
    }
}

/// A stack: the one of its caller, and one more frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Always a lower id, so a pass in order of id meets callers first.
    pub parent: StackId,
    pub frame: FrameId,
}

/// Every stack of a profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    rows: Vec<Stack>,
    /// One for each row.
    roots: Vec<Root>,
}

impl Stacks {
    /// The ids below this are stacks without frames: one for each [`Root`], and some to spare.
    pub const ROOTS: usize = 16;

    /// One more than the highest id.
    pub fn id_count(&self) -> usize {
        Self::ROOTS + self.rows.len()
    }

    /// `None` for a stack without frames.
    #[inline]
    pub fn get(&self, id: StackId) -> Option<Stack> {
        Self::row(id).map(|row| self.rows[row])
    }

    #[inline]
    pub fn root(&self, id: StackId) -> Root {
        match Self::row(id) {
            Some(row) => self.roots[row],
            None => *Root::ALL.get(id.index()).unwrap_or(&Root::Unchecked),
        }
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, id: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(self.get(id), |stack| self.get(stack.parent)).map(|stack| stack.frame)
    }

    /// The stacks of a [batch](crate::batches), and their callers, are in the cache afterwards.
    pub fn prefetch(&self, batch: impl Iterator<Item = StackId>) {
        let mut level = Vec::from_iter(batch);
        while !level.is_empty() {
            level.retain_mut(|id| self.get(*id).map(|stack| *id = stack.parent).is_some());
        }
    }

    /// Every stack that has frames, callers first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, Stack)> {
        let rows = self.rows.iter().enumerate();
        rows.map(|(index, &stack)| (StackId::new(Self::ROOTS + index), stack))
    }

    pub(crate) fn into_rows(self) -> Vec<Stack> {
        self.rows
    }

    pub(crate) fn push(&mut self, stack: Stack) -> StackId {
        self.roots.push(self.root(stack.parent));
        self.rows.push(stack);
        StackId::new(self.id_count() - 1)
    }

    fn row(id: StackId) -> Option<usize> {
        id.index().checked_sub(Self::ROOTS)
    }
}

/// Gives each distinct stack an id, and keeps the new ones until they are taken.
#[derive(Debug, Default)]
pub struct StackInterner {
    /// By parent. Most have one child, which then costs no hashing and lies next to its parent.
    first_children: Vec<Option<(FrameId, NonZeroU32)>>,
    other_children: FxHashMap<Stack, NonZeroU32>,
    count: usize,
    new: Vec<Stack>,
}

impl StackInterner {
    pub fn intern(&mut self, parent: StackId, frame: FrameId) -> StackId {
        let stack = Stack { parent, frame };
        self.first_children.resize(Stacks::ROOTS + self.count, None);
        let mut add = || {
            let id = StackId::new(Stacks::ROOTS + self.count);
            self.count += 1;
            self.new.push(stack);
            NonZeroU32::new(id.raw()).expect("the roots come first")
        };
        let (first, id) =
            *self.first_children[parent.index()].get_or_insert_with(|| (frame, add()));
        let id =
            if first == frame { id } else { *self.other_children.entry(stack).or_insert_with(add) };
        StackId::from_raw(id.get())
    }

    pub(crate) fn first_child(&self, parent: StackId) -> Option<(FrameId, NonZeroU32)> {
        *self.first_children.get(parent.index())?
    }

    pub(crate) fn find(&self, parent: StackId, frame: FrameId) -> Option<StackId> {
        let (first, id) = self.first_child(parent)?;
        let id =
            if first == frame { id } else { *self.other_children.get(&Stack { parent, frame })? };
        Some(StackId::from_raw(id.get()))
    }

    /// Every stack that it has given an id.
    pub fn into_stacks(self) -> Stacks {
        let firsts = self.first_children.into_iter().enumerate().filter_map(|(parent, child)| {
            child.map(|(frame, id)| (Stack { parent: parent.into(), frame }, id))
        });
        let mut rows = vec![Stack { parent: StackId::new(0), frame: FrameId::new(0) }; self.count];
        for (stack, id) in firsts.chain(self.other_children) {
            rows[id.get() as usize - Stacks::ROOTS] = stack;
        }
        let mut stacks = Stacks::default();
        rows.into_iter().for_each(|stack| _ = stacks.push(stack));
        stacks
    }

    /// The stacks since the last call, for [`Record::Stacks`](super::Record::Stacks).
    pub fn take_new(&mut self) -> Vec<Stack> {
        std::mem::take(&mut self.new)
    }
}
