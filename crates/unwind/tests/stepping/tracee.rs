//! A thread under `ptrace`.

#![allow(unsafe_code, reason = "ptrace has no safe interface in libc")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem};

use libc::{c_int, c_uint, pid_t};
use rprof_unwind::{Reg, Registers, WordSize};

pub struct Tracee {
    pub tid: pid_t,
    memory: File,
}

pub enum Stop {
    Signal(c_int),
    /// It has made this thread or process, which is stopped too.
    Cloned(Tracee),
    /// It has ended, or has started another program and is traced no more.
    Gone,
}

impl Tracee {
    /// Runs `command` up to its first SIGTRAP of its own making.
    #[allow(clippy::zombie_processes, reason = "`wait` and `kill` reap it")]
    pub fn start(command: &mut Command, follow_threads: bool) -> Tracee {
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| request(libc::PTRACE_TRACEME, 0, 0)) };
        let tracee = Tracee::stopped(command.spawn().unwrap().id() as pid_t);
        let set = |options: c_int| {
            tracee.request(libc::PTRACE_SETOPTIONS, (options | libc::PTRACE_O_EXITKILL) as usize);
        };
        set(0);
        let mut signal = 0;
        while signal != libc::SIGTRAP {
            tracee.request(libc::PTRACE_CONT, signal as usize);
            let Stop::Signal(next) = tracee.wait() else { panic!("it never trapped") };
            signal = next;
        }
        if follow_threads {
            use libc::*;
            set(PTRACE_O_TRACECLONE
                | PTRACE_O_TRACEFORK
                | PTRACE_O_TRACEVFORK
                | PTRACE_O_TRACEEXEC);
        }
        tracee
    }

    fn stopped(tid: pid_t) -> Tracee {
        assert!(libc::WIFSTOPPED(wait_for(tid)));
        Tracee { tid, memory: File::open(format!("/proc/{tid}/mem")).unwrap() }
    }

    /// Runs one instruction, or enters the handler of `signal`.
    pub fn step(&self, signal: c_int) -> Stop {
        self.request(libc::PTRACE_SINGLESTEP, signal as usize);
        self.wait()
    }

    pub fn detach(self) {
        self.request(libc::PTRACE_DETACH, 0);
    }

    pub fn kill(self) {
        // SAFETY: it takes no pointer. The process has not been reaped, so the id is still its.
        unsafe { libc::kill(self.tid, libc::SIGKILL) };
        wait_for(self.tid);
    }

    fn wait(&self) -> Stop {
        let status = wait_for(self.tid);
        match status >> 16 {
            _ if !libc::WIFSTOPPED(status) => {
                assert_eq!(status, 0, "the program failed");
                Stop::Gone
            }
            0 => Stop::Signal(libc::WSTOPSIG(status)),
            libc::PTRACE_EVENT_EXEC => {
                self.request(libc::PTRACE_DETACH, 0);
                Stop::Gone
            }
            _ => {
                let mut child = 0_u64;
                self.request(libc::PTRACE_GETEVENTMSG, &raw mut child as usize);
                Stop::Cloned(Tracee::stopped(child as pid_t))
            }
        }
    }

    pub fn registers(&self) -> Registers {
        use Reg::*;
        const USER32_CS: u64 = 0x23;
        // SAFETY: it is all integers.
        let mut it: libc::user_regs_struct = unsafe { mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, &raw mut it as usize);
        let word = if it.cs == USER32_CS { WordSize::Bits32 } else { WordSize::Bits64 };
        let mut registers = Registers::new(word, it.rip, it.rsp);
        #[rustfmt::skip]
        let values = [
            (Ax, it.rax), (Bx, it.rbx), (Cx, it.rcx), (Dx, it.rdx), (Si, it.rsi), (Di, it.rdi),
            (Bp, it.rbp), (R8, it.r8), (R9, it.r9), (R10, it.r10), (R11, it.r11), (R12, it.r12),
            (R13, it.r13), (R14, it.r14), (R15, it.r15),
        ];
        values.into_iter().for_each(|(reg, value)| registers.set(reg, value));
        registers
    }

    /// Fewer bytes than `length` if the mapping ends.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let length = self.memory.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    pub fn word(&self, address: u64, word: WordSize) -> u64 {
        self.read(address, word.bytes()).iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }

    fn request(&self, what: c_uint, data: usize) {
        request(what, self.tid, data).unwrap();
    }
}

fn request(what: c_uint, tid: pid_t, data: usize) -> io::Result<()> {
    // SAFETY: where `data` is a pointer, it is to a live value of the type that `what` writes.
    let result = unsafe { libc::ptrace(what, tid, 0_usize, data) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn wait_for(tid: pid_t) -> c_int {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(tid, &mut status, libc::__WALL) }, tid);
    status
}
