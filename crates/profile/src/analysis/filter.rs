//! Which samples a view is about.

use std::collections::VecDeque;
use std::ops::Range;

use super::code::PseudoFrame;
use super::timespan::{Timespans, Windows};
use super::waits::WaitIndex;
use super::{Code, Cycles, Pattern, SymbolId};
use crate::{BranchStack, Profile, Root, TimedCall};
use crate::{CallCount, EventId, IndexVec, Library, Sample, StackId, Stacks, Thread, ThreadId};

/// A sample is kept if it matches an entry of every list that is not empty, and none of `excluded`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Names of threads or of their processes.
    pub comms: Vec<Pattern>,
    /// Names or paths of the library that was running: that of the innermost frame.
    pub libraries: Vec<Pattern>,
    /// Functions anywhere on the stack, so that their callees count too.
    pub symbols: Vec<Pattern>,
    /// Nanoseconds since the recording began. A wait counts for its part within them.
    pub times: Vec<Range<u64>>,
    pub events: Vec<Pattern>,
    /// Functions anywhere on the stack, threads and processes whose samples are left out.
    pub excluded: Vec<Pattern>,
    /// Leaves out the waits for work: see [`WaitTable`](super::WaitTable).
    pub without_idle: bool,
    pub state: Option<ThreadState>,
    /// Keeps only what threads did within timed calls of more nanoseconds than this. `times` then
    /// choose among those calls.
    pub slower_than: Option<u64>,
    /// Only a call graph is affected.
    pub cycles: Cycles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    Running,
    Waiting,
}

/// An entry of a filter that names nothing in the profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("no process has the id {0}")]
    Pid(u32),
    #[error("no thread has the id {0}")]
    Tid(u32),
    #[error("no thread or process is called `{0}`")]
    Comm(Pattern),
    #[error("no library is called `{0}`")]
    Library(Pattern),
    #[error("no function is called `{0}`")]
    Symbol(Pattern),
    #[error("no event is called `{0}`")]
    Event(Pattern),
    #[error("no function, thread or process is called `{0}`")]
    Excluded(Pattern),
}

/// What a filter's names and ids keep. Each name is matched once, however many samples are tested.
#[derive(Debug)]
pub(super) struct KeptStacks {
    threads: IndexVec<ThreadId, bool>,
    in_library: Option<IndexVec<StackId, bool>>,
    with_symbol: Option<IndexVec<StackId, bool>>,
    excluded: Option<IndexVec<StackId, bool>>,
}

impl KeptStacks {
    fn holds(&self, &Sample { thread, stack, .. }: &Sample) -> bool {
        self.threads[thread]
            && self.in_library.as_ref().is_none_or(|stacks| stacks[stack])
            && self.with_symbol.as_ref().is_none_or(|stacks| stacks[stack])
            && self.excluded.as_ref().is_none_or(|stacks| !stacks[stack])
    }
}

impl Filter {
    /// The entries that are probably mistakes.
    pub fn mismatches(&self, code: &Code) -> Vec<Mismatch> {
        fn unmatched<E: Clone, T>(
            entries: &[E],
            things: impl Iterator<Item = T> + Clone,
            matches: impl Fn(&E, T) -> bool,
        ) -> Vec<E> {
            let is_unmatched = |entry: &&E| !things.clone().any(|thing| matches(entry, thing));
            entries.iter().filter(is_unmatched).cloned().collect()
        }
        let Profile { threads, libraries, events, .. } = code.profile();
        let pids = unmatched(&self.pids, threads.iter(), |&pid, thread| thread.pid == pid);
        let tids = unmatched(&self.tids, threads.iter(), |&tid, thread| thread.tid == tid);
        let comms = unmatched(&self.comms, threads.iter(), names_thread);
        let libraries = unmatched(&self.libraries, libraries.iter(), names_library);
        let symbols = self.symbols.iter().filter(|name| functions(code, name).is_empty());
        let events = unmatched(&self.events, events.iter(), |name, e| name.matches(&e.name));
        let mut excluded = unmatched(&self.excluded, threads.iter(), names_thread);
        excluded.retain(|name| functions(code, name).is_empty());
        (pids.into_iter().map(Mismatch::Pid))
            .chain(tids.into_iter().map(Mismatch::Tid))
            .chain(comms.into_iter().map(Mismatch::Comm))
            .chain(libraries.into_iter().map(Mismatch::Library))
            .chain(symbols.cloned().map(Mismatch::Symbol))
            .chain(events.into_iter().map(Mismatch::Event))
            .chain(excluded.into_iter().map(Mismatch::Excluded))
            .collect()
    }

