//! What threads were blocked on, and who woke them.

use super::{StackId, ThreadId};

/// From when a thread blocked until it ran again. Its stack is that of its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// Nanoseconds since the recording began.
    pub start: u64,
    pub end: u64,
    pub thread: ThreadId,
    pub kind: WaitKind,
    /// The address that it waited on, or 0.
    pub futex: u64,
    /// `None` unless a thread of the target is known to have woken it.
    pub waker: Option<Waker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker {
    /// From then to the end of the wait, the woken thread lacked only a CPU.
    pub time: u64,
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WaitKind {
    #[default]
    Unknown,
    /// Any futex, System V semaphore or file lock.
    Lock,
    Sleep,
    File,
    Socket,
    Pipe,
    Terminal,
    /// For any of several descriptors.
    Poll,
    /// For a process or a thread to end.
    Child,
    PageFault,
    Signal,
    /// A futex behind a condition variable, a channel or the like. Only the stack tells that.
    Condition,
}

impl WaitKind {
    /// In the order of their numbers, which files depend on.
    pub const ALL: [WaitKind; 12] = {
        use WaitKind::*;
        [
            Unknown, Lock, Sleep, File, Socket, Pipe, Terminal, Poll, Child, PageFault, Signal,
            Condition,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            WaitKind::Unknown => "unknown",
            WaitKind::Lock => "lock",
            WaitKind::Sleep => "sleep",
            WaitKind::File => "file",
            WaitKind::Socket => "socket",
            WaitKind::Pipe => "pipe",
            WaitKind::Terminal => "terminal",
            WaitKind::Poll => "poll",
            WaitKind::Child => "child",
            WaitKind::PageFault => "page fault",
            WaitKind::Signal => "signal",
            WaitKind::Condition => "condition",
        }
    }
}
