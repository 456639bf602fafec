//! JIT compilers reuse addresses, and often say so long after the samples were written.

use rustc_hash::FxHashMap;

use super::{FrameId, Profile, Stack, StackId};

impl Profile {
    /// Gives each piece of code that took over an address a frame of its own, and moves the
    /// samples of its time there. Call it after the last record: it adds frames and stacks.
    pub fn split_reused_frames(&mut self) {
        if self.reuses.is_empty() {
            return;
        }
        let mut successors: FxHashMap<FrameId, Vec<(u64, FrameId)>> = FxHashMap::default();
        self.reuses.sort_unstable();
        for reuse in std::mem::take(&mut self.reuses) {
            let successor = self.frames.push(self.frames[reuse.frame]);
            self.frame_locations.push(Some(reuse.location));
            successors.entry(reuse.frame).or_default().push((reuse.time, successor));
        }
        let frame_at = |frame: FrameId, time: u64| {
            let later = successors.get(&frame).map_or(&[][..], Vec::as_slice);
            let begun = &later[..later.partition_point(|&(since, _)| since <= time)];
            begun.last().map_or(frame, |&(_, successor)| successor)
        };

        let mut affected = vec![false; self.stacks.id_count()];
        for (id, stack) in self.stacks.iter() {
            affected[id.index()] =
                affected[stack.parent.index()] || successors.contains_key(&stack.frame);
        }

        let mut ids: FxHashMap<Stack, StackId> =
            self.stacks.iter().map(|(id, stack)| (stack, id)).collect();
        let mut inner = Vec::new();
        for sample in &mut self.samples {
            while affected[sample.stack.index()]
                && let Some(stack) = self.stacks.get(sample.stack)
            {
                inner.push(frame_at(stack.frame, sample.time));
                sample.stack = stack.parent;
            }
            while let Some(frame) = inner.pop() {
                let stack = Stack { parent: sample.stack, frame };
                sample.stack = *ids.entry(stack).or_insert_with(|| self.stacks.push(stack));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn samples_after_a_reuse_get_the_new_name() {
        let mut profile = Profile::default();
        let [old, new, leaf] = [0, 1, 2].map(LocationId::new);
        let mut stack = Root::Whole.stack();
        for location in [old, leaf] {
            let frame = Frame { library: LibraryId::new(0), address: 0, kind: FrameKind::Return };
            profile.frame_locations.push(Some(location));
            stack = profile.stacks.push(Stack { parent: stack, frame: profile.frames.push(frame) });
        }
        let (thread, event) = (ThreadId::new(0), EventId::new(0));
        let sample = |time| Sample { time, weight: 1, count: 1, stack, thread, event };
        profile.samples = vec![sample(1), sample(2), sample(3)];
        profile.reuses.push(Reuse { frame: FrameId::new(0), time: 2, location: new });

        profile.split_reused_frames();

        let names = |sample: &Sample| -> Vec<_> {
            profile.stacks.frames(sample.stack).filter_map(|f| profile.frame_locations[f]).collect()
        };
        let stacks: Vec<_> = profile.samples.iter().map(names).collect();
        assert_eq!(stacks, [[leaf, old], [leaf, new], [leaf, new]]);
    }
}