    pub fn selected_events(&self, profile: &Profile) -> Vec<EventId> {
        let name = |id: EventId| &profile.events[id].name;
        let kept = |&id: &EventId| passes(&self.events, |pattern| pattern.matches(name(id)));
        profile.events.indices().filter(kept).collect()
    }

    /// For a view of one event: the first of those selected that has samples, or else the first.
    pub fn leading_event(&self, profile: &Profile) -> Option<EventId> {
        let events = self.selected_events(profile);
        let is_sampled = |id: &&EventId| profile.samples.iter().any(|it| it.event == **id);
        events.iter().find(is_sampled).or(events.first()).copied()
    }

    /// The same filter for the leading event alone.
    pub fn for_one_event(mut self, profile: &Profile) -> Self {
        if let Some(event) = self.leading_event(profile) {
            // A name that matches nothing stays, to be reported.
            self.events.retain(|name| !profile.events.iter().any(|it| name.matches(&it.name)));
            self.events.push(profile.events[event].name.as_str().into());
        }
        self
    }

    /// Whether it can leave out a sample of a selected event.
    pub(super) fn tests_samples(&self) -> bool {
        *self != Self { events: self.events.clone(), cycles: self.cycles, ..Self::default() }
    }

    /// The samples of all events that pass, each clipped to `times` or to the slow calls.
    pub(super) fn samples<'a>(
        &self,
        code: &'a Code,
        kept: &'a KeptStacks,
    ) -> impl Iterator<Item = Sample> + use<'a> {
        let profile = code.profile();
        let windows = match self.slower_than {
            Some(limit) => Windows::of_calls(
                profile,
                self.timed_calls(profile).filter(|it| it.duration > limit),
            ),
            None => Windows::of_times(&self.times),
        };
        self.samples_within(code, kept, windows)
    }

    /// The same with other windows.
    pub(super) fn samples_within<'a>(
        &self,
        code: &'a Code,
        kept: &'a KeptStacks,
        windows: Windows,
    ) -> impl Iterator<Item = Sample> + use<'a> {
        let profile = code.profile();
        let wants_waits = self.state.map(|state| state == ThreadState::Waiting);
        let mut idle = self.without_idle.then(|| WaitIndex::new(code));
        let mut kept = profile.samples.iter().filter(move |sample| {
            kept.holds(sample)
                && wants_waits.is_none_or(|it| it == sample.is_wait)
                && !(sample.is_wait && idle.as_mut().is_some_and(|index| index.is_idle(sample)))
        });
        let (spans, mut parts) = (Timespans::of(profile), VecDeque::new());
        std::iter::from_fn(move || {
            if let Windows::All = windows {
                return kept.next();
            }
            while parts.is_empty() {
                let sample = kept.next()?;
                parts.extend(spans.parts(sample, windows.of(&profile.threads[sample.thread])));
            }
            parts.pop_front()
        })
    }

    /// The timed calls that pass by their threads, and that overlap `times`.
    pub(super) fn timed_calls<'a>(
        &self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = &'a TimedCall> {
        let threads = self.kept_threads(profile);
        profile.timed_calls.iter().filter(move |call| {
            let overlaps =
                |times: &Range<u64>| call.start < times.end && call.span().end >= times.start;
            threads[call.thread] && passes(&self.times, overlaps)
        })
    }

    /// A counted call has no whole stack and no length, so nothing tells whether some filters would
    /// keep it.
    pub(super) fn applies_to_counts(&self) -> bool {
        [&self.symbols, &self.libraries, &self.excluded].iter().all(|names| names.is_empty())
            && self.slower_than.is_none()
    }

    /// The counted calls that pass by their threads and times.
    pub(super) fn calls<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a CallCount> {
        let threads = self.kept_threads(profile);
        profile.calls.iter().filter(move |call| {
            threads[call.thread] && passes(&self.times, |times| times.contains(&call.time))
        })
    }

    /// The branch stacks of all events that pass by their threads and times. They have no callers,
    /// and leaving out those of some functions would distort the rates of others.
    pub(super) fn branch_stacks<'a>(
        &self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = &'a BranchStack> {
        let threads = self.kept_threads(profile);
        profile.branch_stacks.iter().filter(move |stack| {
            threads[stack.thread] && passes(&self.times, |times| times.contains(&stack.time))
        })
    }

    pub(super) fn kept_stacks(&self, code: &Code) -> KeptStacks {
        let in_library = (!self.libraries.is_empty()).then(|| self.stacks_in_libraries(code));
        let [with_symbol, excluded] = [&self.symbols, &self.excluded]
            .map(|names| (!names.is_empty()).then(|| stacks_with_symbols(code, names)));
        KeptStacks { threads: self.kept_threads(code.profile()), in_library, with_symbol, excluded }
    }

    fn kept_threads(&self, profile: &Profile) -> IndexVec<ThreadId, bool> {
        let is_kept = |thread: &Thread| {
            passes(&self.pids, |&pid| pid == thread.pid)
                && passes(&self.tids, |&tid| tid == thread.tid)
                && passes(&self.comms, |pattern| names_thread(pattern, thread))
                && !self.excluded.iter().any(|pattern| names_thread(pattern, thread))
        };
        profile.threads.iter().map(is_kept).collect()
    }

    fn stacks_in_libraries(&self, code: &Code) -> IndexVec<StackId, bool> {
        let profile = code.profile();
        let is_wanted = |library| self.libraries.iter().any(|name| names_library(name, library));
        let wanted: Vec<bool> = profile.libraries.iter().map(is_wanted).collect();
        let libraries = profile.stacks.iter().map(|(_, stack)| profile.frames[stack.frame].library);
        [false; Stacks::ROOTS].into_iter().chain(libraries.map(|id| wanted[id.index()])).collect()
    }
}

