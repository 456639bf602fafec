//! Turns run-time addresses into frames, and lists of them into one stack id.

use rprof_profile::{Frame, FrameId, FrameKind, LibraryId, Root, Stack, StackId, StackInterner};
use rustc_hash::{FxHashMap, FxHashSet};

use super::libraries::{Libraries, Slot};
use super::regions::Regions;

/// A frame before its library is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub value: u64,
    pub kind: FrameKind,
    pub in_kernel: bool,
}

impl Address {
    /// An address within the instruction that is running.
    pub fn inside(self) -> u64 {
        self.value.wrapping_sub(u64::from(self.kind == FrameKind::Return))
    }
}

/// A thread's previous stack. The next one mostly has the same outer frames, and only the rest
/// has to be looked up.
#[derive(Default)]
pub struct LatestStack {
    /// Its root, and the generation of the regions that its addresses refer to.
    base: Option<(Root, u64)>,
    /// Outermost first.
    path: Vec<(Address, StackId)>,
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
    address_spaces: FxHashSet<Vec<LibraryId>>,
    new_address_spaces: Vec<Vec<LibraryId>>,
}

impl Interner {
    /// `addresses` are innermost first.
    pub fn intern(
        &mut self,
        root: Root,
        addresses: &[Address],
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
        let pairs = latest.path.iter().zip(addresses.iter().rev());
        let shared = pairs.take_while(|((before, _), now)| before == *now).count();
        latest.path.truncate(shared);
        let mut stack = latest.path.last().map_or(root.stack(), |&(_, stack)| stack);
        for &address in addresses.iter().rev().skip(shared) {
            let frame = self.frame(address, regions, libraries);
            stack = self.stacks.intern(stack, frame);
            latest.path.push((address, stack));
        }
        stack
    }

    /// A library whose functions all end in tail calls has no frames, and still needs an id.
    fn note_address_space(&mut self, regions: &Regions, libraries: &mut Libraries) {
        let id = |slot| libraries.file_of(slot).is_some().then(|| libraries.id(slot));
        let mut ids: Vec<_> = regions.iter().map(|region| region.library).filter_map(id).collect();
        ids.sort_unstable();
        ids.dedup();
        if !self.address_spaces.contains(&ids) {
            self.new_address_spaces.push(ids.clone());
            self.address_spaces.insert(ids);
        }
    }

    fn frame(&mut self, address: Address, regions: &Regions, libraries: &mut Libraries) -> FrameId {
        let (slot, shift) = match regions.at(address.value) {
            _ if address.in_kernel => (Slot::KERNEL, 0),
            Some(region) => (region.library, region.shift),
            None => (Slot::UNMAPPED, 0),
        };
        let (library, kind) = (libraries.id(slot), address.kind);
        self.frame_id(Frame { library, address: address.value.wrapping_add(shift), kind })
    }

    /// The stack of a library that has one frame, and no callers.
    pub fn label(&mut self, library: LibraryId) -> StackId {
        let frame = self.frame_id(Frame { library, address: 0, kind: FrameKind::Interrupted });
        self.stacks.intern(Root::Unchecked.stack(), frame)
    }

    fn frame_id(&mut self, frame: Frame) -> FrameId {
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

    pub fn take_new(&mut self) -> (Vec<(FrameId, Frame)>, Vec<Stack>) {
        (std::mem::take(&mut self.new_frames), self.stacks.take_new())
    }
}
