//! Has the kernel report each time that a thread comes to certain instructions: by the four debug
//! registers, which change nothing in the program and which a child inherits, and then by uprobes.

mod events;
mod hold;
mod resume_on_death;
mod uprobes;
mod wakeup_rings;

use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use events::Accounted;
pub use hold::ExecStop;
use rustc_hash::{FxHashMap, FxHashSet};
use uprobes::{Links, Uprobes};
use wakeup_rings::WakeupRings;

use super::rings::Rings;
use super::{now, proc};
use crate::decode::Layout;
use crate::recorder::triggers::{Probe, ProbeRequest};
use crate::sys::Counter;
use crate::{Mapping, Task};

const REGISTERS: usize = 4;

/// It lasts while any process has it, since closing it also ends the inherited copies.
struct Breakpoint {
    probe: Probe,
    /// A child that was born before this has no copy.
    since: u64,
    counters: Accounted,
}

#[derive(Default)]
struct Process {
    breakpoints: Vec<Rc<Breakpoint>>,
    links: Links,
}

/// Why wishes went without probes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NoRegister,
    Indirect,
    Kernel(String),
}

pub struct Probes {
    pub layout: Layout,
    pub hold: Option<ExecStop>,
    wakeup_rings: WakeupRings,
    /// Report new code to the rings of samples, and to the bells.
    side_band_events: Vec<Counter>,
    wakeup_events: Vec<Counter>,
    /// Whether a breakpoint that is gone may have lost hits.
    closed_have_lost: Rc<Cell<bool>>,
    ids: FxHashSet<u64>,
    processes: FxHashMap<u32, Process>,
    /// The outer `None` is for not having tried.
    uprobes: Option<Option<Uprobes>>,
    /// For each thread, the id that speaks for each CPU and address.
    speakers: FxHashMap<u32, FxHashMap<(u32, u64), u64>>,
}

impl Probes {
    pub fn new(cpus: &[u32]) -> io::Result<Probes> {
        let (side_band_events, wakeup_events, closed_have_lost, ids, processes, speakers) =
            Default::default();
        let (layout, wakeup_rings) = (Layout::of(&events::hits(false)), WakeupRings::map(cpus)?);
        Ok(Probes {
            layout,
            hold: None,
            wakeup_rings,
            side_band_events,
            wakeup_events,
            closed_have_lost,
            ids,
            processes,
            uprobes: None,
            speakers,
        })
    }

    /// From now on, new code in these processes and their descendants is heard of at once, also while
    /// sampling is paused.
    pub fn follow(&mut self, pids: &[u32], rings: &Rings) -> io::Result<()> {
        self.hold.iter_mut().zip(pids).try_for_each(|(hold, &pid)| hold.launched(pid))?;
        for &pid in pids {
            let side_band = events::cover(pid, events::side_band(), rings.by_cpu())?;
            self.register(&side_band);
            self.side_band_events.extend(side_band);
            self.wakeup_events.extend(events::cover(
                pid,
                events::side_band(),
                self.wakeup_rings.by_cpu(),
            )?);
        }
        Ok(())
    }

