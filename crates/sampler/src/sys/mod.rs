//! The system calls that have no safe wrapper. All of the crate's `unsafe` is here.

mod arena;
pub mod bpf;
mod counter;
pub mod process;
mod ring;
pub mod tracefs;

use std::os::fd::{FromRawFd, OwnedFd};

pub use arena::{Arena, Block, BlockList};
pub use counter::{Counter, EventTarget};
use nix::errno::Errno;
pub use ring::Ring;

pub const PAGE: usize = rprof_address::PAGE as usize;

/// Takes the result of a system call that opens a descriptor.
///
/// # Safety
/// A result that is not negative must be a new descriptor that nothing else owns.
unsafe fn new_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller promises that it is ours to close.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
