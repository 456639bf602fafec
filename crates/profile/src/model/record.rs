//! A profile arrives in pieces, whether from a recorder or from a file.

use super::parts::PlacedBoundary;
use super::{
    Activity, BranchStack, CallCount, Event, Frame, Library, Names, PartBoundary, Process, Profile,
    Run, Sample, Stack, Status, TakenBranch, Thread, TimedCall, Wait,
};

/// A piece of a profile. Lists continue their table, and refer only to what came before.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Run(Run),
    Events(Vec<Event>),
    Threads(Vec<Thread>),
    /// One with the id and start of an earlier one replaces it.
    Processes(Vec<Process>),
    Libraries(Vec<Library>),
    Frames(Vec<Frame>),
    Stacks(Vec<Stack>),
    Samples(Vec<Sample>),
    Calls(Vec<CallCount>),
    TimedCalls(Vec<TimedCall>),
    Activity(Vec<Activity>),
    Waits(Vec<Wait>),
    Branches(Vec<TakenBranch>),
    BranchStacks(Vec<BranchStack>),
    PartBoundary(PartBoundary),
    Names(Names),
    Status(Status),
}

/// A record refers to something that no earlier record defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it refers to an undefined {0}")]
pub struct Undefined(&'static str);

/// Checks that all `ids` are below `count`.
fn defined<I: index_vec::Idx>(
    what: &'static str,
    count: usize,
    ids: impl IntoIterator<Item = I>,
) -> Result<(), Undefined> {
    let valid = ids.into_iter().all(|id| id.index() < count);
    valid.then_some(()).ok_or(Undefined(what))
}

impl Profile {
    /// Adds a record. One that is refused changes nothing.
    pub fn apply(&mut self, record: Record) -> Result<(), Undefined> {
        self.check(&record)?;
        match record {
            Record::Run(run) => self.run = run,
            Record::Status(status) => self.status = status,
            Record::Events(events) => self.events.extend(events),
            Record::Threads(threads) => self.threads.extend(threads),
            Record::Libraries(libraries) => self.libraries.extend(libraries),
            Record::Processes(processes) => {
                self.processes.extend(processes.into_iter().map(|it| ((it.pid, it.start), it)));
            }
            Record::Samples(samples) => {
                let waiting = self.waiting_event();
                let mark = |it: Sample| Sample { is_wait: Some(it.event) == waiting, ..it };
                self.samples.extend(samples.into_iter().map(mark));
            }
            Record::TimedCalls(calls) => self.timed_calls.extend(calls),
            Record::Activity(activity) => self.activity.extend(activity),
            Record::Waits(waits) => self.waits.extend(waits),
            Record::Calls(calls) => self.calls.extend(calls),
            Record::Branches(branches) => self.branches.extend(branches),
            Record::BranchStacks(stacks) => self.branch_stacks.extend(stacks),
            Record::PartBoundary(boundary) => {
                self.boundaries.push(PlacedBoundary {
                    boundary,
                    samples: self.samples.len(),
                    calls: self.calls.len(),
                    timed_calls: self.timed_calls.len(),
                    branch_stacks: self.branch_stacks.len(),
                });
            }
            Record::Frames(frames) => {
                self.frames.extend(frames);
                self.frame_locations.resize(self.frames.len(), None);
            }
            Record::Stacks(stacks) => {
                for stack in stacks {
                    self.stacks.push(stack);
                }
            }
            Record::Names(names) => self.apply_names(names),
        }
        Ok(())
    }

    fn apply_names(&mut self, names: Names) {
        self.files.extend(names.files);
        self.functions.extend(names.functions);
        self.locations.extend(names.locations);
        names.reuses.into_iter().for_each(|reuse| self.rewrites.reuses.add(reuse));
        self.rewrites.tail_calls.extend(names.tail_calls);
        self.rewrites.twins.extend(names.twins);
        for (frame, location) in names.frames {
            self.frame_locations[frame] = Some(location);
        }
        for (library, quality) in names.libraries {
            self.libraries[library].names = quality;
        }
    }

    fn check(&self, record: &Record) -> Result<(), Undefined> {
        match record {
            Record::Events(events) if self.events.len() + events.len() > usize::from(u16::MAX) => {
                Err(Undefined("event"))
            }
            Record::Frames(frames) => {
                defined("library", self.libraries.len(), frames.iter().map(|f| f.library))
            }
            Record::Stacks(stacks) => {
                defined("frame", self.frames.len(), stacks.iter().map(|s| s.frame))?;
                let mut stacks = (self.stacks.id_count()..).zip(stacks);
                stacks.try_for_each(|(id, stack)| defined("stack", id, [stack.parent]))
            }
            Record::Calls(calls) => {
                let costs = self.graph.as_ref().map_or(0, |graph| graph.call_costs.len());
                defined("stack", self.stacks.id_count(), calls.iter().map(|call| call.stack))?;
                defined("thread", self.threads.len(), calls.iter().map(|call| call.thread))?;
                defined("cost", costs, calls.iter().filter_map(|call| call.costs))
            }
            Record::Samples(samples) => {
                defined("stack", self.stacks.id_count(), samples.iter().map(|s| s.stack))?;
                defined("thread", self.threads.len(), samples.iter().map(|s| s.thread))?;
                defined("event", self.events.len(), samples.iter().map(|s| s.event))
            }
            Record::TimedCalls(calls) => {
                defined("stack", self.stacks.id_count(), calls.iter().map(|call| call.stack))?;
                defined("thread", self.threads.len(), calls.iter().map(|call| call.thread))
            }
            Record::Waits(waits) => {
                let wakers = || waits.iter().filter_map(|wait| wait.waker);
                let threads = waits.iter().map(|it| it.thread).chain(wakers().map(|it| it.thread));
                defined("stack", self.stacks.id_count(), wakers().map(|waker| waker.stack))?;
                defined("thread", self.threads.len(), threads)
            }
            Record::Branches(branches) => {
                let frames = |it: &TakenBranch| [it.from, it.to].into_iter().chain(it.block_start);
                defined("frame", self.frames.len(), branches.iter().flat_map(frames))
            }
            Record::BranchStacks(stacks) => {
                let branches = stacks.iter().flat_map(|s| &s.branches).copied();
                defined("branch", self.branches.len(), branches)?;
                defined("thread", self.threads.len(), stacks.iter().map(|s| s.thread))?;
                defined("event", self.events.len(), stacks.iter().map(|s| s.event))
            }
            Record::Names(names) => self.check_names(names),
            _ => Ok(()),
        }
    }

    fn check_names(&self, names: &Names) -> Result<(), Undefined> {
        let files = self.files.len() + names.files.len();
        let functions = self.functions.len() + names.functions.len();
        let locations = self.locations.len() + names.locations.len();
        for function in &names.functions {
            defined("library", self.libraries.len(), [function.library])?;
            defined("file", files, function.file)?;
        }
        for (id, location) in (self.locations.len()..).zip(&names.locations) {
            defined("function", functions, [location.function])?;
            defined("file", files, location.file)?;
            defined("location", id, location.inlined_into)?;
        }
        let reuses = names.reuses.iter().map(|reuse| (reuse.frame, reuse.location));
        for (frame, location) in names.frames.iter().copied().chain(reuses) {
            defined("frame", self.frames.len(), [frame])?;
            defined("location", locations, [location])?;
        }
        for twin in &names.twins {
            defined("frame", self.frames.len(), [twin.caller, twin.callee])?;
            defined("location", locations, [twin.location])?;
        }
        for calls in &names.tail_calls {
            defined("frame", self.frames.len(), [calls.caller, calls.callee])?;
            defined("library", self.libraries.len(), calls.frames.iter().map(|it| it.0.library))?;
            defined("location", locations, calls.frames.iter().map(|it| it.1))?;
        }
        defined("library", self.libraries.len(), names.libraries.iter().map(|&(id, _)| id))
    }
}
