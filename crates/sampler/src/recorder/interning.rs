//! Turns run-time addresses into frames, and lists of them into one stack id.

use rprof_address::LoadBias;
use rprof_profile::{
    Frame, FrameId, FrameKind, IndexVec, LibraryId, Root, Stack, StackId, StackInterner, Stacks,
    Unsampled,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_spaces::{Libraries, LibraryIndex, Regions};
use super::stack::RawFrame;

/// A thread's previous stack. The next one mostly has the same outer frames, and only the rest
/// has to be looked up.
#[derive(Default)]
pub struct LatestStack {
    /// Its root, and the generation of the regions that its addresses refer to.
    base: Option<(Root, u64)>,
    /// Outermost first.
    path: Vec<(RawFrame, StackId)>,
}

impl LatestStack {
    pub fn stack(&self) -> Option<StackId> {
        self.path.last().map(|&(_, stack)| stack)
    }

    pub fn forget(&mut self) {
        self.base = None;
    }
}

#[derive(Default)]
pub struct Interner {
    frames: FxHashMap<Frame, FrameId>,
    new_frames: Vec<(FrameId, Frame)>,
    stacks: StackInterner,
    /// By [`Unsampled`], once it has been used.
    unsampled: [Option<StackId>; 3],
    address_spaces: FxHashSet<Vec<LibraryId>>,
    new_address_spaces: Vec<Vec<LibraryId>>,
}

impl Interner {
    /// `frames` are innermost first.
    pub fn intern(
        &mut self,
        root: Root,
        frames: &[RawFrame],
        latest: &mut LatestStack,
        regions: &Regions,
        libraries: &mut Libraries,
    ) -> StackId {
        let base = Some((root, regions.generation));
        let before = std::mem::replace(&mut latest.base, base);
        if before != base {
            latest.path.clear();
        }
        if before.is_none_or(|(_, generation)| generation != regions.generation) {
            self.note_address_space(regions, libraries);
        }
        let pairs = latest.path.iter().zip(frames.iter().rev());
        let shared = pairs.take_while(|((before, _), now)| before == *now).count();
        latest.path.truncate(shared);
        let mut stack = latest.path.last().map_or(root.stack(), |&(_, stack)| stack);
        for &raw in frames.iter().rev().skip(shared) {
            let frame = self.frame(raw, regions, libraries);
            stack = self.stacks.intern(stack, frame);
            latest.path.push((raw, stack));
        }
        stack
    }

    /// A library whose functions all end in tail calls has no frames, and still needs an id.
    pub fn note_address_space(&mut self, regions: &Regions, libraries: &mut Libraries) {
        let id = |index| libraries.file_of(index).is_some().then(|| libraries.id(index));
        let mut indices = Vec::from_iter(regions.iter().map(|region| region.library));
        indices.dedup();
        let mut ids = Vec::from_iter(indices.into_iter().filter_map(id));
        ids.sort_unstable();
        ids.dedup();
        if !self.address_spaces.contains(&ids) {
            self.new_address_spaces.push(ids.clone());
            self.address_spaces.insert(ids);
        }
    }

    pub fn frame(
        &mut self,
        raw: RawFrame,
        regions: &Regions,
        libraries: &mut Libraries,
    ) -> FrameId {
        let (index, bias) = match regions.at(raw.address) {
            _ if raw.in_kernel => (LibraryIndex::KERNEL, LoadBias::NONE),
            Some(region) => (region.library, region.bias),
            None => (LibraryIndex::UNMAPPED, LoadBias::NONE),
        };
        let (library, kind) = (libraries.id(index), raw.kind);
        self.frame_id(Frame { library, address: bias.link(raw.address).0, kind })
    }

    /// The stack for cost without a sample. Its one frame is in a library that is named for `cause`.
    pub fn unsampled(&mut self, cause: Unsampled, libraries: &mut Libraries) -> StackId {
        self.unsampled[cause as usize].unwrap_or_else(|| {
            let index = LibraryIndex::unsampled(cause);
            let (library, kind) = (libraries.id(index), FrameKind::Interrupted);
            let frame = self.frame_id(Frame { library, address: 0, kind });
            *self.unsampled[cause as usize]
                .insert(self.stacks.intern(Root::Unchecked.stack(), frame))
        })
    }

    pub fn stack_id(&mut self, parent: StackId, frame: FrameId) -> StackId {
        self.stacks.intern(parent, frame)
    }

    pub fn frame_id(&mut self, frame: Frame) -> FrameId {
        let next = FrameId::new(self.frames.len());
        *self.frames.entry(frame).or_insert_with(|| {
            self.new_frames.push((next, frame));
            next
        })
    }

    /// The new lists of libraries that a process had mapped together.
    pub fn take_address_spaces(&mut self) -> Vec<Vec<LibraryId>> {
        std::mem::take(&mut self.new_address_spaces)
    }

    /// What its ids stand for.
    pub fn into_tables(self) -> (IndexVec<FrameId, Frame>, Stacks) {
        let mut frames = Vec::from_iter(self.frames);
        frames.sort_unstable_by_key(|&(_, id)| id);
        (frames.into_iter().map(|(frame, _)| frame).collect(), self.stacks.into_stacks())
    }

    pub fn take_new(&mut self) -> (Vec<(FrameId, Frame)>, Vec<Stack>) {
        (std::mem::take(&mut self.new_frames), self.stacks.take_new())
    }
}
