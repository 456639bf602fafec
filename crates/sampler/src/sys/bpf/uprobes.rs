//! Probes on any number of instructions of one process, which Linux has had since 6.6.
//!
//! A uprobe that is opened as a perf event serves one thread, breaks the target's `fork` if it is
//! inherited, and takes tens of milliseconds to close. One of these links serves a whole file.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::{MAP_UPDATE_ELEM, PROG_LOAD, bpf, create_map, pair, program_attr};
use crate::sys::{Counter, new_descriptor};

const LINK_CREATE: u32 = 28;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const PROG_TYPE_KPROBE: u32 = 2;
const TRACE_UPROBE_MULTI: u32 = 48;

/// A table of the event to which a program writes on each CPU.
pub fn event_table(events: &[(u32, Counter)]) -> nix::Result<OwnedFd> {
    let entries = events.iter().map(|&(cpu, _)| cpu as usize + 1).max().unwrap_or(1);
    let table = create_map(MAP_TYPE_PERF_EVENT_ARRAY, size_of::<u32>(), 4, entries)?;
    for (cpu, event) in events {
        let event = event.as_fd().as_raw_fd();
        let attr = [table.as_raw_fd() as u64, &raw const *cpu as u64, &raw const event as u64];
        // SAFETY: the key and the value have the sizes that the table was made with.
        nix::errno::Errno::result(unsafe { bpf(MAP_UPDATE_ELEM, &attr) })?;
    }
    Ok(table)
}

pub fn load(code: &[u64]) -> nix::Result<OwnedFd> {
    let mut attr = program_attr(PROG_TYPE_KPROBE, code);
    attr[8] = pair(0, TRACE_UPROBE_MULTI as usize);
    // SAFETY: the kernel reads the code for its length, and the result is a new descriptor.
    unsafe { new_descriptor(bpf(PROG_LOAD, &attr)) }
}

/// Runs `program` whenever process `pid` comes to one of `offsets` in `file`, until the result is
/// closed.
pub fn attach(program: BorrowedFd, pid: u32, file: &CStr, offsets: &[u64]) -> nix::Result<OwnedFd> {
    assert_ne!(pid, 0, "that would be every process");
    let mut attr = [0; 8];
    attr[0] = program.as_raw_fd() as u64;
    attr[1] = TRACE_UPROBE_MULTI.into();
    attr[2] = file.as_ptr() as u64;
    attr[3] = offsets.as_ptr() as u64;
    attr[6] = offsets.len() as u64;
    attr[7] = pid.into();
    // SAFETY: the kernel reads the path to its NUL and the offsets for their length, and the result
    // is a new descriptor.
    unsafe { new_descriptor(bpf(LINK_CREATE, &attr)) }
}
