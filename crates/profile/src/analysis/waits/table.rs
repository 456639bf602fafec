//! The selected waits by the user's call site and their kind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{WaitIndex, kinds, sites};
use crate::analysis::blame::{Blame, Cause};
use crate::analysis::{Code, Selection, SourceLine, SymbolId, share};
use crate::model::TICK;
use crate::{Sample, StackId, ThreadId, WaitKind};

/// How many callers of a call site tell its uses apart.
const CALLERS: usize = 5;
/// A waker or a caller with less of a row's time does not explain it.
const NOTABLE: f64 = 0.1;

/// The innermost line of the user's code on a stack. Without such code, it is the innermost line
/// outside of a lock's own functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub function: SymbolId,
    pub source: SourceLine,
}

/// A place at which other threads ended the waits of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub place: Place,
    /// The nanoseconds that are blamed on it.
    pub total: u64,
    /// The user's functions that lead there for the largest part of that, innermost first.
    pub callers: Vec<SymbolId>,
    /// The thread that has most of it, if that is not of the waiter's process.
    pub outsider: Option<ThreadId>,
}

/// Times are nanoseconds, and lists have the longest time first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitRow {
    pub kind: WaitKind,
    /// `None` if the stack is unknown.
    pub place: Option<Place>,
    /// The library function that it calls there.
    pub callee: Option<SymbolId>,
    pub total: u64,
    pub count: u64,
    pub longest: u64,
    /// The user's functions that lead there, innermost first.
    pub callers: Vec<(Vec<SymbolId>, u64)>,
    pub culprits: Vec<Culprit>,
}

impl WaitRow {
    pub fn notable_culprits(&self) -> impl Iterator<Item = &Culprit> {
        self.culprits.iter().filter(|it| share(it.total, self.total) >= NOTABLE)
    }

