//! Probes on any number of instructions of one process, which Linux has had since 6.6.
//!
//! A uprobe that is opened as a perf event serves one thread, breaks the target's `fork` if it is
//! inherited, and takes tens of milliseconds to close. One of these links serves a whole file.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rprof_address::FileOffset;

use super::attr::*;
use super::{BpfMap, program};
use crate::sys::{Counter, new_descriptor};

/// The event to which `bpf_perf_event_output` writes on each CPU.
pub fn perf_event_array(events: &[(u32, Counter)]) -> nix::Result<BpfMap<RawFd>> {
    let entries = events.iter().map(|&(cpu, _)| cpu + 1).max().unwrap_or(1);
    let array = BpfMap::new(BPF_MAP_TYPE_PERF_EVENT_ARRAY, entries, 0)?;
    events.iter().try_for_each(|(cpu, event)| array.insert(*cpu, event.as_fd().as_raw_fd()))?;
    Ok(array)
}

pub fn load(code: &[u64]) -> nix::Result<OwnedFd> {
    let (prog_type, expected_attach_type) = (BPF_PROG_TYPE_KPROBE, BPF_TRACE_UPROBE_MULTI);
    // SAFETY: there is no `func_info`.
    unsafe {
        program::load(code, ProgLoad { prog_type, expected_attach_type, ..ProgLoad::default() })
    }
}

/// Runs `program` whenever process `pid` comes to one of `offsets` in `file`, until the result is
/// closed.
pub fn attach(
    program: BorrowedFd,
    pid: u32,
    file: &CStr,
    offsets: &[FileOffset],
) -> nix::Result<OwnedFd> {
    assert_ne!(pid, 0, "that would be every process");
    let mut attr = UprobeMultiLink {
        prog_fd: program.as_raw_fd() as u32,
        attach_type: BPF_TRACE_UPROBE_MULTI,
        path: file.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        cnt: offsets.len() as u32,
        pid,
        ..UprobeMultiLink::default()
    };
    // SAFETY: the kernel reads the path to its NUL and the offsets for their length, and the result
    // is a new descriptor.
    unsafe { new_descriptor(attr.call()?) }
}
