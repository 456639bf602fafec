//! Has the kernel report each time that a thread comes to certain instructions: by the four debug
//! registers, which change nothing in the program and which a child inherits, and then by uprobes.

pub(super) mod events;
mod exec_stop;
mod holds;
mod request;
mod resume_on_death;
mod stop_event;
mod uprobes;
mod wakeup_rings;

use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use events::LossTracked;
pub use exec_stop::{ExecStop, Resume};
use holds::Holds;
use nix::errno::Errno;
pub use request::{Need, Probe, ProbeRequest, Refusal};
use rprof_address::RuntimeAddress;
use rprof_profile::EventId;
use rustc_hash::{FxHashMap, FxHashSet};
use uprobes::{Links, Uprobes};
use wakeup_rings::WakeupRings;

use super::rings::Rings;
use super::{now, proc};
use crate::decode::{Layout, Raw, Stamp};
use crate::sys::Counter;
use crate::{Mapping, Payload, PerfRecord, Task};

/// The debug registers of a thread.
pub const REGISTERS: usize = 4;

/// Of those that can be withdrawn, for one process at a time. Each takes a descriptor.
const MOST_LINKS: usize = 8;

/// It lasts while any process has it, since closing it also ends the inherited copies.
struct Breakpoint {
    probe: Probe,
    /// A child that was born before this has no copy.
    since: u64,
    need: Need,
    counters: LossTracked,
}

/// What a child has of its parent's probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inherited {
    All,
    Essential,
    Less,
}

#[derive(Default)]
struct Process {
    breakpoints: Vec<Rc<Breakpoint>>,
    links: Links,
    /// Since when each requested address has had its uprobe.
    linked: FxHashMap<RuntimeAddress, u64>,
}

pub struct Probes {
    /// Set by the session, for a command that it launches.
    pub exec_stop: Option<ExecStop>,
    /// Whether a function may be hit far more often than samples come, so that the rings have to
    /// be large.
    pub expects_many_hits: bool,
    /// Whether a full ring may have cost hits, or records of new code.
    pub has_lost_hits: bool,
    /// How many records had been lost when that was last asked.
    losses_examined: u64,
    /// Whether any process has had an essential probe.
    pub(super) is_armed: bool,
    layout: Layout,
    wakeup_rings: WakeupRings,
    /// Report new code to the rings of samples, and to the wakeup rings.
    side_band_events: Vec<Counter>,
    wakeup_events: Vec<Counter>,
    /// Whether a breakpoint that is gone may have lost hits.
    closed_have_lost: Rc<Cell<bool>>,
    ids: FxHashSet<u64>,
    processes: FxHashMap<u32, Process>,
    /// The outer `None` is for not having tried.
    uprobes: Option<Option<Uprobes>>,
    /// By thread, CPU and address: the id of the event that reported the first hit. A thread that
    /// was born while a breakpoint was opened may have it twice, and the other's hits are dropped.
    first_ids: FxHashMap<u32, FxHashMap<(u32, RuntimeAddress), u64>>,
}

impl Probes {
    pub fn new(cpus: &[u32]) -> io::Result<Probes> {
        let (side_band_events, wakeup_events, closed_have_lost, ids, processes, first_ids) =
            Default::default();
        let (layout, wakeup_rings) = (Layout::of(&events::hits(false)), WakeupRings::map(cpus)?);
        Ok(Probes {
            layout,
            exec_stop: None,
            expects_many_hits: false,
            has_lost_hits: false,
            losses_examined: 0,
            is_armed: false,
            wakeup_rings,
            side_band_events,
            wakeup_events,
            closed_have_lost,
            ids,
            processes,
            uprobes: None,
            first_ids,
        })
    }

    /// From now on, new code in these processes and their descendants is heard of at once, also while
    /// sampling is paused.
    pub(super) fn follow(&mut self, pids: &[u32], rings: &Rings) -> io::Result<()> {
        if let Some(exec_stop) = &mut self.exec_stop {
            exec_stop.launched(pids[0])?;
        }
        for &pid in pids {
            let side_band = events::cover(pid, events::side_band(), rings.by_cpu())?;
            self.register(&side_band)?;
            self.side_band_events.extend(side_band);
            self.wakeup_events.extend(events::cover(
                pid,
                events::side_band(),
                self.wakeup_rings.by_cpu(),
            )?);
        }
        Ok(())
    }

