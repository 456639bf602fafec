//! What the kernel tells of the machine and of running processes.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io::{self, IoSliceMut};
use std::os::unix::ffi::OsStrExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rprof_symbols::Identity;

use crate::{Mapping, Task};

pub fn read_text(path: String) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

pub fn kernel_setting(name: &str) -> Option<i64> {
    read_text(format!("/proc/sys/kernel/{name}"))?.trim().parse().ok()
}

pub fn paranoid_level() -> Option<i64> {
    kernel_setting("perf_event_paranoid")
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    crate::spec::number_list(&list).ok_or(io::ErrorKind::InvalidData.into())
}

/// The first number on a line of a task's status.
pub fn status_field(task: impl Display, key: &str) -> Option<u32> {
    let status = read_text(format!("/proc/{task}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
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

/// By way of the thread, since a process's own files are empty once its main thread has exited.
pub fn task_file(task: Task, name: &str) -> String {
    format!("/proc/{}/task/{}/{name}", task.pid, task.tid)
}

pub fn is_running(task: Task) -> bool {
    // A zombie has no program.
    fs::read_link(task_file(task, "exe")).is_ok()
}

pub fn thread_name(task: Task) -> Option<String> {
    if task.tid == 0 {
        return Some(crate::perf_record::IDLE.to_owned());
    }
    Some(read_text(task_file(task, "comm"))?.strip_suffix('\n')?.to_owned())
}

pub fn command_line(task: Task) -> Vec<String> {
    let line = read_text(task_file(task, "cmdline")).unwrap_or_default();
    line.trim_end_matches('\0').split_terminator('\0').map(String::from).collect()
}

/// Every mapping, and whether it is executable.
pub fn mappings(task: Task) -> Vec<(Mapping, bool)> {
    let maps = fs::read(task_file(task, "maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

/// Reads `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH`. A path need not be UTF-8.
fn mapping(line: &[u8]) -> Option<(Mapping, bool)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (field()?.split_once('-')?, field()?, field()?);
    let ((major, minor), inode) = (field()?.split_once(':')?, field()?.parse().ok()?);
    let mapping = Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        identity: Identity::Inode { major: hex(major)? as u32, minor: hex(minor)? as u32, inode },
    };
    Some((mapping, permissions.contains('x')))
}

/// Reads a task's memory, without stopping it, up to the first byte that is not mapped.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let range = RemoteIoVec { base: address as usize, len: buffer.len() };
    read_ranges(tid, &[range], buffer)
}

pub fn read_ranges(tid: u32, ranges: &[RemoteIoVec], buffer: &mut [u8]) -> usize {
    process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(buffer)], ranges).unwrap_or(0)
}
