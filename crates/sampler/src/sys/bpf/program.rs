//! Loads BPF programs, and logs the verifier's reasons for refusing one.

use std::os::fd::{AsRawFd, OwnedFd};

use super::attr::*;
use crate::sys::new_descriptor;

/// The helpers that read memory are open only to programs whose licence goes with the GPL.
const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";

const LOG_SIZE: usize = 16 << 20;

/// The verifier's log traces every instruction, and ends with its objection.
const LOGGED_LINES: usize = 12;

/// `attr` has the type of the program and its flags.
///
/// # Safety
/// If `attr` has a `func_info`, that must be valid for its count of records.
pub unsafe fn load(code: &[u64], attr: ProgLoad) -> nix::Result<OwnedFd> {
    let mut attr = ProgLoad {
        insn_cnt: code.len() as u32,
        insns: code.as_ptr() as u64,
        license: LICENCE.as_ptr() as u64,
        prog_name: *b"rprof\0\0\0\0\0\0\0\0\0\0\0",
        ..attr
    };
    // SAFETY: the kernel reads the code and the licence, and writes only to a log of the given size.
    // The result is a new descriptor.
    let call = |attr: &mut ProgLoad| unsafe { new_descriptor(attr.call()?) };
    let program = call(&mut attr);
    // Verifying with a log is slow, so it is only done again for one.
    if let Err(errno) = program
        && log::log_enabled!(log::Level::Debug)
    {
        let mut text = vec![0_u8; LOG_SIZE];
        (attr.log_level, attr.log_size) = (1, LOG_SIZE as u32);
        attr.log_buf = text.as_mut_ptr() as u64;
        drop(call(&mut attr));
        let text =
            std::ffi::CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let lines = Vec::from_iter(text.lines());
        let end = lines[lines.len().saturating_sub(LOGGED_LINES)..].join("\n");
        log::debug!("BPF_PROG_LOAD of type {} failed: {errno}\n{end}", attr.prog_type);
    }
    program
}

/// Loads a program for PERF_EVENT_IOC_SET_BPF. Each of `functions` is a `bpf_func_info`: the first
/// instruction of a function, and the id of its type in `btf`.
pub fn load_for_samples(code: &[u64], btf: &[u8], functions: &[[u32; 2]]) -> nix::Result<OwnedFd> {
    let mut attr =
        BtfLoad { btf: btf.as_ptr() as u64, btf_size: btf.len() as u32, ..BtfLoad::default() };
    // SAFETY: the kernel reads `btf` for its length, and the result is a new descriptor.
    let btf = unsafe { new_descriptor(attr.call()?) }?;
    let attr = ProgLoad {
        prog_type: BPF_PROG_TYPE_PERF_EVENT,
        prog_btf_fd: btf.as_raw_fd() as u32,
        func_info_rec_size: size_of::<[u32; 2]>() as u32,
        func_info: functions.as_ptr() as u64,
        func_info_cnt: functions.len() as u32,
        ..ProgLoad::default()
    };
    // SAFETY: `functions` has that many records.
    unsafe { load(code, attr) }
}
