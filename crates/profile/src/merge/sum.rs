//! A profile that takes in the rows of others, and gives what they have in common one id.

use std::hash::Hash;

use index_vec::Idx;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::batches::{batches, prefetch};
use crate::{
    Activity, BranchId, BranchStack, BuildId, CallCount, EventId, FileId, Frame, FrameId, Function,
    FunctionId, IndexVec, Library, LibraryId, LibraryKind, Location, LocationId, NameQuality,
    Profile, Sample, Stack, StackId, StackInterner, Stacks, TakenBranch, Thread, ThreadId,
    TimedCall, Wait, Waker,
};

/// What makes two libraries one.
#[derive(PartialEq, Eq, Hash)]
enum LibraryKey {
    /// Within one run.
    Exact(LibraryKind, String, Option<BuildId>, Option<u64>),
    BuildId(LibraryKind, BuildId),
    Path(LibraryKind, String),
}

/// Only this many stacks are found again. Those that repeat are among the first, and an index of all
/// would take more memory than they do.
const MOST_INDEXED: usize = 1 << 21;

#[derive(Default)]
pub(super) struct Sum {
    pub profile: Profile,
    /// Whether the profiles are segments of one run, and so agree on [`Library::serial`].
    is_one_run: bool,
    stacks: StackInterner,
    branches: FxHashMap<TakenBranch, BranchId>,
    libraries: FxHashMap<LibraryKey, LibraryId>,
    threads: FxHashMap<Thread, ThreadId>,
    files: FxHashMap<String, FileId>,
    functions: FxHashMap<(LibraryId, Option<String>, Option<u64>), Vec<FunctionId>>,
    locations: FxHashMap<Location, LocationId>,
    /// Without a build id an address can mean different code, so its name is part of the key.
    frames: FxHashMap<(Frame, Option<LocationId>), FrameId>,
    name_qualities: IndexVec<FrameId, NameQuality>,
}

impl Sum {
    pub fn of_one_run() -> Self {
        Self { is_one_run: true, ..Self::default() }
    }

    /// Appends all that has a time, `offset` later. `events` are the sum's ids for those of `profile`.
    pub fn add(&mut self, profile: &Profile, events: &IndexVec<EventId, EventId>, offset: u64) {
        let threads = renumber(&profile.threads, |_, thread| {
            intern(&mut self.threads, &mut self.profile.threads, thread.clone())
        });
        let frames = self.frames(profile);
        let stacks = self.stacks(&profile.stacks, &frames);
        let branches = renumber(&profile.branches, |_, branch| {
            let block_start = branch.block_start.map(|start| frames[start]);
            let (from, to) = (frames[branch.from], frames[branch.to]);
            let branch = TakenBranch { block_start, from, to, ..*branch };
            intern(&mut self.branches, &mut self.profile.branches, branch)
        });

        let (sum, moved) = (&mut self.profile, |time: u64| offset.saturating_add(time));
        for mut batch in batches(profile.samples.iter()) {
            for Sample { time, stack, thread, event, .. } in &mut batch {
                (*time, *stack) = (moved(*time), stacks[*stack]);
                (*thread, *event) = (threads[*thread], events[*event]);
            }
            sum.samples.extend(batch);
        }
        sum.calls.extend(profile.calls.iter().map(|call| CallCount {
            time: moved(call.time),
            stack: stacks[call.stack],
            thread: threads[call.thread],
            ..*call
        }));
        sum.timed_calls.extend(profile.timed_calls.iter().map(|call| TimedCall {
            start: moved(call.start),
            stack: stacks[call.stack],
            thread: threads[call.thread],
            ..*call
        }));
        sum.activity
            .extend(profile.activity.iter().map(|it| Activity { start: moved(it.start), ..*it }));
        let waker = |Waker { time, thread, stack }| Waker {
            time: moved(time),
            thread: threads[thread],
            stack: stacks[stack],
        };
        sum.waits.extend(profile.waits.iter().map(|wait| Wait {
            start: moved(wait.start),
            end: moved(wait.end),
            thread: threads[wait.thread],
            waker: wait.waker.map(waker),
            ..*wait
        }));
        sum.branch_stacks.extend(profile.branch_stacks.iter().map(|stack| BranchStack {
            time: moved(stack.time),
            thread: threads[stack.thread],
            event: events[stack.event],
            branches: stack.branches.iter().map(|&id| branches[id]).collect(),
            ..*stack
        }));
    }

