//! Each analysis as text in which costs are samples, so that a test can state its whole result.

mod exact;
mod function;
mod overview;
mod properties;
mod waits;

use std::collections::BTreeMap;

use super::*;
use crate::Profile;
use crate::testing;

/// The self and inclusive samples of each function.
fn functions(profile: &Profile, inlining: Inlining, filter: &Filter) -> BTreeMap<String, [u64; 2]> {
    let code = Code::new(profile, inlining);
    let flat = FlatProfile::new(&Selection::new(&code, filter), &[SortKey::Symbol]);
    let entry = |row: &FlatRow| {
        let name = code.name(row.key.symbol.unwrap()).to_owned();
        (name, [row.own[0].samples, row.inclusive[0].samples])
    };
    flat.rows.iter().map(entry).collect()
}

fn with_stacks<T>(profile: &Profile, read: impl FnOnce(&StackTree) -> T) -> T {
    let code = Code::new(profile, Inlining::Shown);
    read(&Selection::new(&code, &Filter::default()).tree())
}

/// The self and total samples of each path, such as `main;f`. `f*` has recursion folded in.
fn paths(
    profile: &Profile,
    direction: Direction,
    fold_recursion: bool,
) -> BTreeMap<String, [u64; 2]> {
    with_stacks(profile, |stacks| paths_of(CallTree { stacks, direction, fold_recursion }))
}

fn paths_of(tree: CallTree) -> BTreeMap<String, [u64; 2]> {
    let mut paths = BTreeMap::new();
    let mut pending = vec![(String::new(), None)];
    while let Some((prefix, parent)) = pending.pop() {
        for branch in tree.branches(parent.as_ref()) {
            let mark = if branch.recursive { "*" } else { "" };
            let path = format!("{prefix}{}{mark}", tree.stacks.code().name(branch.symbol));
            paths.insert(path.clone(), [branch.own[0].samples, branch.total[0].samples]);
            pending.push((path + ";", Some(branch)));
        }
    }
    paths
}

fn graph(profile: &Profile, separation: &Separation) -> CallGraph {
    with_stacks(profile, |stacks| CallGraph::new(stacks, separation, |_| 0))
}
