//! How many calls the samples prove: a lower bound.
//!
//! Calls on different paths from the root are different calls. So are two on one path, if a sample
//! between them shows the thread elsewhere.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::StackTree;
use crate::analysis::stack_tree::TOP;
use crate::batches::batches;
use crate::{Root, Sample, StackId, Stacks};

/// What a thread's own stack has in its second frame, where a fiber's has the program's code.
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
const THREAD_STARTS: [&str; 2] = ["__libc_start_main", "start_thread"];

/// For each row, the calls of its function from its parent row. A call that shows in several rows
/// counts in one of them. Rows beyond the list have none.
pub fn calls(stacks: &StackTree, samples: impl Iterator<Item = Sample>) -> Vec<u64> {
    let profile = stacks.code().profile();
    // A stack that is truncated or unchecked may be another view of the same calls.
    let mut samples = samples.filter(|it| profile.stacks.root(it.stack) == Root::Whole).peekable();
    if samples.peek().is_none() {
        return Vec::new();
    }
    let mut rows = RowFinder::new(stacks);
    let has_own_root = std::mem::take(&mut rows.has_own_root);
    let mut calls = vec![0; has_own_root.len()];
    let mut latest: FxHashMap<(u32, u32), (u64, u32)> = FxHashMap::default();
    let mut find = |sample: Sample| (sample, rows.of(sample.stack));
    let found = batches(samples).flat_map(|it| Vec::from_iter(it.into_iter().map(&mut find)));
    for (sample, row) in found {
        // A fiber is left without returning, and may go on in another thread.
        if !has_own_root[row as usize] {
            continue;
        }
        let thread = &profile.threads[sample.thread];
        // A forked child begins within its parent's calls.
        let may_inherit = thread.pid == thread.tid && profile.run.pids.first() != Some(&thread.pid);
        let first = (0, if may_inherit { row } else { TOP });
        let (time, before) = latest.entry((thread.pid, thread.tid)).or_insert(first);
        if sample.time >= *time && count_new(stacks, *before, row, &mut calls) {
            (*time, *before) = (sample.time, row);
        }
    }
    let callee = |row| (stacks.parent(row), stacks.code().site(stacks.sites(row).start).symbol);
    // Of the rows under one, that with the first sample comes first.
    let whole = || stacks.subtree(TOP).rev().filter(|&row| rows.is_whole[row as usize]);
    let counted = whole().filter(|&row| calls[row as usize] > 0);
    let mut counted: FxHashSet<_> = counted.map(callee).collect();
    for row in whole().filter(|&row| counted.insert(callee(row))) {
        calls[row as usize] = 1;
    }
    calls
}

/// Counts the calls that have begun between two samples of a thread. Returns false if `now` is only
/// the outer part of `before`, as the stack of a wait is without the kernel's frames.
fn count_new(stacks: &StackTree, before: u32, mut now: u32, calls: &mut [u64]) -> bool {
    // The outermost frame that differs may be the same call, at another address or after a jump.
    let mut inner = None;
    while !stacks.subtree(now).contains(&before) {
        if let Some(row) = inner.replace(now) {
            calls[row as usize] += 1;
        }
        now = stacks.parent(now);
    }
    inner.is_some()
}

/// Finds stacks in the tree.
struct RowFinder<'t> {
    stacks: &'t StackTree<'t>,
    /// By parent and first site. An only child, as most are, is not here.
    children: FxHashMap<(u32, u32), u32>,
    /// One more than the row of each stack that was found, or 0.
    by_stack: Vec<u32>,
    /// For each row but [`TOP`], whether it was found.
    is_whole: Vec<bool>,
    /// For each row, whether it is on the stack that its thread was started with.
    has_own_root: Vec<bool>,
}

impl<'t> RowFinder<'t> {
    fn new(stacks: &'t StackTree<'t>) -> Self {
        let code = stacks.code();
        let starts_thread = |site| {
            let symbol = code.site(site).symbol;
            let library = code.library(symbol).map_or("", |it| code.profile().libraries[it].name());
            C_LIBRARIES.iter().any(|it| library.starts_with(it))
                || THREAD_STARTS.iter().any(|it| code.name(symbol).starts_with(it))
        };
        let (mut children, mut has_own_root) = (FxHashMap::default(), vec![false]);
        for row in stacks.subtree(TOP).skip(1) {
            let (parent, site) = (stacks.parent(row), stacks.sites(row).start);
            if stacks.children(parent).nth(1).is_some() {
                children.insert((parent, site), row);
            }
            let is_second = parent != TOP && stacks.parent(parent) == TOP;
            has_own_root.push(if is_second {
                starts_thread(site)
            } else {
                has_own_root[parent as usize]
            });
        }
        let by_stack = vec![0; code.profile().stacks.id_count()];
        let is_whole = vec![false; has_own_root.len()];
        RowFinder { stacks, children, by_stack, is_whole, has_own_root }
    }

