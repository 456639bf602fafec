//! The few commands of bpf(2) that rprof needs.

pub mod assembler;
mod printer;
mod queue;
pub mod uprobes;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
pub use printer::SymbolPrinter;
pub use queue::{BpfRingBuf, Ticket};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const BTF_LOAD: u32 = 18;

const MAP_TYPE_HASH: u32 = 1;
const MAP_TYPE_PERCPU_ARRAY: u32 = 6;
const PROG_TYPE_PERF_EVENT: u32 = 7;

/// The helpers that read memory are open only to programs whose licence goes with the GPL.
const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";

/// `attr` is the start of a `union bpf_attr`, as words.
///
/// # Safety
/// The addresses in `attr` must be valid for what `command` does with them.
unsafe fn bpf(command: u32, attr: &[u64]) -> libc::c_long {
    // SAFETY: the kernel reads only the given size of `attr`, and the caller vouches for the rest.
    unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) }
}

/// Two 32-bit fields in one word.
fn pair(first: u32, second: usize) -> u64 {
    u64::from(first) | (second as u64) << 32
}

fn create_map(kind: u32, key_size: usize, value_size: u32, entries: usize) -> nix::Result<OwnedFd> {
    // SAFETY: there are no addresses, and the result is a new descriptor.
    unsafe {
        super::new_descriptor(bpf(MAP_CREATE, &[pair(kind, key_size), pair(value_size, entries)]))
    }
}

/// Words of which each CPU has its own, for a program's use. They begin as zeros, under key 0.
pub fn per_cpu_words(words: usize) -> nix::Result<OwnedFd> {
    create_map(MAP_TYPE_PERCPU_ARRAY, size_of::<u32>(), 8 * words as u32, 1)
}

/// What every `PROG_LOAD` begins with. It points into `code`.
fn program_attr(kind: u32, code: &[u64]) -> [u64; 12] {
    let mut attr = [0; 12];
    attr[0] = pair(kind, code.len());
    attr[1] = code.as_ptr() as u64;
    attr[2] = LICENCE.as_ptr() as u64;
    attr[6] = u64::from_le_bytes(*b"rprof\0\0\0");
    attr
}

/// Loads a program for perf events. `functions` holds the first instruction of each of its
/// functions and the id of its type in `types`, which is in the BPF Type Format.
pub fn load_program(code: &[u64], types: &[u8], functions: &[[u32; 2]]) -> nix::Result<OwnedFd> {
    let attr = [types.as_ptr() as u64, 0, types.len() as u64];
    // SAFETY: the kernel reads `types` for its length, and the result is a new descriptor.
    let types = unsafe { super::new_descriptor(bpf(BTF_LOAD, &attr)) }?;
    let mut attr = program_attr(PROG_TYPE_PERF_EVENT, code);
    attr[9] = pair(types.as_raw_fd() as u32, size_of::<[u32; 2]>());
    attr[10] = functions.as_ptr() as u64;
    attr[11] = functions.len() as u64;
    // SAFETY: the kernel reads the three buffers for their lengths; the result is a new descriptor.
    unsafe { super::new_descriptor(bpf(PROG_LOAD, &attr)) }
}

/// A table from a 32-bit key to `WORDS` words, for a program to read.
pub struct BpfHashMap<const WORDS: usize>(OwnedFd);

impl<const WORDS: usize> BpfHashMap<WORDS> {
    pub fn new(entries: usize) -> nix::Result<Self> {
        create_map(MAP_TYPE_HASH, size_of::<u32>(), 8 * WORDS as u32, entries).map(Self)
    }

    pub fn insert(&self, key: u32, value: &[u64; WORDS]) -> nix::Result<()> {
        let attr = [self.0.as_raw_fd() as u64, &raw const key as u64, value.as_ptr() as u64];
        // SAFETY: the key and the value have the sizes that the table was made with.
        Errno::result(unsafe { bpf(MAP_UPDATE_ELEM, &attr) }).map(drop)
    }

    pub fn remove(&self, key: u32) {
        // SAFETY: the key has the size that the table was made with.
        unsafe { bpf(MAP_DELETE_ELEM, &[self.0.as_raw_fd() as u64, &raw const key as u64]) };
    }
}

impl<const WORDS: usize> AsFd for BpfHashMap<WORDS> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
