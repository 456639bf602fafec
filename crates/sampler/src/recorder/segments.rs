//! Has the recorder forget its frames, stacks, threads and libraries, so that their ids begin anew.
//! What is under way, such as a wait, gets ids in the new segment.

use std::mem::take;

use rprof_profile::{
    Frame, FrameId, IndexVec, LibraryId, Sample, StackId, Stacks, Thread, ThreadId, Waker,
};
use rustc_hash::FxHashSet;

use super::address_spaces::{AddressSpaces, LibraryIndex};
use super::branches::BranchInterner;
use super::interning::Interner;
use super::{Hooks, Recorder};

/// See [`Renumbering::carry_undescribed_code`]. A large JVM has a few tens of thousands.
const MOST_UNDESCRIBED: usize = 1 << 17;

/// Turns the ids of the segment that has ended into those of the next.
pub struct Renumbering<'r> {
    libraries: IndexVec<LibraryId, LibraryIndex>,
    threads: IndexVec<ThreadId, Thread>,
    frames: IndexVec<FrameId, Frame>,
    stacks: Stacks,
    interner: &'r mut Interner,
    spaces: &'r mut AddressSpaces,
}

impl<H: Hooks> Recorder<H> {
    /// To be called before the last flush of a segment.
    pub fn end_segment(&mut self) {
        self.waits.describe_unfinished();
    }

    /// To be called straight after that flush. `renumber` is for the caller's own ids. With
    /// `is_same_file`, the two segments will be read together. Returns the living processes.
    pub fn begin_segment(
        &mut self,
        is_same_file: bool,
        renumber: impl FnOnce(&mut Renumbering),
    ) -> Vec<u32> {
        let Recorder { interner, spaces, .. } = self;
        let (frames, stacks) = take(interner).into_tables();
        let (libraries, threads) =
            (spaces.libraries.begin_segment(), spaces.processes.begin_segment());
        let mut ids = Renumbering { libraries, threads, frames, stacks, interner, spaces };
        self.waits.renumber(&mut ids);
        self.timer.renumber(&mut ids);
        renumber(&mut ids);
        if is_same_file {
            ids.carry_undescribed_code();
        }
        self.branches = BranchInterner::default();
        self.lifetimes.begin_segment();

        self.forget_unused_libraries();
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        let inherited = FxHashSet::from_iter(processes.all().filter_map(|it| it.inherited));
        for index in processes.all().filter_map(|it| it.generated).chain(inherited.iter().copied())
        {
            libraries.runtime(index).inspect(|it| it.set_idle_children(inherited.contains(&index)));
        }
        processes.by_pid().map(|(pid, _)| pid).collect()
    }

    pub(super) fn forget_unused_libraries(&mut self) {
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        self.hooks.forgot(&libraries.forget_unused(&processes.libraries()));
    }
}

impl Renumbering<'_> {
    pub fn thread(&mut self, id: &mut ThreadId) {
        *id = self.spaces.processes.carry(&self.threads[*id]);
    }

    pub(super) fn stack_of(&mut self, thread: &mut ThreadId, stack: &mut StackId) {
        // Calls between libraries are followed within an address space.
        if let Some(process) = self.spaces.processes.get(self.threads[*thread].pid) {
            self.interner.note_address_space(&process.regions, &mut self.spaces.libraries);
        }
        self.thread(thread);
        let frames = Vec::from_iter(self.stacks.frames(*stack));
        *stack = self.stacks.root(*stack).stack();
        for frame in frames.into_iter().rev() {
            let frame = self.frame(self.frames[frame]);
            *stack = self.interner.stack_id(*stack, frame);
        }
    }

    pub(super) fn sample(&mut self, sample: &mut Sample) {
        self.stack_of(&mut sample.thread, &mut sample.stack);
    }

    pub(super) fn waker(&mut self, waker: &mut Waker) {
        self.stack_of(&mut waker.thread, &mut waker.stack);
    }

    fn frame(&mut self, frame: Frame) -> FrameId {
        let library = self.spaces.libraries.id(self.libraries[frame.library]);
        self.interner.frame_id(Frame { library, ..frame })
    }

    /// Java writes its perf map when it exits. The reader gives what the last segment then learns to
    /// the earlier ones.
    fn carry_undescribed_code(&mut self) {
        let runtime = |&index: &LibraryIndex| self.spaces.libraries.runtime(index);
        let is_undescribed = |index| runtime(index).is_some_and(|it| it.code_count() == 0);
        let is_undescribed: IndexVec<LibraryId, _> =
            self.libraries.iter().map(is_undescribed).collect();
        let frames = take(&mut self.frames).into_iter().filter(|it| is_undescribed[it.library]);
        frames.take(MOST_UNDESCRIBED).for_each(|frame| _ = self.frame(frame));
    }
}
