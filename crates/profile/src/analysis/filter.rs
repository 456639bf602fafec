//! Which samples a view is about.

use std::ops::Range;

use super::code::PseudoFrame;
use super::timespan::{self, Timespans};
use super::{Code, Cycles, Pattern, SymbolId};
use crate::{BranchStack, Profile, Root};
use crate::{CallCount, EventId, IndexVec, Library, Sample, StackId, Stacks, Thread, ThreadId};

/// A sample is kept if it passes every list that is not empty, by matching any of its entries.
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
    /// Only a call graph is affected.
    pub cycles: Cycles,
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
        (pids.into_iter().map(Mismatch::Pid))
            .chain(tids.into_iter().map(Mismatch::Tid))
            .chain(comms.into_iter().map(Mismatch::Comm))
            .chain(libraries.into_iter().map(Mismatch::Library))
            .chain(symbols.cloned().map(Mismatch::Symbol))
            .chain(events.into_iter().map(Mismatch::Event))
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

    /// The samples of all events that pass, each clipped to `times`.
    pub(super) fn samples<'a>(&self, code: &'a Code) -> impl Iterator<Item = Sample> + use<'a> {
        let (keeps, spans) = (self.compile(code), Timespans::of(code.profile()));
        let windows = timespan::union(&self.times);
        let mut kept =
            code.profile().samples.iter().filter(move |sample| keeps(sample.thread, sample.stack));
        // The sample that is being clipped, and its next window.
        let mut current = None;
        std::iter::from_fn(move || {
            if windows.is_empty() {
                return kept.next().copied();
            }
            loop {
                let (sample, next) = current.take().or_else(|| Some((kept.next()?, 0)))?;
                let span = spans.span(sample);
                let mut rest = windows.iter().enumerate().skip(next);
                let clip = |(at, window)| Some((at, timespan::clip(sample, &span, window)?));
                if let Some((at, part)) = rest.find_map(clip) {
                    current = Some((sample, at + 1));
                    return Some(part);
                }
            }
        })
    }

    /// The counted calls that pass.
    pub(super) fn calls<'a>(&self, code: &'a Code) -> impl Iterator<Item = &'a CallCount> {
        let keeps = self.compile(code);
        let is_in_time = |call: &CallCount| passes(&self.times, |times| times.contains(&call.time));
        code.profile()
            .calls
            .iter()
            .filter(move |call| keeps(call.thread, call.stack) && is_in_time(call))
    }

    /// The branch stacks of all events that pass by their threads and times. They have no callers,
    /// and leaving out those of some functions would distort the rates of others.
    pub(super) fn branch_stacks<'a>(
        &self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = &'a BranchStack> {
        let threads: IndexVec<ThreadId, bool> =
            profile.threads.iter().map(|thread| self.keeps_thread(thread)).collect();
        profile.branch_stacks.iter().filter(move |stack| {
            threads[stack.thread] && passes(&self.times, |times| times.contains(&stack.time))
        })
    }

    /// A test of all but the event and the time. It matches each name once, however many samples
    /// it sees.
    fn compile(&self, code: &Code) -> impl Fn(ThreadId, StackId) -> bool + use<> {
        let threads: IndexVec<ThreadId, bool> =
            code.profile().threads.iter().map(|thread| self.keeps_thread(thread)).collect();
        let in_library = (!self.libraries.is_empty()).then(|| self.stacks_in_libraries(code));
        let with_symbol = (!self.symbols.is_empty()).then(|| self.stacks_with_symbols(code));
        move |thread, stack| {
            threads[thread]
                && in_library.as_ref().is_none_or(|stacks| stacks[stack])
                && with_symbol.as_ref().is_none_or(|stacks| stacks[stack])
        }
    }

    fn keeps_thread(&self, thread: &Thread) -> bool {
        passes(&self.pids, |&pid| pid == thread.pid)
            && passes(&self.tids, |&tid| tid == thread.tid)
            && passes(&self.comms, |pattern| names_thread(pattern, thread))
    }

    fn stacks_in_libraries(&self, code: &Code) -> IndexVec<StackId, bool> {
        let profile = code.profile();
        let is_wanted = |library| self.libraries.iter().any(|name| names_library(name, library));
        let wanted: Vec<bool> = profile.libraries.iter().map(is_wanted).collect();
        let libraries = profile.stacks.iter().map(|(_, stack)| profile.frames[stack.frame].library);
        [false; Stacks::ROOTS].into_iter().chain(libraries.map(|id| wanted[id.index()])).collect()
    }

    fn stacks_with_symbols(&self, code: &Code) -> IndexVec<StackId, bool> {
        let mut wanted = IndexVec::<SymbolId, _>::from_vec(vec![false; code.symbol_count()]);
        self.symbols.iter().flat_map(|name| functions(code, name)).for_each(|id| wanted[id] = true);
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
