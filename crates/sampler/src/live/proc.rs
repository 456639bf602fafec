//! What the kernel tells of the machine and of running processes.

use std::fmt::Display;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use rprof_profile::Protection;
pub use rprof_symbols::procfs::read_text;
use rprof_symbols::procfs::{self, Map, Stat, Status};

use crate::{Mapping, Task};

pub fn kernel_setting(name: &str) -> Option<i64> {
    read_text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

pub fn paranoid_level() -> Option<i64> {
    kernel_setting("perf_event_paranoid")
}

/// Whether the scheduler divides the CPUs among sessions, which it does only outside of any cgroup
/// with a CPU controller.
pub fn has_autogroups() -> bool {
    let groups = read_text("/proc/self/cgroup".into()).unwrap_or_default();
    let has_cpu = |names: &str| names.split([',', ' ', '\n']).any(|name| name == "cpu");
    let mut hierarchies = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // A container sees its own cgroup as the root, but not the files that only the root has or lacks.
    let exists = |name| fs::exists(format!("/sys/fs/cgroup/{name}")).unwrap_or(false);
    let is_outside = match hierarchies.find(|(controllers, _)| has_cpu(controllers)) {
        Some((_, path)) => path == "/" && exists("cpu/release_agent"),
        None => {
            let below = read_text("/sys/fs/cgroup/cgroup.subtree_control".into());
            !exists("cpu.weight") && !below.is_some_and(|it| has_cpu(&it))
        }
    };
    // In the session of init, each thread competes with every group.
    let is_in_one = read_text("/proc/self/autogroup".into()).is_some_and(|it| !it.is_empty());
    is_outside && is_in_one && kernel_setting("sched_autogroup_enabled") == Some(1)
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    cpus_that_are("online")
}

/// With those that may come online at any time. Siblings whose SMT is turned off are not expected.
pub fn usable_cpus() -> io::Result<Vec<u32>> {
    let smt = read_text("/sys/devices/system/cpu/smt/control".into()).unwrap_or_default();
    cpus_that_are(if smt.trim().ends_with("off") { "online" } else { "present" })
}

fn cpus_that_are(state: &str) -> io::Result<Vec<u32>> {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/{state}"))?;
    crate::spec::number_list(&list).ok_or(io::ErrorKind::InvalidData.into())
}

/// The first number on a line of a task's status.
pub fn status_field(task: impl Display, key: &str) -> Option<u32> {
    Status::read(task)?.numbers(key).next()
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    pub user: u64,
    pub system: u64,
    /// Of both, with a process's own time from its CPU clock, which is not rounded.
    pub total: u64,
}

impl CpuTime {
    /// The most that rounding takes off the `total` of a process.
    pub const ROUNDING: u64 = 2 * procfs::TICK.as_nanos() as u64;
}

/// Of processes, and of the children that they have waited for.
pub fn cpu_time(pids: impl Iterator<Item = u32>) -> CpuTime {
    let mut sum = CpuTime::default();
    for pid in pids {
        let Some(stat) = Stat::read(pid) else { continue };
        let time = |field| stat.time(field).unwrap_or_default().as_nanos() as u64;
        sum.user += time(14) + time(16);
        sum.system += time(15) + time(17);
        let own = clock_getcpuclockid(Pid::from_raw(pid as i32)).and_then(ClockId::now);
        let own = own.map_or(time(14) + time(15), |it| Duration::from(it).as_nanos() as u64);
        sum.total += own + time(16) + time(17);
    }
    sum
}

/// What the scheduler has counted of a thread.
#[derive(Clone, Copy)]
pub struct SchedStat {
    /// In nanoseconds.
    pub run_time: u64,
    pub switches: u64,
}

/// A kernel that keeps no such figures gives zeros.
pub fn schedstat(task: Task) -> Option<SchedStat> {
    let text = read_text(task_file(task, "schedstat"))?;
    let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
    Some(SchedStat { run_time: numbers.next()??, switches: numbers.nth(1)?.filter(|&it| it > 0)? })
}

/// Whether a task has not begun to exit. Unlike [`is_running`], it takes no right to inspect it.
pub fn is_alive(task: Task) -> bool {
    const PF_EXITING: u32 = 4;
    // Most that are asked about are gone, which this tells ten times as fast.
    if kill(Pid::from_raw(task.pid as i32), None) == Err(Errno::ESRCH) {
        return false;
    }
    let flags = Stat::read(folder(task)).and_then(|stat| stat.field::<u32>(9));
    flags.is_some_and(|flags| flags & PF_EXITING == 0)
}

/// Why the latest exec of a process made it undumpable.
pub fn protection(pid: u32) -> Option<Protection> {
    let status = Status::read(pid)?;
    let real = |key| status.numbers(key).next();
    // The saved id comes third.
    let has_changed = |key| real(key) != status.numbers(key).nth(2);
    let own_user = nix::unistd::getuid().as_raw();
    Some(match status.words("CapPrm").next()?.trim_matches('0') {
        _ if has_changed("Uid") || real("Uid")? != own_user => Protection::SetUserId,
        _ if has_changed("Gid") => Protection::SetGroupId,
        "" => Protection::ExecuteOnly,
        _ => Protection::Capabilities,
    })
}

/// The entries of a folder that are numbers.
pub fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The numbers in a file.
pub fn ids_listed_in(path: impl AsRef<std::path::Path>) -> Vec<u32> {
    let list = fs::read_to_string(path).unwrap_or_default();
    list.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

pub fn threads(pid: u32) -> Vec<Task> {
    ids_in(&format!("/proc/{pid}/task")).map(|tid| Task { pid, tid }).collect()
}

/// Far quicker than a listing.
pub fn thread_count(pid: u32) -> Option<usize> {
    Some(fs::metadata(format!("/proc/{pid}/task")).ok()?.nlink() as usize - 2)
}

/// By way of the thread, since a process's own files are empty once its main thread has exited.
fn folder(task: Task) -> String {
    format!("{}/task/{}", task.pid, task.tid)
}

pub fn task_file(task: Task, name: &str) -> String {
    format!("/proc/{}/{name}", folder(task))
}

/// As `ps` shows it.
pub fn state(task: Task) -> Option<char> {
    Stat::read(folder(task))?.state()
}

pub fn is_running(task: Task) -> bool {
    // A zombie has no program.
    fs::read_link(task_file(task, "exe")).is_ok()
}

pub fn thread_name(task: Task) -> Option<String> {
    Some(match task {
        Task { tid: 0, .. } => crate::perf_record::IDLE.to_owned(),
        Task::UNKNOWN => "[unknown]".to_owned(),
        _ => read_text(task_file(task, "comm"))?.strip_suffix('\n')?.to_owned(),
    })
}

pub fn command_line(task: Task) -> Vec<String> {
    // The kernel makes a dentry for each part of the path, and a build has thousands of processes.
    let line = read_text(format!("/proc/{}/cmdline", task.tid)).unwrap_or_default();
    line.trim_end_matches('\0').split_terminator('\0').map(String::from).collect()
}

/// Every mapping, and whether it is executable.
pub fn mappings(task: Task) -> Vec<(Mapping, bool)> {
    let mapping = |Map { addresses, offset, path, identity, is_executable, .. }| {
        (
            Mapping { start: addresses.start, end: addresses.end, offset, path, identity },
            is_executable,
        )
    };
    procfs::maps(folder(task)).into_iter().map(mapping).collect()
}

/// Reads a task's memory, without stopping it, up to the first byte that is not mapped. Unlike
/// `process_vm_readv`, it fails where it would have to wait for the target's userfaultfd handler.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    memory_reader(tid)(address, buffer)
}

/// The same, for many reads. It holds a descriptor from the first on.
pub fn memory_reader(tid: u32) -> impl Fn(u64, &mut [u8]) -> usize + Send + Sync {
    let memory = LazyLock::new(move || fs::File::open(format!("/proc/{tid}/mem")).ok());
    move |address, buffer| {
        memory.as_ref().and_then(|it| it.read_at(buffer, address).ok()).unwrap_or(0)
    }
}
