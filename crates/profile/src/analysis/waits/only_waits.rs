//! Finds the threads that do nothing but wait in one place.

use rustc_hash::{FxHashMap, FxHashSet};

use super::sites;
use crate::analysis::Code;
use crate::{IndexVec, StackId, ThreadId};

/// A thread that spends all but this part of its time in one wait does nothing else.
const NEGLIGIBLE: f64 = 0.01;

/// One that is there for less than this part of the recording may have been started for a task, and
/// be stuck in that.
const THROUGHOUT: f64 = 0.9;

/// Each such thread with the stacks of that place. There are none if all threads are such, as in a
/// client of a slow server: then their waits are all there is to tell.
pub fn find(code: &Code) -> FxHashSet<(ThreadId, StackId)> {
    let profile = code.profile();
    let mut totals = IndexVec::<ThreadId, _>::from_vec(vec![0.0; profile.threads.len()]);
    let mut by_stack: FxHashMap<_, f64> = FxHashMap::default();
    for sample in profile.samples.iter() {
        // An ordinary user misses the stacks of more waits the busier the machine is.
        if sample.is_wait && profile.stacks.frames(sample.stack).next().is_some() {
            *by_stack.entry((sample.thread, sample.stack)).or_default() += sample.weight as f64;
            totals[sample.thread] += sample.weight as f64;
        } else if !sample.is_wait && sample.event == 0 {
            totals[sample.thread] += sample.weight as f64;
        }
    }
    // A place is a chain of functions, since a loop may have a short wait and a long one.
    let mut by_place: FxHashMap<_, (f64, Vec<StackId>)> = FxHashMap::default();
    for ((thread, stack), time) in by_stack {
        let functions = Vec::from_iter(sites(code, stack).map(|site| site.symbol));
        let (sum, stacks) = by_place.entry((thread, functions)).or_default();
        *sum += time;
        stacks.push(stack);
    }
    let longest = totals.iter().copied().fold(0.0, f64::max);
    let mut found = FxHashSet::default();
    for ((thread, _), (time, stacks)) in by_place {
        if time >= (1.0 - NEGLIGIBLE) * totals[thread] && time >= THROUGHOUT * longest {
            found.extend(stacks.into_iter().map(|stack| (thread, stack)));
        }
    }
    // A thread has another entry after an exec, or under a new name.
    let tid = |thread: ThreadId| profile.threads[thread].tid;
    let tids = FxHashSet::from_iter(found.iter().map(|&(thread, _)| tid(thread)));
    if totals.iter_enumerated().all(|(it, &time)| time == 0.0 || tids.contains(&tid(it))) {
        found.clear();
    }
    found
}
