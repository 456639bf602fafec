//! Decides which samples count and where parts end, from the [`Rules`], the samples' stacks and
//! the hits of probes. All of those come in order of time, so every boundary is exact.

mod call_ends;
mod hits;
mod probe_group;
mod samples;
mod scan;
mod site_index;
#[cfg(test)]
mod tests;
mod timing;

use std::mem::take;
use std::ops::Range;

use call_ends::SharedProbes;
use probe_group::Purpose;
use rprof_address::{FileOffset, RuntimeAddress};
use rprof_profile::analysis::Pattern;
use rprof_profile::{Action, Event, FrameKind, Scope};
use rprof_sampler::live::probes::ProbeRequest;
use rprof_sampler::{Callchain, NewMapping, Regions, Task};
use rustc_hash::{FxHashMap, FxHashSet};
use scan::SiteScan;
pub use scan::scan;
use site_index::ProbeSiteIndex;
use timing::Timing;

use crate::rules::{Role, Rules};

/// How the trigger of a macro's dump begins.
pub const CLIENT_REQUEST: &str = "Client Request";

/// Something that the probes or the user have to know of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Discovery {
    Library(String),
    /// A function that a rule names, and its library.
    Function(String, String),
    /// Indirect functions that rules name.
    Indirect(Vec<String>),
    /// A thread has mapped a library that has instructions to probe.
    Probeable {
        task: Task,
        library: String,
        is_new: bool,
    },
    /// A process needs other probes for the ends of calls.
    ProbesChanged {
        pid: u32,
    },
    /// Other calls pass a probe at the end of calls too often.
    HotProbe(RuntimeAddress),
    /// The rules have asked for more than this many dumps.
    DumpLimit(u64),
}

/// A call of a function that is followed.
#[derive(Clone, Copy)]
struct Call {
    serial: u64,
    function: usize,
    /// The stack pointer at its first and its last instruction.
    sp: u64,
    return_address: Option<RuntimeAddress>,
    /// Whether it is within no other call of its function.
    is_outermost: bool,
    /// Whether a probe at its return address has been considered.
    is_watched: bool,
}

/// Whether a slot of the stack holds `address`. Four bytes serve both word sizes.
fn holds(slot: &[u8], address: RuntimeAddress) -> bool {
    slot.starts_with(&(address.0 as u32).to_le_bytes())
}

#[derive(Clone, Default)]
struct Thread {
    pid: u32,
    /// By `CALLGRIND_TOGGLE_COLLECT`.
    toggled: bool,
    /// Its latest hit was at a jump to the first instruction of the same function.
    is_looping: bool,
    /// Outermost first.
    calls: Vec<Call>,
}

#[derive(Default)]
pub struct Triggers {
    rules: Rules,
    site_index: ProbeSiteIndex,
    pub timing: Timing,
    /// The library and the offset of each segment that has been searched.
    searched: FxHashSet<(usize, FileOffset)>,
    /// Where the kernel runs the instructions that its uprobes have displaced.
    stepping_areas: FxHashSet<Range<RuntimeAddress>>,
    threads: FxHashMap<u32, Thread>,
    calls_begun: u64,
    /// By process.
    shared: FxHashMap<u32, SharedProbes>,
    /// Of the rules, with the one that passed [`Rules::max_dumps`].
    dumps_asked: u64,
    paused: bool,
    /// For the processes that have paused or resumed themselves.
    self_paused: FxHashMap<u32, bool>,
    /// The processes that were born during the recording, and whether each is left out.
    children: FxHashMap<u32, bool>,
    /// The weight between two dumps, and how much of it has been gathered.
    interval: Option<(u64, u64)>,
    /// For the recorder to apply before it records anything else.
    pub boundaries: Vec<(Scope, Action)>,
    discoveries: Vec<Discovery>,
    /// How many samples were dropped for being in another program.
    pub in_other_programs: u64,
}

