//! Self and inclusive costs in a table.

use rustc_hash::FxHashMap;

use super::code::Site;
use super::cost;
use super::stack_tree::Visit;
use super::{Code, Costs, Selection, SourceLine, StackTree, SymbolId};
use crate::{LibraryId, Thread};

/// Something that tells the rows of a table apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortKey {
    Comm,
    Pid,
    Tid,
    Library,
    Symbol,
    /// Library code that was inlined counts for the user's line that called it.
    SourceLine,
}

impl SortKey {
    /// Whether it is about threads, so that a row's self cost is all of its cost.
    pub fn is_of_thread(self) -> bool {
        matches!(self, Self::Comm | Self::Pid | Self::Tid)
    }
}

/// What the samples of a row share. Parts that were not asked for are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key<'a> {
    pub comm: Option<&'a str>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// Also `None` for a made-up frame.
    pub library: Option<LibraryId>,
    pub symbol: Option<SymbolId>,
    pub source: Option<SourceLine>,
}

/// The costs of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub key: Key<'a>,
    /// Of the samples whose innermost frame has the key.
    pub own: Costs,
    /// Of the samples that have the key anywhere on their stack, each counted once.
    pub inclusive: Costs,
    /// Whether it was only ever seen as inlined code.
    pub inlined: bool,
    /// For a function of a call graph, as in [`FunctionCosts`](super::FunctionCosts).
    pub calls: Option<u64>,
    pub cycle: Option<usize>,
}

/// A row for each key that is on some stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlatProfile<'a> {
    /// By self cost, the largest first.
    pub rows: Vec<Row<'a>>,
}

impl<'a> FlatProfile<'a> {
    pub fn new(selection: &Selection<'a>, keys: &[SortKey]) -> Self {
        let mut adder = Adder::new(selection.code(), keys);
        for (thread_key, tree) in selection.trees_by(|thread| thread_key(thread, keys)) {
            adder.add(&tree, thread_key);
        }
        adder.finish()
    }

    /// For a tree that is at hand. It knows no threads, so their parts of the keys stay `None`.
    pub fn of_tree(tree: &StackTree<'a>, keys: &[SortKey]) -> Self {
        let mut adder = Adder::new(tree.code(), keys);
        adder.add(tree, Key::default());
        adder.finish()
    }

    pub fn sort_by_inclusive(&mut self) {
        self.rows.sort_by(|a, b| b.inclusive.cmp(&a.inclusive));
    }
}

fn thread_key<'a>(thread: &'a Thread, keys: &[SortKey]) -> Key<'a> {
    Key {
        comm: keys.contains(&SortKey::Comm).then_some(&thread.name),
        pid: keys.contains(&SortKey::Pid).then_some(thread.pid),
        tid: keys.contains(&SortKey::Tid).then_some(thread.tid),
        ..Key::default()
    }
}

struct Adder<'a, 'k> {
    code: &'a Code<'a>,
    keys: &'k [SortKey],
    rows: Vec<Row<'a>>,
    rows_by_key: FxHashMap<Key<'a>, u32>,
    /// The latest row of each site. One from an earlier tree is out of date.
    rows_by_site: Vec<Option<u32>>,
    /// Whether each row's key is on the stack that is being visited.
    on_stack: Vec<bool>,
}

impl<'a, 'k> Adder<'a, 'k> {
    fn new(code: &'a Code<'a>, keys: &'k [SortKey]) -> Self {
        Self {
            code,
            keys,
            rows: Vec::new(),
            rows_by_key: FxHashMap::default(),
            rows_by_site: vec![None; code.sites().len()],
            on_stack: Vec::new(),
        }
    }

    fn add(&mut self, tree: &StackTree, thread_key: Key<'a>) {
        let first_row = self.rows.len() as u32;
        let by_line = self.keys.contains(&SortKey::SourceLine);
        // The rows that are on the stack being visited, each with the frame that put it there.
        let mut entered: Vec<(u32, usize)> = Vec::new();
        for visit in tree.walk() {
            match visit {
                Visit::Enter(at) => {
                    let mut row = 0;
                    let sites = &tree.row(at).sites;
                    for site in if by_line { self.code.charged(sites) } else { sites.clone() } {
                        row = match self.rows_by_site[site as usize] {
                            Some(row) if row >= first_row => row,
                            _ => {
                                let row = self.find_row(self.code.site(site), thread_key, tree);
                                *self.rows_by_site[site as usize].insert(row)
                            }
                        } as usize;
                        if !std::mem::replace(&mut self.on_stack[row], true) {
                            cost::add(&mut self.rows[row].inclusive, tree.inclusive(at));
                            entered.push((at, row));
                        }
                    }
                    if tree.row(at).sampled {
                        cost::add(&mut self.rows[row].own, tree.own(at));
                    }
                }
                Visit::Leave(at) => {
                    while let Some((_, row)) = entered.pop_if(|(since, _)| *since == at) {
                        self.on_stack[row] = false;
                    }
                }
            }
        }
        if let Some(exact) =
            tree.exact().filter(|_| !by_line && self.keys.contains(&SortKey::Symbol))
        {
            // A call can be too cheap for any estimated stack.
            for site in tree.counted_calls().iter().flat_map(|call| [&call.caller, &call.callee]) {
                self.find_row(site, thread_key, tree);
            }
            for row in &mut self.rows[first_row as usize..] {
                let function = &exact.functions[row.key.symbol.expect("it is a key")];
                row.inclusive.clone_from(&function.inclusive);
                (row.calls, row.cycle) = (Some(function.calls), function.cycle);
            }
        }
    }

    fn find_row(&mut self, site: &Site, thread_key: Key<'a>, tree: &StackTree) -> u32 {
        let Site { symbol, source, inlined, .. } = *site;
        let key = Key {
            library: self.code.library(symbol).filter(|_| self.keys.contains(&SortKey::Library)),
            symbol: self.keys.contains(&SortKey::Symbol).then_some(symbol),
            source: self.keys.contains(&SortKey::SourceLine).then_some(source),
            ..thread_key
        };
        let row = *self.rows_by_key.entry(key).or_insert_with(|| {
            let zero = cost::zero(tree.events().len());
            self.rows.push(Row {
                key,
                own: zero.clone(),
                inclusive: zero,
                inlined,
                calls: None,
                cycle: None,
            });
            self.on_stack.push(false);
            self.rows.len() as u32 - 1
        });
        self.rows[row as usize].inlined &= inlined;
        row
    }

    fn finish(mut self) -> FlatProfile<'a> {
        self.rows.sort_unstable_by(|a, b| {
            (&b.own, &b.inclusive).cmp(&(&a.own, &a.inclusive)).then_with(|| a.key.cmp(&b.key))
        });
        FlatProfile { rows: self.rows }
    }
}