    fn register<'c>(&mut self, events: impl IntoIterator<Item = &'c Counter>) {
        self.ids.extend(events.into_iter().flat_map(Counter::id));
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn owns(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    /// To be asked once a ring has been full: whether that may have cost hits, or news of code.
    pub fn may_have_lost(&self) -> bool {
        let breakpoints = self.processes.values().flat_map(|process| &process.breakpoints);
        let uprobes = self.uprobes.iter().flatten().flat_map(Uprobes::events);
        let mut open = breakpoints
            .flat_map(|it| &it.counters.events)
            .chain(uprobes)
            .chain(&self.side_band_events);
        self.closed_have_lost.get() || open.any(events::may_have_lost)
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.wakeup_rings
            .by_cpu()
            .map(|(_, bell)| bell)
            .chain(self.hold.as_ref().map(ExecStop::waker))
    }

    pub fn clear_wakeups(&mut self) {
        self.wakeup_rings.clear();
    }

    /// A thread that was born while a breakpoint was opened may have it twice.
    pub fn is_double(&mut self, tid: u32, cpu: u32, address: u64, id: u64) -> bool {
        *self.speakers.entry(tid).or_default().entry((cpu, address)).or_insert(id) != id
    }

    /// Returns whether the child has every probe that its parent has.
    pub fn forked(&mut self, child: u32, parent: u32, time: u64) -> bool {
        let Some(parent) = self.processes.get(&parent) else { return false };
        let inherited = parent.breakpoints.iter().filter(|breakpoint| breakpoint.since < time);
        let breakpoints: Vec<_> = inherited.cloned().collect();
        let has_all = breakpoints.len() == parent.breakpoints.len() && parent.links.is_empty();
        self.processes.entry(child).or_default().breakpoints = breakpoints;
        has_all
    }

    pub fn executed(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().breakpoints.clear();
        self.speakers.remove(&pid);
    }

    pub fn exited(&mut self, task: Task, was_last: bool) {
        self.speakers.remove(&task.tid);
        if was_last {
            self.processes.remove(&task.pid);
        }
    }

    /// Gives a process the probes for `probe_requests`, the first first, and takes away its others. Returns
    /// the names of the essential wishes that went without, unless the process is gone.
    pub fn arm(
        &mut self,
        pid: u32,
        probe_requests: &[ProbeRequest],
        rings: &Rings,
    ) -> Option<Vec<(Refusal, String)>> {
        let task = proc::threads(pid).into_iter().find(|&task| proc::is_running(task))?;
        // The kernel does not report what is unmapped.
        let mappings = proc::mappings(task).into_iter().filter_map(|(it, code)| code.then_some(it));
        let mappings: Vec<Mapping> = mappings.collect();
        let mapping_of =
            |probe: &Probe| mappings.iter().find(|it| (it.start..it.end).contains(&probe.address));
        let mut process = self.processes.remove(&pid).unwrap_or_default();
        if probe_requests.iter().all(|request| request.purpose.is_shared()) {
            process.links = Links::default();
        }
        let mut seen = FxHashSet::default();
        let unmet = |request: &ProbeRequest| {
            let is_unmet = |&probe: &Probe| {
                mapping_of(&probe).is_some_and(|mapping| !process.links.has(probe, mapping))
                    && seen.insert(probe.address)
            };
            ProbeRequest {
                probes: request.probes.iter().copied().filter(is_unmet).collect(),
                ..request.clone()
            }
        };
        let probe_requests: Vec<ProbeRequest> = probe_requests.iter().map(unmet).collect();

        let registers = self.registers(pid, &probe_requests, rings);
        let (fitting, mut rest) = share_out(&probe_requests, registers);
        let is_wished = |probe| fitting.iter().any(|request| request.probes.contains(&probe));
        process.breakpoints.retain(|breakpoint| is_wished(breakpoint.probe));
        let mut refused = Vec::new();
        for request in fitting {
            match self.set_breakpoints(pid, &mut process, request, rings) {
                Ok(()) => {}
                // A debugger may have taken the register.
                Err(nix::errno::Errno::ENOSPC) => rest.push(request),
                Err(errno) => refused.push((Refusal::Kernel(errno.desc().into()), request)),
            }
        }
        // Uprobes go only all at once. And one changes code, so it needs a sure instruction.
        rest.retain(|request| !request.purpose.is_shared());
        match (!rest.is_empty()).then(|| self.uprobes(rings)).flatten() {
            Some(uprobes) => {
                let probes = rest.iter().flat_map(|request| &request.probes);
                let probes: Vec<_> = probes.filter_map(|it| Some((*it, mapping_of(it)?))).collect();
                let failed = uprobes.attach(pid, &mut process.links, &probes);
                rest.retain(|request| request.probes.iter().any(|it| failed.contains(&it.address)));
                let refusal = Refusal::Kernel("it allows no uprobe there".into());
                refused.extend(rest.into_iter().map(|request| (refusal.clone(), request)));
            }
            None => refused.extend(rest.into_iter().map(|request| (Refusal::NoRegister, request))),
        }
        self.processes.insert(pid, process);
        refused.retain(|(_, request)| request.purpose.is_essential());
        Some(
            refused.into_iter().map(|(refusal, request)| (refusal, request.name.clone())).collect(),
        )
    }

    /// How many are free for probes. The hold gives up its own if nothing else will do.
    fn registers(&mut self, pid: u32, probe_requests: &[ProbeRequest], rings: &Rings) -> usize {
        if !self.hold.as_ref().is_some_and(|hold| hold.pid == pid && hold.takes_register()) {
            return REGISTERS;
        }
        let essential = probe_requests.iter().filter(|request| request.purpose.is_essential());
        let is_short = essential.map(|request| request.probes.len()).sum::<usize>() >= REGISTERS;
        if is_short && self.uprobes(rings).is_none() {
            self.hold.iter_mut().for_each(|hold| hold.set_loader(None));
            return REGISTERS;
        }
        REGISTERS - 1
    }

    fn set_breakpoints(
        &mut self,
        pid: u32,
        process: &mut Process,
        request: &ProbeRequest,
        rings: &Rings,
    ) -> nix::Result<()> {
        let mut new = Vec::new();
        for &probe in &request.probes {
            if !process.breakpoints.iter().any(|breakpoint| breakpoint.probe == probe) {
                let mut attr = events::breakpoint(events::hits(probe.needs_stack), probe.address);
                attr.wakeup_events = probe.wakes.into();
                let events = events::cover(pid, attr, rings.by_cpu())?;
                self.register(&events);
                // Hits of an earlier breakpoint there may have been read after it was closed.
                for speakers in self.speakers.values_mut() {
                    speakers.retain(|&(_, address), _| address != probe.address);
                }
                let counters = Accounted { events, have_lost: self.closed_have_lost.clone() };
                new.push(Rc::new(Breakpoint { probe, since: now(), counters }));
            }
        }
        process.breakpoints.extend(new);
        Ok(())
    }

    fn uprobes(&mut self, rings: &Rings) -> Option<&Uprobes> {
        if self.uprobes.is_none() {
            let uprobes = Uprobes::new(rings).ok();
            self.register(uprobes.iter().flat_map(Uprobes::events));
            self.uprobes = Some(uprobes);
        }
        self.uprobes.as_ref()?.as_ref()
    }
}

/// The wishes that get registers, and the rest.
fn share_out(
    probe_requests: &[ProbeRequest],
    mut registers: usize,
) -> (Vec<&ProbeRequest>, Vec<&ProbeRequest>) {
    probe_requests.iter().partition(|request| {
        let left = registers.checked_sub(request.probes.len());
        registers = left.unwrap_or(registers);
        left.is_some()
    })
}
