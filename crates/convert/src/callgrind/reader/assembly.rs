//! Gathers what a file holds, and makes a profile of it.

use std::rc::Rc;

use rprof_profile::analysis::{PlacedCost, estimate_stacks, outer_name, plain};
use rprof_profile::{
    Action, CallCount, Event, EventId, FileId, Frame, FrameId, FrameKind, Function, FunctionId,
    Graph, Library, LibraryId, LibraryKind, Location, LocationId, NameQuality, PartBoundary,
    Profile, Rate, Record, Recursion, Root, Sample, Scope, StackInterner, Thread, Unit,
};
use rustc_hash::FxHashMap;

use super::callees::{Callee, Definitions};

pub const UNKNOWN: &str = "???";

/// Costs are divided among callers down to this fraction of the whole.
const GRAINS: u64 = 10_000;

/// One header with its body: a part, or one thread of a part.
#[derive(Default)]
pub struct Section {
    pub pid: u32,
    pub thread: Option<u32>,
    pub part: u64,
    pub trigger: String,
    /// What the file states for one event, with the index of that.
    pub summary: Option<(usize, i128)>,
    pub totals: Option<(usize, i128)>,
    /// By event.
    pub costs: Vec<Vec<PlacedCost>>,
    /// The place, callee, count and costs of each.
    pub calls: Vec<(FrameId, FunctionId, u64, Box<[u64]>)>,
}

impl Section {
    pub fn next(&self) -> Self {
        Self { pid: self.pid, part: self.part.saturating_add(1), ..Self::default() }
    }

    /// Takes a line with a weight for each event, and returns how many bytes that keeps.
    pub fn add(&mut self, place: PlacedCost, calls: Option<u64>, weights: &[u64]) -> usize {
        let mut kept = (weights.len() - self.costs.len()) * size_of::<Vec<PlacedCost>>();
        self.costs.resize(weights.len(), Vec::new());
        for (costs, &weight) in self.costs.iter_mut().zip(weights).filter(|(_, it)| **it > 0) {
            costs.push(PlacedCost { weight, ..place });
            kept += size_of::<PlacedCost>();
        }
        if let Some((count, callee)) = calls.zip(place.callee) {
            self.calls.push((place.frame, callee, count, weights.into()));
            kept += size_of_val(weights);
        }
        kept
    }

    /// Says so if the lines do not add up.
    fn shortfall(&self, negated: &[(usize, usize)]) -> Option<String> {
        let (event, stated) = self.totals.or(self.summary)?;
        let negative = negated.iter().find(|it| it.0 == event).map_or(0, |it| self.total(it.1));
        let found = i128::from(self.total(event)) - i128::from(negative);
        // A summary may hold a little that no line does.
        let slack = if self.totals.is_some() { 0 } else { stated.unsigned_abs() / 100 };
        (found.abs_diff(stated) > slack).then(|| {
            format!("the costs add up to {found}, but the file gives {stated}: it may be cut short")
        })
    }

    fn total(&self, event: usize) -> u64 {
        let own = self.costs.get(event).into_iter().flatten().filter(|it| it.callee.is_none());
        own.map(|cost| cost.weight).fold(0, u64::saturating_add)
    }
}

#[derive(Default)]
pub struct File {
    pub creator: String,
    pub command: String,
    pub notes: Vec<String>,
    pub events: Vec<String>,
    /// Each event that has negative costs, and the event that holds those.
    pub negated: Vec<(usize, usize)>,
    pub sections: Vec<Section>,
    /// The size of the costs and names of functions, which can outgrow the text that gave them.
    pub kept_bytes: usize,
    profile: Profile,
    /// Every name, so that each is hashed only where it is spelled out.
    texts: Vec<Rc<str>>,
    text_indices: FxHashMap<Rc<str>, usize>,
    libraries: FxHashMap<usize, LibraryId>,
    sources: FxHashMap<usize, FileId>,
    functions: FxHashMap<(LibraryId, Option<FileId>, usize), FunctionId>,
    callees: Vec<Callee>,
    callee_numbers: FxHashMap<Callee, FunctionId>,
    locations: FxHashMap<Location, LocationId>,
    frames: FxHashMap<(LocationId, u64), FrameId>,
}

impl File {
    pub fn text(&mut self, text: &str) -> usize {
        self.text_indices.get(text).copied().unwrap_or_else(|| {
            let text = Rc::<str>::from(text);
            self.text_indices.insert(text.clone(), self.texts.len());
            self.texts.push(text);
            self.texts.len() - 1
        })
    }

    pub fn library(&mut self, path: usize) -> LibraryId {
        *self.libraries.entry(path).or_insert_with(|| {
            let library = Library::new(&*self.texts[path], LibraryKind::Binary, None);
            self.profile.libraries.push(Library { names: NameQuality::DebugInfo, ..library })
        })
    }

    pub fn source(&mut self, path: usize) -> Option<FileId> {
        let text = Some(&*self.texts[path]).filter(|&text| !text.is_empty() && text != UNKNOWN)?;
        Some(*self.sources.entry(path).or_insert_with(|| self.profile.files.push(text.to_owned())))
    }

    pub fn function(
        &mut self,
        library: Option<LibraryId>,
        file: Option<FileId>,
        name: usize,
    ) -> FunctionId {
        let library = library.unwrap_or_else(|| {
            let unknown = self.text(UNKNOWN);
            self.library(unknown)
        });
        *self.functions.entry((library, file, name)).or_insert_with(|| {
            self.kept_bytes += self.texts[name].len();
            let symbol = Some(self.texts[name].to_string());
            self.profile.functions.push(Function { library, symbol, file, line: 0, address: None })
        })
    }