    /// One line of source says enough, unless there are several ways to it.
    pub fn notable_callers(&self) -> impl Iterator<Item = &(Vec<SymbolId>, u64)> {
        let tells = self.callers.len() > 1 || self.place.is_some_and(|it| it.source.file.is_none());
        let notable = self.callers.iter().filter(|it| share(it.1, self.total) >= NOTABLE);
        notable.filter(move |it| tells && !it.0.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitTable {
    /// The longest total first.
    pub rows: Vec<WaitRow>,
    /// The time in which threads only waited for work: in a runtime's scheduler, or in the one
    /// place where a thread spent nearly all of the recording, on a condition, a poll or a signal.
    pub idle: u64,
    pub idle_threads: BTreeSet<ThreadId>,
}

/// What is added up for one kind of wait on one stack, and then for a row.
#[derive(Default)]
struct Sums {
    total: u64,
    count: u64,
    longest: u64,
    latest: FxHashMap<ThreadId, LatestWait>,
    by_waker: FxHashMap<(StackId, Outsider), u64>,
}

struct LatestWait {
    /// Among the profile's waits.
    position: Option<usize>,
    end: u64,
    length: u64,
}

impl Sums {
    /// Without the record of their wait, samples are of one if no time lies between them.
    fn add(&mut self, sample: &Sample, position: Option<usize>) {
        let start = sample.time.saturating_sub(sample.weight);
        let goes_on = |it: &&LatestWait| {
            it.position == position && (position.is_some() || start.abs_diff(it.end) < TICK)
        };
        let earlier = self.latest.get(&sample.thread).filter(goes_on).map(|it| it.length);
        let length = earlier.unwrap_or(0).saturating_add(sample.weight);
        self.latest.insert(sample.thread, LatestWait { position, end: sample.time, length });
        add(&mut self.total, sample.weight);
        self.count += u64::from(earlier.is_none());
        self.longest = self.longest.max(length);
    }
}

/// The thread that ended a wait, if it is of another process.
type Outsider = Option<ThreadId>;

impl WaitTable {
    /// Unless it `folds_idle`, the waits for work are rows like any other.
    pub fn new(selection: &Selection, folds_idle: bool) -> Self {
        let code = selection.code();
        let mut index = WaitIndex::new(code);
        let blame = Blame::new(code.profile(), &mut index);
        let (mut table, mut by_stack) = (Self::default(), FxHashMap::<_, Sums>::default());
        for (_, sample) in selection.samples().filter(|(_, sample)| sample.is_wait) {
            if folds_idle && index.is_idle(&sample) {
                table.idle = table.idle.saturating_add(sample.weight);
                table.idle_threads.insert(sample.thread);
                continue;
            }
            let sums = by_stack.entry((index.kind(&sample), sample.stack)).or_default();
            sums.add(&sample, index.wait_of(&sample));
            for (cause, span) in blame.causes(&mut index, &sample) {
                if let Cause::Thread(thread, stack) = cause {
                    let pid = |thread: ThreadId| code.profile().threads[thread].pid;
                    let outsider = Some(thread).filter(|&it| pid(it) != pid(sample.thread));
                    add(sums.by_waker.entry((stack, outsider)).or_default(), span.end - span.start);
                }
            }
        }
        let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((kind, stack), sums) in by_stack {
            let (callee, place, callers) = split(code, stack);
            rows.entry((kind, place, callee)).or_default().push((callers, sums));
        }
        let row =
            |((kind, place, callee), parts)| WaitRow { kind, place, callee, ..add_up(code, parts) };
        table.rows = rows.into_iter().map(row).collect();
        table.rows.sort_by_key(|row| Reverse(row.total));
        table
    }
}

fn add_up(code: &Code, parts: Vec<(Vec<SymbolId>, Sums)>) -> WaitRow {
    let (mut row, mut callers) = (WaitRow::default(), BTreeMap::new());
    let mut wakers: BTreeMap<Place, Vec<_>> = BTreeMap::new();
    for (chain, Sums { total, count, longest, by_waker, .. }) in parts {
        add(&mut row.total, total);
        add(callers.entry(chain).or_default(), total);
        (row.count, row.longest) = (row.count + count, row.longest.max(longest));
        for ((stack, outsider), time) in by_waker {
            if let (_, Some(place), chain) = split(code, stack) {
                wakers.entry(place).or_default().push((chain, outsider, time));
            }
        }
    }
    row.culprits = wakers.into_iter().map(|(place, parts)| culprit(place, parts)).collect();
    row.culprits.sort_by_key(|culprit| Reverse(culprit.total));
    WaitRow { callers: longest_first(callers), ..row }
}

fn culprit(place: Place, parts: Vec<(Vec<SymbolId>, Outsider, u64)>) -> Culprit {
    let (mut total, mut chains, mut outsiders) = (0, BTreeMap::new(), BTreeMap::new());
    for (chain, outsider, time) in parts {
        add(&mut total, time);
        add(chains.entry(chain).or_default(), time);
        add(outsiders.entry(outsider).or_default(), time);
    }
    let outsider = outsiders.into_iter().find(|&(_, time)| time > total / 2).and_then(|it| it.0);
    Culprit { place, total, callers: longest_first(chains).swap_remove(0).0, outsider }
}

/// The library function that the user's code calls, the place of that call, and its callers.
fn split(code: &Code, stack: StackId) -> (Option<SymbolId>, Option<Place>, Vec<SymbolId>) {
    let sites = Vec::from_iter(sites(code, stack));
    let in_library = || kinds::locking_depth(code, stack).min(sites.len().saturating_sub(1));
    let at = sites.iter().position(|site| !code.is_system(site.symbol)).unwrap_or_else(in_library);
    let place = sites.get(at).map(|site| Place { function: site.symbol, source: site.source });
    let callers =
        sites.iter().skip(at + 1).map(|site| site.symbol).filter(|&it| !code.is_system(it));
    // In a stripped program, the exported functions say more than the addresses between them.
    let is_named = |&symbol: &SymbolId| code.function(symbol).is_some_and(|it| it.symbol.is_some());
    let has_names = callers.clone().any(|it| is_named(&it));
    let callers = callers.filter(|it| !has_names || is_named(it)).take(CALLERS).collect();
    (at.checked_sub(1).map(|inner| sites[inner].symbol), place, callers)
}

fn add(sum: &mut u64, time: u64) {
    *sum = sum.saturating_add(time);
}

fn longest_first<K>(times: BTreeMap<K, u64>) -> Vec<(K, u64)> {
    let mut times = Vec::from_iter(times);
    times.sort_by_key(|&(_, time)| Reverse(time));
    times
}
