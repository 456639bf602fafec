//! Kernel symbols, one at a time.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;

use super::assembler::Reg::*;
use super::assembler::{Assembler, Helper};
use super::{BpfHashMap, MAP_CREATE, PROG_LOAD, bpf, pair, program_attr};
use crate::sys::new_descriptor;

/// Has the kernel name its own addresses, in microseconds each. Reading `/proc/kallsyms` takes it
/// tens of milliseconds.
pub struct SymbolPrinter(OwnedFd);

impl SymbolPrinter {
    /// The kernel's longest symbol, with its offset, size and module.
    const TEXT: usize = 640;

    pub fn new() -> nix::Result<Self> {
        const MAP_TYPE_ARRAY: u32 = 2;
        const MAP_FREEZE: u32 = 22;
        const READ_ONLY_TO_PROGRAMS: u64 = 1 << 7;
        const PROG_TYPE_SYSCALL: u32 = 31;
        const SLEEPABLE: usize = 1 << 4;

        // bpf_snprintf takes its format only from a map that can no longer change.
        let attr = [pair(MAP_TYPE_ARRAY, 4), pair(8, 1), READ_ONLY_TO_PROGRAMS];
        // SAFETY: there are no addresses, and the result is a new descriptor.
        let format = BpfHashMap::<1>(unsafe { new_descriptor(bpf(MAP_CREATE, &attr)) }?);
        format.insert(0, &[u64::from_le_bytes(*b"%pS\0\0\0\0\0")])?;
        let descriptor = format.0.as_raw_fd() as u64;
        // SAFETY: there are no addresses.
        Errno::result(unsafe { bpf(MAP_FREEZE, &[descriptor]) })?;

        // The context, in R1, is the address and then room for the text.
        let mut asm = Assembler::default();
        asm.set(R4, R1);
        asm.set(R5, 8);
        asm.add(R1, 8);
        asm.set(R2, Self::TEXT as i32);
        asm.set_to_value(R3, format.as_fd());
        asm.call(Helper::Format);
        asm.give(0);
        let mut attr = program_attr(PROG_TYPE_SYSCALL, &asm.code);
        attr[5] = pair(0, SLEEPABLE);
        // SAFETY: the kernel reads the code for its length; the result is a new descriptor.
        unsafe { new_descriptor(bpf(PROG_LOAD, &attr)) }.map(Self)
    }

    /// Such as `read_page+0x1c/0x90 [ext4]`.
    pub fn print(&self, address: u64) -> Option<String> {
        const PROG_TEST_RUN: u32 = 10;
        let mut context = [0u8; 8 + Self::TEXT];
        context[..8].copy_from_slice(&address.to_ne_bytes());
        let (size, at) = (context.len() as u64, context.as_mut_ptr() as u64);
        let mut attr = [self.0.as_raw_fd() as u64, 0, 0, 0, 0, size, at];
        let (attr_size, attr) = (size_of_val(&attr), attr.as_mut_ptr());
        // SAFETY: the kernel reads and writes `attr` and the context, within their sizes.
        Errno::result(unsafe { libc::syscall(libc::SYS_bpf, PROG_TEST_RUN, attr, attr_size) })
            .ok()?;
        let text = std::ffi::CStr::from_bytes_until_nul(&context[8..]).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}