    /// A number that stands for the function until all of them have been read.
    pub fn callee(&mut self, callee: Callee) -> FunctionId {
        *self.callee_numbers.entry(callee).or_insert_with(|| {
            self.kept_bytes += self.texts[callee.name].len();
            self.callees.push(callee);
            FunctionId::new(self.callees.len() - 1)
        })
    }

    fn resolve_callees(&mut self) {
        let unknown = self.text_indices.get(UNKNOWN).and_then(|text| self.libraries.get(text));
        let definitions = Definitions::new(&self.functions, &self.texts, unknown.copied());
        let callees = std::mem::take(&mut self.callees);
        let found: Vec<_> = callees.iter().map(|callee| definitions.find(callee)).collect();
        let function = |(found, it): (Option<FunctionId>, Callee)| {
            found.unwrap_or_else(|| self.function(it.library, it.file, it.name))
        };
        let functions: Vec<_> = found.into_iter().zip(callees).map(function).collect();
        for Section { costs, calls, .. } in &mut self.sections {
            let callees = costs.iter_mut().flatten().flat_map(|cost| &mut cost.callee);
            for callee in callees.chain(calls.iter_mut().map(|call| &mut call.1)) {
                *callee = functions[callee.index()];
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let negated = self.negated.iter().map(|&(event, negative)| {
            let [event, negative] = [event, negative].map(|it| plain(&self.events[it]));
            format!("{event} has only its positive costs; `-e {negative}` shows the negative ones")
        });
        self.sections.iter().find_map(|it| it.shortfall(&self.negated)).into_iter().chain(negated)
    }

    pub fn frame(
        &mut self,
        function: FunctionId,
        file: Option<FileId>,
        line: u32,
        address: u64,
    ) -> FrameId {
        let profile = &mut self.profile;
        let location = Location { function, file, line, inlined_into: None };
        let new = || profile.locations.push(location);
        let location = *self.locations.entry(location).or_insert_with(new);
        *self.frames.entry((location, address)).or_insert_with(|| {
            // A call has the address of its own instruction, not the one that it returns to.
            let (library, kind) = (profile.functions[function].library, FrameKind::Interrupted);
            profile.frame_locations.push(Some(location));
            profile.frames.push(Frame { library, address, kind })
        })
    }

    pub fn into_profile(mut self) -> Profile {
        self.resolve_callees();
        let mut sections = std::mem::take(&mut self.sections);
        sections.sort_by_key(|section| section.part);
        let grain =
            |event| sections.iter().map(|it| it.total(event)).fold(0, u64::saturating_add) / GRAINS;
        let grains: Vec<u64> = (0..self.events.len()).map(grain).collect();
        self.profile.events = self.events.iter().map(|name| event(name)).collect();
        self.profile.run.command = vec![self.command.clone()];
        self.profile.run.pids = sections.iter().take(1).map(|section| section.pid).collect();
        self.profile.status.finished = true;

        let notes = std::mem::take(&mut self.notes);
        let mut graph = Graph { recursion: self.recursion(), notes, ..Graph::default() };
        let (mut stacks, mut threads) = (StackInterner::default(), FxHashMap::default());
        let mut sections = sections.into_iter().peekable();
        while let Some(section) = sections.next() {
            let thread = *threads.entry((section.pid, section.thread)).or_insert_with(|| {
                self.profile.threads.push(thread(&self.command, section.pid, section.thread))
            });
            let sample = |event, (stack, weight)| Sample {
                weight,
                stack,
                thread,
                event: EventId::new(event),
                ..Sample::default()
            };
            for (event, costs) in section.costs.iter().enumerate() {
                let weighted = estimate_stacks(costs, grains[event], &mut stacks);
                self.profile.samples.extend(weighted.into_iter().map(|it| sample(event, it)));
            }
            for (place, callee, count, costs) in section.calls {
                let entry = self.frame(callee, self.profile.functions[callee].file, 0, 0);
                let caller = stacks.intern(Root::Unchecked.stack(), place);
                let (stack, costs) = (stacks.intern(caller, entry), graph.call_costs.push(costs));
                self.profile.calls.push(CallCount {
                    time: 0,
                    count,
                    stack,
                    thread,
                    costs: Some(costs),
                });
            }
            if sections.peek().is_some_and(|next| next.part != section.part) {
                let action = Action::Dump { trigger: section.trigger };
                let boundary = PartBoundary { time: 0, scope: Scope::All, action };
                self.profile.apply(Record::PartBoundary(boundary)).expect("it refers to nothing");
            }
        }
        self.profile.apply(Record::Stacks(stacks.take_new())).expect("the frames are defined");
        self.profile.graph = Some(graph);
        self.profile
    }

    fn recursion(&self) -> Recursion {
        let mut names = self.profile.functions.iter().filter_map(|it| it.symbol.as_deref());
        match &*self.creator {
            "rprof" => Recursion::CountedOnce,
            _ if names.any(|name| outer_name(name).is_some()) => Recursion::Levelled,
            _ => Recursion::Merged,
        }
    }
}

fn event(name: &str) -> Event {
    // As rprof writes a time.
    let (name, unit) =
        name.strip_suffix("Ns").map_or((name, Unit::Count), |name| (name, Unit::Nanoseconds));
    Event { name: name.to_owned(), unit, rate: Rate::Period(1), user_only: false, cpus: None }
}

fn thread(command: &str, pid: u32, number: Option<u32>) -> Thread {
    let program = command.split_ascii_whitespace().next().unwrap_or(UNKNOWN);
    let process = program.rsplit('/').next().unwrap_or_default().to_owned();
    let name = number.map_or(process.clone(), |number| format!("thread {number}"));
    Thread { pid, tid: number.unwrap_or(pid), name, process }
}