    fn stacks(
        &mut self,
        stacks: &Stacks,
        frames: &IndexVec<FrameId, FrameId>,
    ) -> IndexVec<StackId, StackId> {
        let sum = &mut self.profile.stacks;
        let mut ids: IndexVec<StackId, StackId> = (0..Stacks::ROOTS).map(StackId::new).collect();
        for batch in batches(stacks.iter().map(|(_, stack)| stack)) {
            let parents = Vec::from_iter(batch.iter().flat_map(|it| ids.get(it.parent).copied()));
            prefetch(parents.iter().map(|&it| (self.stacks.first_child(it), sum.root(it))));
            for Stack { parent, frame } in batch {
                let (parent, frame) = (ids[parent], frames[frame]);
                let known = match self.is_one_run && sum.id_count() >= MOST_INDEXED {
                    true => self.stacks.find(parent, frame),
                    false => Some(self.stacks.intern(parent, frame)),
                };
                let known = known.filter(|id| id.index() < sum.id_count());
                ids.push(known.unwrap_or_else(|| sum.push(Stack { parent, frame })));
            }
        }
        self.stacks.take_new();
        ids
    }

    fn library(&mut self, library: &Library) -> LibraryId {
        let Library { kind, path, build_id, serial, .. } = library.clone();
        let key = match build_id {
            _ if self.is_one_run => LibraryKey::Exact(kind, path, build_id, serial),
            Some(id) => LibraryKey::BuildId(kind, id),
            None => LibraryKey::Path(kind, path),
        };
        let libraries = &mut self.profile.libraries;
        let id = *self.libraries.entry(key).or_insert_with(|| libraries.push(library.clone()));
        libraries[id].names = libraries[id].names.max(library.names);
        id
    }

    /// The functions from `first_new` on are of the same profile, which has told them apart.
    fn function(&mut self, function: Function, first_new: FunctionId) -> FunctionId {
        let Profile { functions, libraries, .. } = &mut self.profile;
        let Function { library, ref symbol, file, address, .. } = function;
        let key = (library, symbol.clone(), address.filter(|_| symbol.is_none()));
        let same_name = self.functions.entry(key).or_default();
        let may_be_same = |other: &Function| match (other.file, file) {
            // A machine without debug information knows the same function, but not its file.
            (None, Some(_)) | (Some(_), None) => true,
            _ if other.file != file || self.is_one_run => false,
            // Another build numbers namesakes anew, and format 1 did not number the first.
            _ => !is_fixed(&libraries[library]) || other.address.zip(address).is_none(),
        };
        let is_same =
            |&id: &FunctionId| (functions[id].file, functions[id].address) == (file, address);
        let known = same_name.iter().copied().find(is_same).or(match same_name[..] {
            [only] if only < first_new && may_be_same(&functions[only]) => Some(only),
            _ => None,
        });
        let Some(id) = known else {
            same_name.push(functions.next_idx());
            return functions.push(function);
        };
        if functions[id].file.is_none() && file.is_some() {
            functions[id] = function;
        }
        id
    }

