//! JIT compilers reuse addresses, and often say so long after the samples were written.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{FrameId, LocationId, Profile, Reuse, Sample, Stack, StackId, Stacks};

/// For each frame whose address was reused, the code that took it over, by time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Reuses(FxHashMap<FrameId, BTreeMap<u64, LocationId>>);

impl Reuses {
    pub fn add(&mut self, Reuse { frame, time, location }: Reuse) {
        self.0.entry(frame).or_default().insert(time, location);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// When the code that was at `frame` at `time` came there, unless it is the first.
    fn latest(&self, frame: FrameId, time: u64) -> Option<(u64, LocationId)> {
        self.0.get(&frame)?.range(..=time).next_back().map(|(&since, &location)| (since, location))
    }

    /// The last time before a sample that any code in its stack changed. Samples of one stack
    /// that agree in this are in the same functions.
    pub fn last_change(&self, sample: &Sample, stacks: &Stacks) -> Option<u64> {
        let frames = stacks.frames(sample.stack).take_while(|_| !self.is_empty());
        frames.filter_map(|frame| Some(self.latest(frame, sample.time)?.0)).max()
    }
}

impl Profile {
    /// Gives each piece of code that took over an address a frame of its own, and moves the
    /// samples of its time there.
    pub(super) fn split_by_time(&mut self, reuses: &Reuses) {
        if reuses.is_empty() {
            return;
        }
        let Profile { frames, frame_locations, stacks, samples, waits, .. } = self;
        let mut affected = vec![false; stacks.id_count()];
        for (id, stack) in stacks.iter() {
            affected[id.index()] =
                affected[stack.parent.index()] || reuses.0.contains_key(&stack.frame);
        }

        let mut successors: FxHashMap<(FrameId, LocationId), FrameId> = FxHashMap::default();
        let mut ids: FxHashMap<Stack, StackId> = (stacks.iter())
            .filter_map(|(id, stack)| affected[id.index()].then_some((stack, id)))
            .collect();
        let mut inner = Vec::new();
        let mut split = |time: u64, id: &mut StackId| {
            while affected[id.index()]
                && let Some(stack) = stacks.get(*id)
            {
                inner.push(stack.frame);
                *id = stack.parent;
            }
            while let Some(mut frame) = inner.pop() {
                if let Some((_, location)) = reuses.latest(frame, time) {
                    frame = *successors.entry((frame, location)).or_insert_with(|| {
                        frame_locations.push(Some(location));
                        frames.push(frames[frame])
                    });
                }
                let stack = Stack { parent: *id, frame };
                *id = *ids.entry(stack).or_insert_with(|| stacks.push(stack));
            }
        };
        samples.update(|sample| split(sample.time, &mut sample.stack));
        waits.iter_mut().flat_map(|it| &mut it.waker).for_each(|it| split(it.time, &mut it.stack));
    }
}