    fn child(&self, parent: u32, site: u32) -> Option<u32> {
        let mut children = self.stacks.children(parent);
        let first = children.next()?;
        if children.next().is_some() {
            return self.children.get(&(parent, site)).copied();
        }
        (self.stacks.sites(first).start == site).then_some(first)
    }

    /// Frames that the tree leaves out are passed over.
    fn of(&mut self, stack: StackId) -> u32 {
        let code = self.stacks.code();
        let (mut unknown, mut next) = (Vec::new(), stack);
        while next.index() >= Stacks::ROOTS
            && self.by_stack[next.index()] == 0
            && let Some(entry) = code.profile().stacks.get(next)
        {
            unknown.push((next, entry.frame));
            next = entry.parent;
        }
        let mut row = self.by_stack[next.index()].saturating_sub(1);
        for (stack, frame) in unknown.into_iter().rev() {
            row = self.child(row, code.sites_of(frame).start).unwrap_or(row);
            self.by_stack[stack.index()] = row + 1;
            self.is_whole[row as usize] = row != TOP;
        }
        row
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::analysis::*;
    use crate::testing;

    /// The count of each call into a function, with `^` for the start of a thread's own stack.
    fn counts(script: &str, function: &str) -> Vec<u64> {
        let profile = testing::profile(&script.replace('^', "clone;start_thread;"));
        let code = Code::new(&profile, Inlining::Shown);
        let stacks = Selection::new(&code, &Filter::default()).tree();
        let address = |frame: crate::FrameId| profile.frames[frame].address;
        let CallGraph { nodes, .. } = CallGraph::with_proven_calls(
            &stacks,
            profile.samples.iter(),
            false,
            &Separation::none(),
            address,
        );
        let calls = nodes.iter().flat_map(|node| &node.calls);
        calls.filter(|call| nodes[call.callee].name == function).map(|call| call.count).collect()
    }

    #[test]
    fn a_call_is_new_once_its_caller_has_been_elsewhere() {
        let script = "^main:1;f:1 9 \n ^main:1;f:2 9 \n ^main:2;g 9 \n ^main:1;f:1 9 \n ^main:3 9
                      ^main:1;f:1 9";
        assert_eq!(["main", "f", "g"].map(|it| counts(script, it)), [[1], [3], [1]]);
    }

    #[test]
    fn paths_and_threads_have_calls_of_their_own() {
        assert_eq!(counts("~;main;f;g 1 \n main:1;f;g 5 \n main:2;f;g 5", "g"), [2]);
        assert_eq!(counts("thread 1 1 a \n ^f 5 \n thread 1 2 b \n ^f 5", "f"), [2]);
    }

    #[test]
    fn what_may_be_one_call_counts_once() {
        for script in [
            "^main;f 1 \n ...;g 1 \n ~;main;g 1 \n ^main;f 1",
            "^main;f:1 1 \n ^main;f.cold 1 \n ^main;f:1 1",
            "^main;+f:1 1 \n ^main;+f:2 1 \n ^main:2 1 \n ^main;+f:1 1",
            "fiber;run:1;f 1 \n fiber;run:2;g 1 \n thread 100 101 other \n fiber;run:1;f 1",
            "thread 1 1 old \n ^main;f 1 \n thread 1 1 renamed \n ^main;f 1",
            "thread 1 1 parent \n ^main;f 1 \n thread 2 2 child \n ^main;f 1",
        ] {
            assert_eq!(counts(script, "f"), [1], "{script}");
        }
    }

    proptest! {
        /// A step calls a function from a line or returns, and may be sampled afterwards.
        #[test]
        fn no_count_passes_the_truth(
            steps in prop::collection::vec((prop::option::of((1..3, 0..3_usize)), any::<bool>()), 1..80)
        ) {
            let (mut stack, mut truth) = (vec![(9, 0)], [0; 3]);
            let mut script = "^f9 1\n".to_owned();
            for (call, is_sampled) in steps {
                match call {
                    Some((line, callee)) => {
                        stack.last_mut().unwrap().1 = line;
                        stack.push((callee, 0));
                        truth[callee] += 1;
                    }
                    None => stack.truncate((stack.len() - 1).max(1)),
                }
                let frames: String = stack.iter().map(|(f, line)| format!("f{f}:{line};")).collect();
                script.extend(is_sampled.then(|| format!("^{frames} 1\n")));
            }
            for (function, truth) in truth.into_iter().enumerate() {
                let bound: u64 = counts(&script, &format!("f{function}")).iter().sum();
                prop_assert!(bound <= truth);
            }
        }
    }
}