impl Triggers {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The one that [`Rules::dump_every`] counts.
    pub fn set_first_event(&mut self, event: &Event) {
        self.interval = self.rules.dump_every.map(|interval| (interval.weight(event), 0));
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn unmatched(&self) -> impl Iterator<Item = &(Role, Pattern)> {
        let rules = self.rules.functions.iter().enumerate();
        rules.filter(|(index, _)| !self.site_index.matched.contains(index)).map(|(_, rule)| rule)
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        self.self_paused.clear();
    }

    pub fn is_paused(&self, pid: u32) -> bool {
        *self.self_paused.get(&pid).unwrap_or(&self.paused)
    }

    /// A program that resumes by itself does not wait, so sampling has to be going on already.
    pub fn needs_samples(&self) -> bool {
        !self.paused || self.site_index.can_resume
    }

    pub fn probe_requests(&self, pid: u32, regions: &Regions) -> Vec<ProbeRequest> {
        if self.is_left_out(pid) {
            return Vec::new();
        }
        let mut groups = self.site_index.probe_groups(regions);
        if let Some(shared) = self.shared.get(&pid) {
            shared.amend(&mut groups);
        }
        let entries = groups.iter().filter(|it| it.purpose <= Purpose::Toggle);
        groups.extend(self.timing.groups(regions, entries.map(|it| it.probes.len()).sum()));
        groups.retain(|group| !group.probes.is_empty());
        groups.sort_by_key(|group| group.purpose);
        let has_all_matched = self.unmatched().next().is_none();
        groups.into_iter().map(|group| group.into_request(has_all_matched)).collect()
    }

    pub fn is_left_out(&self, pid: u32) -> bool {
        self.children.get(&pid) == Some(&true)
    }

    /// `scan` is asked once for each segment of a file.
    pub fn mapped(&mut self, new: &NewMapping, scan: impl FnOnce(&Rules) -> SiteScan) {
        let NewMapping { task, ref mapping, region, is_new, .. } = *new;
        if mapping.path.as_os_str().as_encoded_bytes().starts_with(b"[uprobes") {
            self.stepping_areas.insert(mapping.addresses());
        }
        if mapping.is_anonymous() || self.is_left_out(task.pid) {
            return;
        }
        let path = || mapping.path.to_string_lossy().into_owned();
        if self.searched.insert((region.library.0, mapping.offset)) {
            self.discoveries.push(Discovery::Library(path()));
            if self.rules.may_use_probes() {
                let mut scan = scan(&self.rules);
                let names = scan.functions.iter().map(|it| it.name.clone());
                self.discoveries.extend(names.map(|name| Discovery::Function(name, path())));
                if !scan.indirect.is_empty() {
                    self.discoveries.push(Discovery::Indirect(take(&mut scan.indirect)));
                }
                self.timing.add(region, &scan, &self.rules);
                self.site_index.add(region, scan, &self.rules);
                if !self.may_end_parts() {
                    self.site_index.stop_ending_parts();
                }
            }
        }
        if self.site_index.has_probes(region) {
            self.discoveries.push(Discovery::Probeable { task, library: path(), is_new });
        } else if self.timing.has_exits(region) {
            self.discoveries.push(Discovery::ProbesChanged { pid: task.pid });
        }
    }

    pub fn forget(&mut self, libraries: &FxHashSet<usize>) {
        self.searched.retain(|(library, _)| !libraries.contains(library));
        self.site_index.forget(libraries);
        self.timing.forget(libraries);
    }

    /// A new process goes on from where its parent's thread is.
    pub fn forked(&mut self, task: Task, parent: Task) {
        if task.pid == parent.pid {
            return;
        }
        if let Some(thread) = self.threads.get(&parent.tid) {
            self.threads.insert(task.tid, Thread { pid: task.pid, ..thread.clone() });
        }
        if let Some(shared) = self.shared.get(&parent.pid) {
            self.shared.insert(task.pid, shared.clone());
        }
        match self.self_paused.get(&parent.pid) {
            Some(&paused) => self.self_paused.insert(task.pid, paused),
            None => self.self_paused.remove(&task.pid),
        };
        if self.rules.skips_other_programs {
            self.children.insert(task.pid, self.is_left_out(parent.pid));
        }
    }

    pub fn executed(&mut self, task: Task) {
        self.threads.retain(|_, thread| thread.pid != task.pid);
        self.self_paused.remove(&task.pid);
        self.shared.remove(&task.pid);
        if let Some(left_out @ false) = self.children.get_mut(&task.pid) {
            *left_out = true;
            self.boundaries.push((Scope::Process(task.pid), Action::Zero));
        }
    }

    pub fn exited(&mut self, task: Task) {
        self.end_calls(task, |_, _| true);
        self.threads.remove(&task.tid);
        self.shared.remove(&task.tid);
    }

    /// Returns the function of the outermost call that it has ended. A later call may outlast an
    /// earlier one that had ended unseen before it began.
    fn end_calls(
        &mut self,
        task: Task,
        is_over: impl Fn(&ProbeSiteIndex, &Call) -> bool,
    ) -> Option<usize> {
        let calls = &mut self.threads.get_mut(&task.tid)?.calls;
        let ended = Vec::from_iter(calls.extract_if(.., |it| is_over(&self.site_index, it)));
        for call in ended.iter().rev().filter(|call| call.is_outermost) {
            if self.site_index.functions[call.function].roles.contains(&Role::DumpAfter) {
                self.dump_at(task, Role::DumpAfter, call.function);
            }
        }
        ended.first().map(|call| call.function)
    }

    fn dump_at(&mut self, task: Task, role: Role, function: usize) {
        let trigger = format!("{role}={}", self.site_index.functions[function].name);
        self.dump(self.scope(task), trigger);
    }

    fn dump(&mut self, scope: Scope, trigger: String) {
        if !self.may_end_parts() {
            return;
        }
        self.dumps_asked += 1;
        if self.may_end_parts() {
            self.boundaries.push((scope, Action::Dump { trigger }));
        } else {
            self.site_index.stop_ending_parts();
            self.discoveries.push(Discovery::DumpLimit(self.dumps_asked - 1));
        }
    }

    /// Past the limit, zeroing would drop the costs that a dump should have had.
    fn zero(&mut self, scope: Scope) {
        if self.may_end_parts() {
            self.boundaries.push((scope, Action::Zero));
        }
    }

    fn may_end_parts(&self) -> bool {
        self.rules.max_dumps.is_none_or(|most| self.dumps_asked <= most)
    }

    fn scope(&self, task: Task) -> Scope {
        if self.rules.per_thread { Scope::Thread(task.tid) } else { Scope::Process(task.pid) }
    }

    pub fn take_discoveries(&mut self) -> Vec<Discovery> {
        take(&mut self.discoveries)
    }
}

fn returns_from(chain: Callchain, call: &Call) -> bool {
    chain
        .frames
        .iter()
        .any(|it| it.kind == FrameKind::Return && Some(it.address) == call.return_address)
}
