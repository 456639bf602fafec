//! Self and inclusive costs in a table.

use std::ops::Range;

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
    /// Also `None` for a pseudo-frame.
    pub library: Option<LibraryId>,
    pub symbol: Option<SymbolId>,
    pub source: Option<SourceLine>,
}

/// The costs of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlatRow<'a> {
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
    pub rows: Vec<FlatRow<'a>>,
}

impl<'a> FlatProfile<'a> {
    pub fn new(selection: &Selection<'a>, keys: &[SortKey]) -> Self {
        if !keys.iter().any(|key| key.is_of_thread()) {
            return Self::of_tree(&selection.tree(), keys);
        }
        let mut adder = Adder::new(selection.code(), keys, selection.events().len());
        if keys.iter().all(|key| key.is_of_thread()) {
            adder.add_threads(selection);
        } else {
            for (thread_key, tree) in selection.trees_by(|thread| thread_key(thread, keys)) {
                add_tree(std::slice::from_mut(&mut adder), &tree, thread_key, |_, _| true);
            }
        }
        adder.finish()
    }

    /// The same, where the selection's `tree` is at hand and may serve.
    pub fn reusing(tree: &StackTree<'a>, selection: &Selection<'a>, keys: &[SortKey]) -> Self {
        let has_threads = keys.iter().any(|key| key.is_of_thread());
        if has_threads { Self::new(selection, keys) } else { Self::of_tree(tree, keys) }
    }

    /// For a tree that is at hand. It knows no threads, so their parts of the keys stay `None`.
    pub fn of_tree(tree: &StackTree<'a>, keys: &[SortKey]) -> Self {
        let [flat] = Self::several(tree, [keys]);
        flat
    }

    /// The same for several tables. They share one walk, which is most of the work.
    pub fn several<const N: usize>(tree: &StackTree<'a>, keys: [&[SortKey]; N]) -> [Self; N] {
        Self::of_sites(tree, keys, |_, _| true)
    }

    /// The same for those sites of each row that are shown. The first always is.
    pub(super) fn of_sites<const N: usize>(
        tree: &StackTree<'a>,
        keys: [&[SortKey]; N],
        is_shown: impl Fn(u32, &Range<u32>) -> bool,
    ) -> [Self; N] {
        let mut adders = keys.map(|keys| Adder::new(tree.code(), keys, tree.events().len()));
        add_tree(&mut adders, tree, Key::default(), is_shown);
        adders.map(Adder::finish)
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

fn add_tree<'a>(
    adders: &mut [Adder<'a, '_>],
    tree: &StackTree,
    thread_key: Key<'a>,
    is_shown: impl Fn(u32, &Range<u32>) -> bool,
) {
    for adder in &mut *adders {
        (adder.thread_key, adder.first_row) = (thread_key, adder.rows.len() as u32);
    }
    for visit in tree.walk() {
        for adder in &mut *adders {
            match visit {
                Visit::Enter(at) => adder.enter(tree, at, &is_shown),
                Visit::Leave(at) => adder.leave(at),
            }
        }
    }
    adders.iter_mut().for_each(|adder| adder.make_exact(tree));
}

struct Adder<'a, 'k> {
    code: &'a Code<'a>,
    keys: &'k [SortKey],
    by_line: bool,
    columns: usize,
    /// What the rows of the current tree share, and the first of them.
    thread_key: Key<'a>,
    first_row: u32,
    rows: Vec<FlatRow<'a>>,
    rows_by_key: FxHashMap<Key<'a>, u32>,
    /// One more than the latest row of each site if lines matter, and else of each symbol.
    latest_rows: Vec<u32>,
    /// Whether each row's key is on the stack that is being visited.
    on_stack: Vec<bool>,
    /// The rows on that stack, each with the frame that put it there.
    entered: Vec<(u32, usize)>,
}

impl<'a, 'k> Adder<'a, 'k> {
    fn new(code: &'a Code<'a>, keys: &'k [SortKey], columns: usize) -> Self {
        let by_line = keys.contains(&SortKey::SourceLine);
        Self {
            code,
            keys,
            by_line,
            columns,
            thread_key: Key::default(),
            first_row: 0,
            rows: Vec::with_capacity(code.symbol_count()),
            rows_by_key: FxHashMap::default(),
            latest_rows: vec![0; if by_line { code.sites().len() } else { code.symbol_count() }],
            on_stack: Vec::new(),
            entered: Vec::new(),
        }
    }

