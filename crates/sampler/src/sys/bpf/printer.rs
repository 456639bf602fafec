//! Kernel symbols, one at a time.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use super::assembler::Reg::*;
use super::assembler::{Assembler, Helper};
use super::attr::{BPF_F_SLEEPABLE, BPF_PROG_TYPE_SYSCALL, Command, ProgLoad, ProgTestRun};
use super::{BpfMap, program};

/// Has the kernel name its own addresses, in microseconds each. Reading `/proc/kallsyms` takes it
/// tens of milliseconds.
pub struct SymbolPrinter(OwnedFd);

impl SymbolPrinter {
    /// The kernel's longest symbol, with its offset, size and module.
    const TEXT: usize = 640;

    pub fn new() -> nix::Result<Self> {
        // bpf_snprintf takes its format only from a map that can no longer change.
        let format = BpfMap::constant(*b"%pS\0\0\0\0\0")?;

        // The context, in R1, is the address and then room for the text.
        let mut asm = Assembler::default();
        asm.set(R4, R1);
        asm.set(R5, 8);
        asm.add(R1, 8);
        asm.set(R2, Self::TEXT as i32);
        asm.set_to_value(R3, format.as_fd());
        asm.call(Helper::Snprintf);
        asm.exit(0);
        let (prog_type, prog_flags) = (BPF_PROG_TYPE_SYSCALL, BPF_F_SLEEPABLE);
        let attr = ProgLoad { prog_type, prog_flags, ..ProgLoad::default() };
        // SAFETY: there is no `func_info`.
        unsafe { program::load(&asm.code, attr) }.map(Self)
    }

    /// Such as `read_page+0x1c/0x90 [ext4]`.
    pub fn print(&self, address: u64) -> Option<String> {
        let mut context = [0u8; 8 + Self::TEXT];
        context[..8].copy_from_slice(&address.to_ne_bytes());
        let mut attr = ProgTestRun {
            prog_fd: self.0.as_raw_fd() as u32,
            ctx_size_in: context.len() as u32,
            ctx_in: context.as_mut_ptr() as u64,
            ..ProgTestRun::default()
        };
        // SAFETY: the kernel reads and writes the context, within its size.
        unsafe { attr.call() }.ok()?;
        let text = std::ffi::CStr::from_bytes_until_nul(&context[8..]).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}