    fn register<'c>(&mut self, events: impl IntoIterator<Item = &'c Counter>) -> nix::Result<()> {
        events.into_iter().try_for_each(|event| event.id().map(|id| _ = self.ids.insert(id)))
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Since when a process has had its probe at an address.
    pub fn since(&self, pid: u32, address: RuntimeAddress) -> Option<u64> {
        let Process { breakpoints, linked, .. } = self.processes.get(&pid)?;
        let breakpoint = breakpoints.iter().find(|it| it.probe.address == address);
        breakpoint.map(|it| it.since).or_else(|| linked.get(&address).copied())
    }

    /// Decodes a record, unless it is not of a probe's event or repeats a hit.
    pub(super) fn decode<'r>(
        &mut self,
        cpu: u32,
        stamp: Stamp,
        raw: Raw<'r>,
    ) -> Option<PerfRecord<'r>> {
        self.ids.contains(&stamp.id).then_some(())?;
        let record = self.layout.decode(raw, EventId::new(0))?;
        let Payload::Sample(hit) = &record.payload else { return Some(record) };
        if let Some(stop) = &mut self.exec_stop {
            stop.holds.hit(stamp.task.pid, hit.ip);
        }
        let first = self.first_ids.entry(stamp.task.tid).or_default().entry((cpu, hit.ip));
        (*first.or_insert(stamp.id) == stamp.id).then_some(record)
    }

    /// To be called after the rings are read, with how many records they have lost so far.
    pub(super) fn examine_losses(&mut self, lost: u64, rings: &Rings) {
        if self.is_armed
            && !self.has_lost_hits
            && (std::mem::replace(&mut self.losses_examined, lost) < lost
                || rings.may_hide_losses())
        {
            self.has_lost_hits = self.may_have_lost();
        }
    }

    /// Closes every probe, and lets a stopped program go on.
    pub(super) fn close(&mut self) {
        self.exec_stop = None;
        self.processes.clear();
        self.side_band_events.clear();
        self.wakeup_events.clear();
    }

    fn may_have_lost(&self) -> bool {
        let breakpoints = self.processes.values().flat_map(|process| &process.breakpoints);
        let uprobes = self.uprobes.iter().flatten().flat_map(Uprobes::events);
        let mut open = breakpoints
            .flat_map(|it| &it.counters.events)
            .chain(uprobes)
            .chain(&self.side_band_events);
        self.closed_have_lost.get() || open.any(events::may_have_lost)
    }

    pub(super) fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.wakeup_rings
            .by_cpu()
            .map(|(_, ring)| ring)
            .chain(self.exec_stop.as_ref().map(ExecStop::waker))
    }

    pub fn clear_wakeups(&mut self) {
        self.wakeup_rings.clear();
    }

    pub fn forked(&mut self, child: u32, parent: u32, time: u64) -> Inherited {
        let Some(parent) = self.processes.get(&parent) else { return Inherited::Less };
        let (inherited, late): (Vec<_>, Vec<_>) =
            parent.breakpoints.iter().cloned().partition(|breakpoint| breakpoint.since < time);
        let lacking = late.iter().map(|it| it.need).chain(parent.links.needs()).min();
        self.processes.entry(child).or_default().breakpoints = inherited;
        match lacking {
            None => Inherited::All,
            Some(Need::Essential) => Inherited::Less,
            Some(_) => Inherited::Essential,
        }
    }

    pub fn executed(&mut self, pid: u32) {
        if let Some(stop) = self.exec_stop.as_mut().filter(|stop| stop.pid == pid) {
            stop.executed();
        }
        let Process { breakpoints, linked, .. } = self.processes.entry(pid).or_default();
        breakpoints.clear();
        linked.clear();
        self.first_ids.remove(&pid);
    }

    pub fn exited(&mut self, task: Task, was_last: bool) {
        if let Some(stop) = self.exec_stop.as_mut().filter(|stop| stop.pid == task.pid) {
            stop.thread_exited(task.tid);
        }
        self.first_ids.remove(&task.tid);
        if was_last {
            self.processes.remove(&task.pid);
        }
    }

    /// See [`Session::set_probes`](super::Session::set_probes).
    pub(super) fn arm(
        &mut self,
        pid: u32,
        requests: &[ProbeRequest],
        rings: &Rings,
    ) -> Option<Vec<(Refusal, String)>> {
        let has_probes = |it: &Process| !it.breakpoints.is_empty() || it.links.needs().count() > 0;
        if requests.is_empty() && !self.processes.get(&pid).is_some_and(has_probes) {
            return Some(Vec::new());
        }
        let task = proc::threads(pid).into_iter().find(|&task| proc::is_running(task))?;
        // The kernel does not report what is unmapped.
        let mappings = proc::mappings(task).into_iter().filter_map(|(it, code)| code.then_some(it));
        let mappings: Vec<Mapping> = mappings.collect();
        let mapping_of =
            |probe: &Probe| mappings.iter().find(|it| it.addresses().contains(&probe.address));
        let mut process = self.processes.remove(&pid).unwrap_or_default();
        if requests.iter().all(|request| request.need == Need::Tentative) {
            process.links = Links::default();
        }
        let placed = |probes: &[Probe]| {
            Vec::from_iter(probes.iter().filter_map(|probe| Some((*probe, mapping_of(probe)?))))
        };
        let wanted = Vec::from_iter(requests.iter().flat_map(|request| placed(&request.probes)));
        process.links.withdraw_all_but(&wanted);
        let (mut firsts, mut claimed) = (FxHashMap::default(), FxHashSet::default());
        let unmet = |request: &ProbeRequest| {
            // A tentative request may go without, so a later one cannot count on it.
            let is_unmet = |&probe: &Probe| {
                mapping_of(&probe).is_some_and(|it| process.links.since(probe, it).is_none())
                    && !claimed.contains(&probe.address)
                    && (request.need == Need::Tentative || claimed.insert(probe.address))
            };
            let probes = request.probes.iter().map(|&it| *firsts.entry(it.address).or_insert(it));
            ProbeRequest { probes: probes.filter(is_unmet).collect(), ..request.clone() }
        };
        let mut requests: Vec<ProbeRequest> = requests.iter().map(unmet).collect();

        let registers = self.registers(pid, &requests, rings);
        // Only a register can hold, while a uprobe serves the others as well.
        let holds = |request: &ProbeRequest| request.probes.iter().any(|probe| probe.holds);
        if self.holds(pid).is_some()
            && requests.iter().any(holds)
            && requests.iter().map(|request| request.probes.len()).sum::<usize>() > registers
            && self.uprobes(rings).is_some()
        {
            requests.sort_by_key(|request| !holds(request));
        }
        let (fitting, mut rest) = assign_registers(&requests, registers);
        let is_requested = |probe| fitting.iter().any(|request| request.probes.contains(&probe));
        process.breakpoints.retain(|breakpoint| is_requested(breakpoint.probe));
        self.holds(pid).into_iter().for_each(|holds| holds.retain(is_requested));
        let mut refused = Vec::new();
        for request in fitting {
            let mut outcome = self.set_breakpoints(pid, &mut process, request, rings);
            if outcome == Err(Errno::ENOSPC) && self.holds(pid).is_some_and(Holds::free_registers) {
                outcome = self.set_breakpoints(pid, &mut process, request, rings);
            }
            match outcome {
                Ok(()) => {}
                // A debugger may have taken the register.
                Err(Errno::ENOSPC) => rest.push(request),
                Err(errno) => refused.push((Refusal::Kernel(errno.desc().into()), request)),
            }
        }
        rest.retain(|request| request.need != Need::Tentative);
        match (!rest.is_empty()).then(|| self.uprobes(rings)).flatten() {
            Some(uprobes) => {
                let mut failed = Vec::new();
                // The others get several links, so that withdrawing one leaves most as they are.
                let (essential, others): (Vec<_>, Vec<_>) =
                    rest.iter().partition(|it| it.need == Need::Essential);
                let others = others.chunks(others.len().div_ceil(MOST_LINKS).max(1));
                for batch in [&essential[..]].into_iter().chain(others) {
                    let Some(&&ProbeRequest { need, .. }) = batch.first() else { continue };
                    let mut probes = Vec::from_iter(
                        batch.iter().flat_map(|it: &&ProbeRequest| placed(&it.probes)),
                    );
                    probes.retain(|(probe, _)| {
                        process.breakpoints.iter().all(|it| it.probe != *probe)
                    });
                    failed.extend(uprobes.attach(pid, &mut process.links, &probes, need));
                }
                rest.retain(|request| request.probes.iter().any(|it| failed.contains(&it.address)));
                let refusal = Refusal::Kernel("it allows no uprobe there".into());
                refused.extend(rest.into_iter().map(|request| (refusal.clone(), request)));
            }
            None => refused.extend(rest.into_iter().map(|request| (Refusal::NoRegister, request))),
        }
        self.holds(pid).into_iter().for_each(|holds| holds.arm(pid, &process.breakpoints));
        let linked = |&(probe, mapping)| Some((process.links.since(probe, mapping)?, probe));
        process.linked =
            wanted.iter().filter_map(linked).map(|(since, it)| (it.address, since)).collect();
        self.processes.insert(pid, process);
        refused.retain(|(_, request)| request.need == Need::Essential);
        let essential = requests.iter().filter(|it| it.need == Need::Essential);
        self.is_armed |= essential.count() > refused.len();
        Some(
            refused.into_iter().map(|(refusal, request)| (refusal, request.name.clone())).collect(),
        )
    }

    /// `None` unless it is the launched process.
    fn holds(&mut self, pid: u32) -> Option<&mut Holds> {
        self.exec_stop.as_mut().filter(|stop| stop.pid == pid).map(|stop| &mut stop.holds)
    }

    /// How many are free for probes. The [`ExecStop`] gives up its own if nothing else will do.
    fn registers(&mut self, pid: u32, requests: &[ProbeRequest], rings: &Rings) -> usize {
        if !self
            .exec_stop
            .as_ref()
            .is_some_and(|exec_stop| exec_stop.pid == pid && exec_stop.takes_register())
        {
            return REGISTERS;
        }
        let important = requests.iter().filter(|request| request.need <= Need::Important);
        let is_short = important.map(|request| request.probes.len()).sum::<usize>() >= REGISTERS;
        if is_short && self.uprobes(rings).is_none() {
            self.exec_stop.as_mut().expect("it takes a register").set_loader(None);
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
                self.register(&events)?;
                // Hits of an earlier breakpoint there may have been read after it was closed.
                for first_ids in self.first_ids.values_mut() {
                    first_ids.retain(|&(_, address), _| address != probe.address);
                }
                let counters = LossTracked { events, have_lost: self.closed_have_lost.clone() };
                new.push(Rc::new(Breakpoint { probe, since: now(), need: request.need, counters }));
            }
        }
        process.breakpoints.extend(new);
        Ok(())
    }

    fn uprobes(&mut self, rings: &Rings) -> Option<&Uprobes> {
        if self.uprobes.is_none() {
            let uprobes =
                Uprobes::new(rings).and_then(|it| self.register(it.events()).map(|()| it));
            let log =
                |errno: &_| log::debug!("only debug registers for probes, and no uprobes: {errno}");
            self.uprobes = Some(uprobes.inspect_err(log).ok());
        }
        self.uprobes.as_ref()?.as_ref()
    }
}

/// The requests that get registers, and the rest. Probes at one address share a register.
fn assign_registers(
    requests: &[ProbeRequest],
    registers: usize,
) -> (Vec<&ProbeRequest>, Vec<&ProbeRequest>) {
    let mut taken = Vec::new();
    requests.iter().partition(|request| {
        let addresses = request.probes.iter().map(|probe| probe.address);
        let new = Vec::from_iter(addresses.filter(|it| !taken.contains(it)));
        let fits = taken.len() + new.len() <= registers;
        taken.extend(new.into_iter().filter(|_| fits));
        fits
    })
}
