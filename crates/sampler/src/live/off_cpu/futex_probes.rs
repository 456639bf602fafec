//! Without the scheduler's tracepoint, breakpoints in the C library show who wakes a futex. A process
//! gets them when one of its threads is first found waiting on one.

use std::rc::Rc;

use rprof_address::RuntimeAddress;
use rprof_profile::EventId;
use rprof_unwind::Reg;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::decode::{Layout, Raw, Stamp};
use crate::live::host::LiveHost;
use crate::live::probes::events::{breakpoint, cover, hits};
use crate::live::rings::Rings;
use crate::live::{Diagnostic, now};
use crate::sys::Counter;
use crate::{Payload, PerfRecord, Task, Wakee};

/// At about 10 microseconds each, more hits in a second cost a CPU over 3%.
const MOST_HITS: u64 = 3000;
const SECOND: u64 = 1_000_000_000;

pub struct FutexProbes {
    layout: Layout,
    /// By process, each with when it was opened. Closing them ends their inherited copies too.
    probes: FxHashMap<u32, Rc<(Vec<Counter>, u64)>>,
    ids: FxHashSet<u64>,
    /// By CPU: when its latest second began, and the hits since.
    hits: FxHashMap<u32, (u64, u64)>,
    is_given_up: bool,
    pub diagnostic: Option<Diagnostic>,
}

impl FutexProbes {
    pub fn new() -> Self {
        let (probes, ids, hits_by_cpu, is_given_up, diagnostic) = Default::default();
        Self {
            layout: Layout::of(&hits(true)),
            probes,
            ids,
            hits: hits_by_cpu,
            is_given_up,
            diagnostic,
        }
    }

    /// Says that a thread waits on a futex at this instruction.
    pub fn cover(
        &mut self,
        (task, ip): (Task, RuntimeAddress),
        host: &mut LiveHost,
        rings: &Rings,
    ) {
        if self.is_given_up || self.probes.contains_key(&task.pid) {
            return;
        }
        let mut counters = Vec::new();
        for address in host.futex_wakes(task, ip).unwrap_or_default() {
            let mut attr = breakpoint(hits(true), address);
            attr.wakeup_events = 0;
            match cover(task.pid, attr, rings.by_cpu()) {
                Ok(opened) => counters.extend(opened),
                Err(errno) => log::debug!("cannot watch the futex wakes at {address:x}: {errno}"),
            }
        }
        self.ids.extend(counters.iter().flat_map(Counter::id));
        self.probes.insert(task.pid, Rc::new((counters, now())));
    }

    /// Follows which processes have them.
    pub fn observe(&mut self, &PerfRecord { task, time, ref payload, .. }: &PerfRecord) {
        match payload {
            Payload::Fork { parent } if parent.pid != task.pid => {
                let inherited = self.probes.get(&parent.pid).filter(|it| it.1 < time).cloned();
                self.probes.extend(inherited.map(|it| (task.pid, it)));
            }
            Payload::Comm { exec: true, .. } => self.remove(task.pid),
            Payload::Exit if task.tid == task.pid => self.remove(task.pid),
            _ => {}
        }
    }

    fn remove(&mut self, pid: u32) {
        if let Some((counters, _)) = self.probes.remove(&pid).and_then(Rc::into_inner) {
            counters.iter().flat_map(Counter::id).for_each(|id| _ = self.ids.remove(&id));
        }
    }

    /// Each process gets them again when one of its threads next waits.
    pub fn remove_all(&mut self) {
        self.probes.clear();
        self.ids.clear();
    }

    pub fn owns(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    /// `None` unless it is a hit that wakes.
    pub fn decode<'r>(&mut self, cpu: u32, stamp: Stamp, raw: Raw<'r>) -> Option<PerfRecord<'r>> {
        self.count_hit(cpu, stamp.time);
        let record = self.layout.decode(raw, EventId::new(0))?;
        let Payload::Sample(sample) = record.payload else { return None };
        let registers = &sample.user.as_ref()?.registers;
        let [number, address, operation, count] =
            [Reg::Ax, Reg::Di, Reg::Si, Reg::Dx].map(|it| registers.value(it));
        let operation = operation? as i32 & libc::FUTEX_CMD_MASK;
        let wakes = number? as i64 == libc::SYS_futex
            && [libc::FUTEX_WAKE, libc::FUTEX_WAKE_BITSET].contains(&operation);
        let wakee = Wakee::Futex { address: address?, count: count? as u32 };
        wakes.then_some(PerfRecord { payload: Payload::Wakeup(wakee, sample), ..record })
    }

    fn count_hit(&mut self, cpu: u32, time: u64) {
        let (since, hits) = self.hits.entry(cpu).or_default();
        if time > *since + SECOND {
            (*since, *hits) = (time, 0);
        }
        *hits += 1;
        if *hits > MOST_HITS && !std::mem::replace(&mut self.is_given_up, true) {
            self.probes.clear();
            self.diagnostic = Some(Diagnostic::notice(
                "no longer recording who releases locks: at this rate breakpoints would slow the \
                 target. Root has a cheaper way",
            ));
        }
    }
}
