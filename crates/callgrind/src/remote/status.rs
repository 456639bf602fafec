//! Where each thread waits or was last seen, and what it has cost since the latest dump.

use std::collections::HashMap;

use rprof_control::{StackEntry, ThreadStatus};
use rprof_profile::analysis::{Code, Inlining, Site, plain};
use rprof_profile::{IndexVec, Profile, Sample, StackId, ThreadId};
use rprof_sampler::live::Backtrace;

pub fn threads(profile: &Profile, backtraces: &[Backtrace]) -> Vec<ThreadStatus> {
    let code = Code::new(profile, Inlining::Shown);
    let mut samples: IndexVec<ThreadId, Vec<Sample>> = vec![vec![]; profile.threads.len()].into();
    profile.samples.iter().for_each(|sample| samples[sample.thread].push(sample));
    backtraces.iter().map(|&it| thread(&code, it, &samples[it.thread])).collect()
}

fn thread(code: &Code, backtrace: Backtrace, samples: &[Sample]) -> ThreadStatus {
    let Backtrace { thread: id, stack, is_blocked } = backtrace;
    let Profile { stacks, threads, events, files, .. } = code.profile();
    let callers = |stack| std::iter::successors(Some(stack), |&it| Some(stacks.get(it)?.parent));
    // From the innermost frame to the root, which stands for the whole thread.
    let path: Vec<StackId> = callers(stack).collect();
    let levels: HashMap<StackId, usize> = path.iter().copied().zip(0..).collect();
    let mut own = vec![vec![0u64; events.len()]; path.len()];
    for sample in samples {
        let level = callers(sample.stack).find_map(|stack| levels.get(&stack).copied());
        own[level.unwrap_or(path.len() - 1)][sample.event.index()] += sample.weight;
    }
    let (mut costs, mut entries) = (vec![0; events.len()], Vec::new());
    for (stack, own) in path.into_iter().zip(own) {
        costs.iter_mut().zip(own).for_each(|(cost, own)| *cost += own);
        let entry = |&Site { symbol, source, .. }: &Site| StackEntry {
            function: code.name(symbol).to_owned(),
            source: source.file.map(|file| format!("{}:{}", plain(&files[file]), source.line)),
            costs: costs.clone(),
        };
        let sites = stacks.get(stack).map_or(&[][..], |stack| code.sites_at(stack.frame));
        entries.extend(sites.iter().rev().map(entry));
    }
    entries.reverse();
    ThreadStatus {
        tid: threads[id].tid,
        name: threads[id].name.clone(),
        costs,
        is_blocked,
        stack: entries,
    }
}