    /// These rows need no stacks.
    fn add_threads(&mut self, selection: &Selection<'a>) {
        let threads = &self.code.profile().threads;
        for (thread, costs) in selection.thread_costs() {
            let row = self.row_of_key(thread_key(&threads[thread], self.keys));
            let row = &mut self.rows[row as usize];
            row.inlined = false;
            cost::add(&mut row.own, costs);
            cost::add(&mut row.inclusive, costs);
        }
    }

    #[inline]
    fn enter(&mut self, tree: &StackTree, at: u32, is_shown: impl Fn(u32, &Range<u32>) -> bool) {
        let sites = tree.sites(at);
        let mut row = 0;
        let sites = if self.by_line { self.code.charged(&sites) } else { sites };
        for index in sites.clone().filter(|&site| is_shown(site, &sites)) {
            let site = self.code.site(index);
            row =
                self.row_of(site, if self.by_line { index as usize } else { site.symbol.index() });
            if !std::mem::replace(&mut self.on_stack[row], true) {
                cost::add(&mut self.rows[row].inclusive, tree.inclusive(at));
                self.entered.push((at, row));
            }
        }
        if tree.is_sampled(at) {
            cost::add(&mut self.rows[row].own, tree.own(at));
        }
    }

    fn leave(&mut self, at: u32) {
        while let Some((_, row)) = self.entered.pop_if(|(since, _)| *since == at) {
            self.on_stack[row] = false;
        }
    }

    /// Gives the functions of a call graph the costs of their calls.
    fn make_exact(&mut self, tree: &StackTree) {
        let is_by_function = !self.by_line && self.keys.contains(&SortKey::Symbol);
        let Some(exact) = tree.exact().filter(|_| is_by_function) else { return };
        // A call can be too cheap for any estimated stack.
        for site in tree.counted_calls().iter().flat_map(|call| [&call.caller, &call.callee]) {
            self.row_of(site, site.symbol.index());
        }
        for row in &mut self.rows[self.first_row as usize..] {
            let function = &exact.functions[row.key.symbol.expect("it is a key")];
            row.inclusive.clone_from(&function.inclusive);
            (row.calls, row.cycle) = (Some(function.calls), function.cycle);
        }
    }

    #[inline]
    fn row_of(&mut self, site: &Site, slot: usize) -> usize {
        if self.latest_rows[slot] <= self.first_row {
            self.latest_rows[slot] = 1 + self.find_row(site);
        }
        let row = self.latest_rows[slot] as usize - 1;
        self.rows[row].inlined &= site.inlined;
        row
    }

    #[cold]
    fn find_row(&mut self, site: &Site) -> u32 {
        let has = |key| self.keys.contains(&key);
        let key = Key {
            library: self.code.library(site.symbol).filter(|_| has(SortKey::Library)),
            symbol: has(SortKey::Symbol).then_some(site.symbol),
            source: self.by_line.then_some(site.source),
            ..self.thread_key
        };
        // A symbol's slot is its row's only one.
        if key.symbol.is_some() && !self.by_line { self.add_row(key) } else { self.row_of_key(key) }
    }

    fn row_of_key(&mut self, key: Key<'a>) -> u32 {
        self.rows_by_key.get(&key).copied().unwrap_or_else(|| {
            let row = self.add_row(key);
            self.rows_by_key.insert(key, row);
            row
        })
    }

    fn add_row(&mut self, key: Key<'a>) -> u32 {
        let (own, inclusive) = (cost::zero(self.columns), cost::zero(self.columns));
        self.rows.push(FlatRow { key, own, inclusive, inlined: true, calls: None, cycle: None });
        self.on_stack.push(false);
        self.rows.len() as u32 - 1
    }

    fn finish(mut self) -> FlatProfile<'a> {
        self.rows.sort_unstable_by(|a, b| {
            (&b.own, &b.inclusive).cmp(&(&a.own, &a.inclusive)).then_with(|| a.key.cmp(&b.key))
        });
        FlatProfile { rows: self.rows }
    }
}
