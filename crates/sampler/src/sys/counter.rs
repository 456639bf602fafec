//! An open perf event.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

/// Whose events are counted.
#[derive(Clone, Copy, Debug)]
pub enum EventTarget<'a> {
    CallingThread,
    Thread(u32),
    /// Whatever runs on a CPU.
    Everything,
    /// Whatever of a cgroup, given by its open folder, runs on a CPU.
    Cgroup(BorrowedFd<'a>),
}

impl EventTarget<'_> {
    /// Whether events belong to a CPU, and not to a thread.
    pub fn is_wide(self) -> bool {
        matches!(self, EventTarget::Everything | EventTarget::Cgroup(_))
    }
}

#[derive(Debug)]
pub struct Counter(OwnedFd);

impl Counter {
    /// Without a `cpu`, it counts on all of them.
    pub fn open(
        attr: &perf_event_attr,
        scope: EventTarget,
        cpu: Option<u32>,
    ) -> nix::Result<Counter> {
        Self::open_in_group(attr, scope, cpu, None)
    }

    pub fn open_in_group(
        attr: &perf_event_attr,
        scope: EventTarget,
        cpu: Option<u32>,
        leader: Option<&Counter>,
    ) -> nix::Result<Counter> {
        let mut attr = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..*attr };
        let (whose, flags) = match scope {
            EventTarget::CallingThread => (0, 0),
            EventTarget::Thread(tid) => (tid as i32, 0),
            EventTarget::Everything => (-1, 0),
            EventTarget::Cgroup(folder) => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
        };
        let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), flags | PERF_FLAG_FD_CLOEXEC);
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: `attr` is as large as it says, and the result is a new descriptor.
        unsafe {
            let result = perf_event_open(&mut attr, whose, cpu, leader, flags.into());
            super::new_descriptor(result.into()).map(Counter)
        }
    }

    pub fn id(&self) -> nix::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 to the pointer.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// Reaches its inherited copies too.
    pub fn set_enabled(&self, enabled: bool) -> nix::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the argument is no pointer.
        Errno::result(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// PERF_EVENT_IOC_PERIOD. It begins a whole new period, and does not reach the inherited copies
    /// that exist. Later ones start with this period.
    pub fn set_period(&self, mut period: u64) -> nix::Result<()> {
        let request = perf_event_open_sys::bindings::PERIOD;
        // SAFETY: the kernel reads one u64 from the pointer.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, &raw mut period) })
            .map(drop)
    }

    /// Enables it until its first overflow.
    pub fn enable_once(&self) -> nix::Result<()> {
        // SAFETY: the argument is no pointer.
        Errno::result(unsafe { ioctls::REFRESH(self.0.as_raw_fd(), 1) }).map(drop)
    }

    /// Sends its records to the ring of `owner`, which must be on the same CPU and clock.
    pub fn write_to(&self, owner: BorrowedFd) -> nix::Result<()> {
        // SAFETY: the argument is no pointer.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.as_raw_fd()) })
            .map(drop)
    }

    /// Has a BPF program run at each of its samples.
    pub fn run_program(&self, program: BorrowedFd) -> nix::Result<()> {
        let program = program.as_raw_fd() as u32;
        // SAFETY: the argument is no pointer.
        Errno::result(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program) }).map(drop)
    }

    /// Has a tracepoint skip the hits that fail `filter`.
    pub fn set_filter(&self, filter: &CStr) -> nix::Result<()> {
        // SAFETY: the kernel only reads the string, which ends with a NUL.
        Errno::result(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// The count, and then whatever `read_format` asks for. Words past that are 0.
    pub fn read<const WORDS: usize>(&self) -> nix::Result<[u64; WORDS]> {
        let mut words = [[0; 8]; WORDS];
        nix::unistd::read(&self.0, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Counter> for OwnedFd {
    fn from(counter: Counter) -> Self {
        counter.0
    }
}