    fn frames(&mut self, profile: &Profile) -> IndexVec<FrameId, FrameId> {
        let libraries = renumber(&profile.libraries, |_, library| self.library(library));
        let locations = self.locations(profile, &libraries);
        let mut seen = FxHashSet::default();
        renumber(&profile.frames, |id, frame| {
            let library = &profile.libraries[frame.library];
            let location = profile.frame_locations[id].map(|location| locations[location]);
            // A second frame at an address is one of the functions that were folded there.
            let is_fixed = is_fixed(library) && seen.insert(*frame);
            let frame = Frame { library: libraries[frame.library], ..*frame };
            let key = (frame, location.filter(|_| !is_fixed));
            // A runtime may describe its code as late as its exit.
            if self.is_one_run
                && key.1.is_some()
                && library.kind == LibraryKind::Jit
                && let Some(unnamed) = self.frames.remove(&(frame, None))
            {
                self.frames.insert(key, unnamed);
            }
            let id = *self.frames.entry(key).or_insert_with(|| {
                self.profile.frame_locations.push(location);
                self.name_qualities.push(library.names);
                self.profile.frames.push(frame)
            });
            let is_better = library.names > self.name_qualities[id];
            if location.is_some() && (is_better || self.profile.frame_locations[id].is_none()) {
                self.profile.frame_locations[id] = location;
                self.name_qualities[id] = library.names;
            }
            id
        })
    }

    fn locations(
        &mut self,
        profile: &Profile,
        libraries: &IndexVec<LibraryId, LibraryId>,
    ) -> IndexVec<LocationId, LocationId> {
        let files = renumber(&profile.files, |_, path| {
            intern(&mut self.files, &mut self.profile.files, path.clone())
        });
        let first_new = self.profile.functions.next_idx();
        let functions = renumber(&profile.functions, |_, function| {
            let (library, file) = (libraries[function.library], function.file.map(|id| files[id]));
            self.function(Function { library, file, ..function.clone() }, first_new)
        });
        let mut locations: IndexVec<LocationId, LocationId> = IndexVec::new();
        for location in &profile.locations {
            let location = Location {
                function: functions[location.function],
                file: location.file.map(|id| files[id]),
                line: location.line,
                inlined_into: location.inlined_into.map(|id| locations[id]),
            };
            locations.push(intern(&mut self.locations, &mut self.profile.locations, location));
        }
        locations
    }
}

/// Whether an address means the same in each of its recordings. The kernel moves at each boot.
fn is_fixed(library: &Library) -> bool {
    library.build_id.is_some() && library.kind != LibraryKind::Kernel
}

/// The new id of each row.
pub(super) fn renumber<I: Idx, T>(
    rows: &IndexVec<I, T>,
    mut new: impl FnMut(I, &T) -> I,
) -> IndexVec<I, I> {
    rows.iter_enumerated().map(|(id, row)| new(id, row)).collect()
}

fn intern<I: Idx, T: Clone + Eq + Hash>(
    ids: &mut FxHashMap<T, I>,
    rows: &mut IndexVec<I, T>,
    row: T,
) -> I {
    *ids.entry(row).or_insert_with_key(|row| rows.push(row.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    /// How many functions the sum has, if each profile has `step`s with these numbers.
    fn steps(mut sum: Sum, has_build_id: bool, profiles: &[&[Option<u64>]]) -> usize {
        for numbers in profiles {
            let mut profile = testing::profile("step 1");
            let step = profile.functions[0].clone();
            profile.libraries[step.library].build_id = has_build_id.then(|| BuildId(vec![1]));
            let numbered = |&address| Function { address, file: None, ..step.clone() };
            profile.functions = numbers.iter().map(numbered).collect();
            sum.add(&profile, &profile.events.indices().collect(), 0);
        }
        sum.profile.functions.len()
    }

    #[test]
    fn namesakes_stay_apart_in_whatever_order_they_were_met() {
        let (a, b) = (Some(1), Some(2));
        for sum in [Sum::default, Sum::of_one_run] {
            assert_eq!(steps(sum(), true, &[&[a], &[b]]), 2);
            assert_eq!(steps(sum(), true, &[&[a, b], &[b, a], &[b]]), 2);
            assert_eq!(steps(sum(), false, &[&[None, b], &[b, None]]), 2);
        }
        assert_eq!(steps(Sum::of_one_run(), false, &[&[None], &[b]]), 2);
    }

    #[test]
    fn a_function_that_another_build_or_format_numbers_differently_stays_one() {
        assert_eq!(steps(Sum::default(), false, &[&[Some(1)], &[Some(2)]]), 1);
        assert_eq!(steps(Sum::default(), true, &[&[None], &[Some(2)]]), 1);
    }
}
