//! The `syscall` instructions of a C library that wake the waiters of locks.

use iced_x86::Mnemonic;
use rprof_address::LinkAddress;

use super::{decoder_at, find_symbol};
use crate::Binary;

/// Each is a symbol, and how many such instructions to pass over from there.
const WAKERS: [(&[u8], usize); 2] = [
    // Rust's locks and channels call this.
    (b"syscall", 0),
    // glibc's mutexes call `__lll_lock_wake`, which is not exported and follows this one.
    (b"__lll_lock_wake_private", 1),
];

const MOST_INSTRUCTIONS: usize = 32;

/// Only its registers can tell whether such an instruction wakes anything.
pub fn find_futex_wakes(binary: &Binary) -> Vec<LinkAddress> {
    let find = |(symbol, skipped)| {
        let instructions = decoder_at(binary, find_symbol(binary, symbol)?.0)?.into_iter();
        let mut calls =
            instructions.take(MOST_INSTRUCTIONS).filter(|it| it.mnemonic() == Mnemonic::Syscall);
        calls.nth(skipped).map(|call| LinkAddress(call.ip()))
    };
    WAKERS.into_iter().filter_map(find).collect()
}