fn stacks_with_symbols(code: &Code, names: &[Pattern]) -> IndexVec<StackId, bool> {
    let mut wanted = IndexVec::<SymbolId, _>::from_vec(vec![false; code.symbol_count()]);
    names.iter().flat_map(|name| functions(code, name)).for_each(|id| wanted[id] = true);
    let any_wanted = |mut sites: Range<u32>| sites.any(|site| wanted[code.site(site).symbol]);
    let stacks = &code.profile().stacks;
    let is_cut = |id| matches!(stacks.root(StackId::new(id)), Root::Truncated(_));
    let mut kept: IndexVec<StackId, bool> = (0..Stacks::ROOTS)
        .map(|id| is_cut(id) && any_wanted(PseudoFrame::Truncated.sites()))
        .collect();
    for (_, stack) in stacks.iter() {
        kept.push(kept[stack.parent] || any_wanted(code.sites_of(stack.frame)));
    }
    if any_wanted(PseudoFrame::Unknown.sites()) {
        kept.raw[..Stacks::ROOTS].fill(true);
    }
    kept
}

fn passes<E>(entries: &[E], matches: impl FnMut(&E) -> bool) -> bool {
    entries.is_empty() || entries.iter().any(matches)
}

fn functions(code: &Code, name: &Pattern) -> Vec<SymbolId> {
    code.meant_by(name, (0..code.symbol_count()).map(SymbolId::new))
}

fn names_thread(pattern: &Pattern, thread: &Thread) -> bool {
    pattern.matches(&thread.name) || pattern.matches(&thread.process)
}

fn names_library(pattern: &Pattern, library: &Library) -> bool {
    pattern.matches(library.name()) || pattern.matches(&library.path)
}
