//! What `/proc/PID/syscall` says of a blocked thread.

use libc::*;
use rprof_profile::WaitKind;
use rprof_unwind::{Registers, WordSize};

use crate::Task;
use crate::live::proc;
use crate::recorder::Reason;

/// The file says `running`. Or it has a number and six arguments, or -1 outside of a system call, and
/// then the stack pointer and the instruction pointer.
pub fn read(task: Task) -> Option<(Registers, Reason)> {
    let line = proc::read_text(proc::task_file(task, "syscall"))?;
    let numbers = Vec::from_iter(line.split_whitespace().filter_map(crate::spec::number));
    let (call, &[sp, ip]) = numbers.split_last_chunk().filter(|(_, [sp, _])| *sp != 0)?;
    let word = if ip.max(sp) > u32::MAX.into() { WordSize::Bits64 } else { WordSize::Bits32 };
    let kind = match *call {
        [] if matches!(proc::state(task), Some('T' | 't')) => WaitKind::Signal,
        [] => WaitKind::PageFault,
        [number, first, ..] if word == WordSize::Bits64 => {
            kind_of(number as i64, || descriptor(task, first))
        }
        _ => WaitKind::Unknown,
    };
    let reason = match *call {
        [number, futex, _, _, timeout, ..]
            if kind == WaitKind::Lock && number == SYS_futex as u64 =>
        {
            Reason { kind, futex, has_timeout: timeout != 0, sp }
        }
        _ => Reason { kind, sp, ..Reason::default() },
    };
    Some((Registers::new(word, ip, sp), reason))
}

#[expect(non_upper_case_globals, reason = "libc spells them so")]
fn kind_of(number: i64, descriptor: impl FnOnce() -> WaitKind) -> WaitKind {
    match number {
        SYS_futex | SYS_futex_waitv | SYS_semop | SYS_semtimedop | SYS_flock | SYS_fcntl => {
            WaitKind::Lock
        }
        SYS_nanosleep | SYS_clock_nanosleep => WaitKind::Sleep,
        SYS_wait4 | SYS_waitid | SYS_vfork | SYS_clone | SYS_clone3 => WaitKind::Child,
        SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6 | SYS_epoll_wait | SYS_epoll_pwait
        | SYS_epoll_pwait2 | SYS_io_uring_enter | SYS_io_getevents => WaitKind::Poll,
        SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => WaitKind::Signal,
        SYS_connect..=SYS_recvmsg | SYS_accept4 | SYS_recvmmsg | SYS_sendmmsg | SYS_sendfile => {
            WaitKind::Socket
        }
        SYS_read
        | SYS_write
        | SYS_pread64..=SYS_writev
        | SYS_preadv
        | SYS_pwritev
        | SYS_preadv2
        | SYS_pwritev2
        | SYS_splice => descriptor(),
        SYS_open..=SYS_lstat
        | SYS_fsync..=SYS_readlink
        | SYS_openat..=SYS_faccessat
        | SYS_msync
        | SYS_sync
        | SYS_syncfs
        | SYS_sync_file_range
        | SYS_fallocate
        | SYS_getdents64
        | SYS_statx
        | SYS_renameat2
        | SYS_openat2
        | SYS_copy_file_range => WaitKind::File,
        _ => WaitKind::Unknown,
    }
}

fn descriptor(task: Task, fd: u64) -> WaitKind {
    const KINDS: [(&str, WaitKind); 8] = [
        ("socket:", WaitKind::Socket),
        ("pipe:", WaitKind::Pipe),
        ("anon_inode:[eventfd]", WaitKind::Pipe),
        ("anon_inode:[timerfd]", WaitKind::Sleep),
        ("anon_inode:[signalfd]", WaitKind::Signal),
        ("/dev/pts/", WaitKind::Terminal),
        ("/dev/tty", WaitKind::Terminal),
        ("/", WaitKind::File),
    ];
    let target = std::fs::read_link(proc::task_file(task, &format!("fd/{fd}"))).unwrap_or_default();
    let is_it = |start: &str| target.as_os_str().as_encoded_bytes().starts_with(start.as_bytes());
    KINDS.iter().find(|(start, _)| is_it(start)).map_or(WaitKind::Unknown, |&(_, kind)| kind)
}
