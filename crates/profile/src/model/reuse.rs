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
