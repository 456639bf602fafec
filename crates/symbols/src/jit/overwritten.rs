//! Tells whether a piece of code is still in memory as its jitdump has it.
//!
//! A runtime that buffers its records has told nothing yet of its latest code, which is often the
//! hottest, and may be where older code was.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::JitCode;

/// So many bytes around an address are compared.
const WINDOW: u64 = 64;

pub(super) struct CodeComparison {
    /// `/proc/PID/mem`.
    pub memory: File,
    pub dump: File,
}

impl CodeComparison {
    /// A runtime patches pointers and calls in code that lives on, so a few bytes may differ.
    pub fn is_overwritten(&self, code: &JitCode, address: u64) -> Option<bool> {
        let start = address.saturating_sub(WINDOW / 2).max(code.addresses.start);
        let length = WINDOW.min(code.addresses.end - start) as usize;
        let [mut now, mut then] = [[0; WINDOW as usize]; 2];
        let offset = code.bytes_at?.checked_add(start - code.addresses.start)?;
        self.memory.read_exact_at(&mut now[..length], start).ok()?;
        self.dump.read_exact_at(&mut then[..length], offset).ok()?;
        Some(now.iter().zip(then).filter(|&(now, then)| *now != then).count() > length / 4)
    }
}
