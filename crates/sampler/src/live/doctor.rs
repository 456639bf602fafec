//! What this machine lets this user record, found out by trying.

use nix::sys::resource::{Resource, getrlimit};
use rprof_profile::Event;

use super::deep_stacks::DeepStacks;
use super::error::with_rights;
use super::events::attrs;
use super::events::negotiation::Negotiator;
use super::events::plan::EventPlan;
use super::events::pmu_check::PmuFault;
use super::host::LiveHost;
use super::rings::Rings;
use super::{Error, Options, proc, target};
use crate::spec::{self, EventSpec};
use crate::sys::{Counter, EventTarget};
use crate::{Backing, Host, Task};

/// What a recording with some options would be like.
pub struct Abilities {
    pub paranoid_level: Option<i64>,
    pub event: Event,
    /// Why that is not cycles.
    pub pmu_fault: Option<PmuFault>,
    pub cpus: usize,
    pub ring_size: usize,
    pub stack_copy: u32,
    /// Whether deep stacks are copied by BPF, or else why not.
    pub deep_copies: Result<(), BpfFault>,
    pub watchpoints: bool,
    /// How many threads the hard limit on descriptors has room for.
    pub most_threads: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BpfFault {
    #[error("copying them by BPF takes Linux 5.17, built with BTF")]
    OldKernel,
    #[error("the kernel's lockdown forbids copying them by BPF")]
    Lockdown,
    #[error("{} to copy them by BPF", with_rights("CAP_BPF and CAP_PERFMON"))]
    Forbidden,
    #[error("the kernel refused the BPF program that copies them ({0}); RPROF_LOG=debug shows why")]
    Refused(std::io::Error),
}

impl BpfFault {
    /// Anyone without the rights gets EPERM, also from a kernel on which root would fail too.
    fn of(error: std::io::Error) -> BpfFault {
        let lockdown = proc::read_text("/sys/kernel/security/lockdown".into()).unwrap_or_default();
        let symbols = proc::read_text("/proc/kallsyms".into()).unwrap_or_default();
        let has_btf = std::path::Path::new("/sys/kernel/btf/vmlinux").exists();
        if !has_btf || !symbols.is_empty() && !symbols.contains(" bpf_loop\n") {
            BpfFault::OldKernel
        } else if lockdown.contains("[confidentiality]") {
            BpfFault::Lockdown
        } else if error.raw_os_error() == Some(libc::EPERM) {
            BpfFault::Forbidden
        } else {
            BpfFault::Refused(error)
        }
    }
}

impl Abilities {
    /// Fails as a recording would.
    pub fn probe(options: &Options) -> Result<Abilities, Error> {
        let cpus = proc::online_cpus().map_err(Error::system("list the CPUs"))?;
        let plan = EventPlan::new(options, EventTarget::CallingThread, &cpus)?;
        let rings = Rings::map(&cpus, options, &plan)?;
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        Ok(Abilities {
            paranoid_level: proc::paranoid_level(),
            event: plan.events[0].event.clone(),
            pmu_fault: plan.pmu_fault,
            cpus: cpus.len(),
            ring_size: rings.size(),
            stack_copy: rings.best_stack_copy(),
            deep_copies: DeepStacks::can_copy().map_err(BpfFault::of),
            watchpoints: DeepStacks::can_watch(),
            most_threads: descriptors / (2 * cpus.len() as u64 + 1),
        })
    }
}

/// Whether this machine lets this user count an event in a program.
pub fn can_count(spec: &EventSpec) -> bool {
    let cpus = proc::online_cpus().unwrap_or_default();
    Negotiator { scope: EventTarget::CallingThread, cpus: &cpus }
        .run(spec, attrs::ask_for_counts)
        .is_ok()
}

/// The events that stand in for Callgrind's simulated caches and branch predictor, as far as this
/// machine can sample them.
pub fn real_counters(caches: bool, branches: bool) -> Vec<EventSpec> {
    let of_caches =
        ["L1-dcache-loads", "L1-dcache-load-misses", "cache-references", "cache-misses"];
    let of_branches = ["branches", "branch-misses"];
    let names = of_caches.iter().filter(|_| caches).chain(of_branches.iter().filter(|_| branches));
    let can_sample = |spec: &EventSpec| {
        let options = Options { events: vec![spec.clone()], ..Options::default() };
        proc::online_cpus()
            .is_ok_and(|cpus| EventPlan::new(&options, EventTarget::CallingThread, &cpus).is_ok())
    };
    names.map(|name| spec::generic(name)).filter(can_sample).collect()
}

/// A running process, as a recording would find it.
pub struct Survey {
    pub task: Task,
    pub command: Vec<String>,
    pub threads: usize,
    pub mapped: Vec<Mapped>,
}

pub struct Mapped {
    pub path: std::path::PathBuf,
    pub backing: Backing,
}

impl Mapped {
    /// The one that the running kernel gives to 64-bit processes.
    pub(crate) fn vdso() -> Option<Mapped> {
        let own = Task { pid: std::process::id(), tid: std::process::id() };
        let mut host = LiveHost::new(DeepStacks::new(0, 0));
        let vdso = host.mappings(own).into_iter().find(|it| it.path.as_os_str() == "[vdso]")?;
        Some(Mapped { backing: host.open(own, &vdso), path: vdso.path })
    }
}

/// Fails as attaching would.
pub fn survey(pid: u32) -> Result<Survey, Error> {
    let pid = target::find(pid)?.pid;
    let threads = proc::threads(pid);
    let attempt =
        |&task: &Task| match Counter::open(&attrs::dummy(), EventTarget::Thread(task.tid), None) {
            Err(nix::errno::Errno::ESRCH) => None,
            opened => Some(opened.map(|_| task).map_err(|errno| Error::of_task(errno, task))),
        };
    let task = threads.iter().find_map(attempt).unwrap_or(Err(Error::Exited(pid)))?;
    target::check_inspectable(task)?;
    let mut host = LiveHost::new(DeepStacks::new(0, 0));
    let mut mappings = host.mappings(task);
    mappings.sort_by(|a, b| a.path.cmp(&b.path));
    mappings.dedup_by(|a, b| a.path == b.path);
    let mapped =
        mappings.into_iter().map(|it| Mapped { backing: host.open(task, &it), path: it.path });
    let mapped = mapped.collect();
    Ok(Survey { task, command: proc::command_line(task), threads: threads.len(), mapped })
}
