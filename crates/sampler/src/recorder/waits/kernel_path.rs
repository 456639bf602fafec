//! What the kernel's functions on a stack say of a wait or a wakeup.

use perf_event_open_sys::bindings::{PERF_CONTEXT_MAX, PERF_CONTEXT_USER};
use rprof_profile::WaitKind::{self, *};
use rustc_hash::FxHashMap;

use crate::{Host, RawSample};

/// Parts of the names of functions that serve one kind of wait only.
const KINDS: [(WaitKind, &[&str]); 10] = [
    (Lock, &["futex", "semtimedop", "sys_flock", "fcntl_setlk"]),
    (Sleep, &["nanosleep", "timerfd_read"]),
    (PageFault, &["page_fault", "handle_mm_fault"]),
    (Child, &["sys_wait", "kernel_wait", "kernel_clone"]),
    (Pipe, &["pipe_read", "pipe_write", "pipe_wait", "fifo_open", "eventfd_read"]),
    (Terminal, &["tty_read", "tty_write"]),
    (Poll, &["ep_poll", "epoll_", "do_sys_poll", "do_select", "io_cqring_wait", "io_getevents"]),
    (Signal, &["sigsuspend", "sigtimedwait", "sys_pause", "signalfd_read", "get_signal"]),
    (
        Socket,
        &[
            "sock_",
            "unix_stream",
            "unix_dgram",
            "tcp_",
            "inet_",
            "sys_recv",
            "sys_send",
            "sys_accept",
            "sys_connect",
        ],
    ),
    (
        File,
        &[
            "vfs_",
            "fsync",
            "fdatasync",
            "sys_sync",
            "sys_msync",
            "path_openat",
            "filename_",
            "iterate_dir",
            "sys_read",
            "sys_write",
            "sys_pread",
            "sys_pwrite",
            "__fput",
        ],
    ),
];

#[derive(Clone, Copy, Default)]
struct Role {
    kind: Option<WaitKind>,
    /// It serves futex(2), whose arguments name the lock.
    is_futex_call: bool,
    is_interrupt: bool,
    /// It kills the other threads of a process.
    is_exit: bool,
    /// It delivers what was sent over the loopback device.
    is_backlog: bool,
}

#[derive(Default)]
pub struct KernelPaths(FxHashMap<u64, Role>);

impl KernelPaths {
    /// The innermost function that tells decides: a `read` may wait for a socket, or for a page.
    pub fn kind(&mut self, sample: &RawSample, host: &mut impl Host) -> WaitKind {
        self.roles(sample, host).find_map(|role| role.kind).unwrap_or_default()
    }

    pub fn is_in_futex_call(&mut self, sample: &RawSample, host: &mut impl Host) -> bool {
        self.roles(sample, host).any(|role| role.is_futex_call)
    }

    /// Whether a wakeup ends a wait for what this thread has done. An exit only ends the waiter. A
    /// softirq borrows the stack of any thread, unless that has sent a packet to this machine.
    pub fn is_own_wakeup(
        &mut self,
        sample: &RawSample,
        in_softirq: bool,
        host: &mut impl Host,
    ) -> bool {
        let mut roles = self.roles(sample, host);
        if !in_softirq {
            return !roles.any(|role| role.is_exit);
        }
        let cause = roles
            .skip_while(|role| !role.is_backlog)
            .find(|it| it.is_interrupt || it.kind.is_some());
        cause.is_some_and(|role| role.kind == Some(Socket))
    }

    fn roles(&mut self, sample: &RawSample, host: &mut impl Host) -> impl Iterator<Item = Role> {
        let addresses = split(sample.chain).0.iter().map(|&word| u64::from_le_bytes(word));
        addresses.filter(|&address| address < PERF_CONTEXT_MAX).map(|address| {
            let name = || role(&host.kernel_function(address - 1).unwrap_or_default());
            *self.0.entry(address).or_insert_with(name)
        })
    }
}

fn role(name: &str) -> Role {
    let is_named = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    Role {
        kind: KINDS.iter().find(|(_, parts)| is_named(parts)).map(|&(kind, _)| kind),
        is_futex_call: name.ends_with("sys_futex") || name == "futex_wait_restart",
        is_interrupt: is_named(&["irq_exit", "sysvec_", "common_interrupt"]),
        is_exit: is_named(&["zap_other_threads", "group_exit", "exit_group"]),
        is_backlog: name.starts_with("process_backlog"),
    }
}

/// The kernel's part of a call chain, and the user's.
pub fn split(chain: &[[u8; 8]]) -> (&[[u8; 8]], &[[u8; 8]]) {
    let is_kernel = |&word: &[u8; 8]| {
        let word = u64::from_le_bytes(word);
        word != PERF_CONTEXT_USER && (word as i64) < 0
    };
    chain.split_at(chain.iter().take_while(|word| is_kernel(word)).count())
}
