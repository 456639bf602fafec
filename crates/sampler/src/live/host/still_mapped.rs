//! Tells what a process still has mapped, mostly without reading its whole list.

use std::cell::OnceCell;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use rprof_address::RuntimeAddress;
use rprof_symbols::undeleted;

use crate::live::proc;
use crate::{Backing, Host, Mapping, Task};

/// The host that answers during flushes.
pub struct StillMapped {
    /// Otherwise /proc is that of another pid namespace, and tells of other processes.
    is_proc_ours: bool,
    /// The process that was last asked about.
    latest: Option<(u32, State)>,
}

enum State {
    Gone,
    /// It is not ours to look at, as after `PR_SET_DUMPABLE` or with `hidepid`.
    Hidden,
    Running {
        task: Task,
        program: PathBuf,
        executable: OnceCell<Vec<Range<RuntimeAddress>>>,
    },
}

impl StillMapped {
    pub fn new() -> Self {
        let own = PathBuf::from(std::process::id().to_string());
        Self { is_proc_ours: fs::read_link("/proc/self").is_ok_and(|it| it == own), latest: None }
    }

    fn state(&mut self, pid: u32) -> &State {
        self.latest.take_if(|(latest, _)| *latest != pid);
        &self.latest.get_or_insert_with(|| (pid, State::of(pid, self.is_proc_ours))).1
    }
}

impl State {
    fn of(pid: u32, is_proc_ours: bool) -> State {
        if kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH) {
            return State::Gone;
        }
        // The main thread may have exited before the others.
        let others = std::iter::once_with(|| proc::threads(pid)).flatten();
        let running = |task| {
            let program = fs::read_link(proc::task_file(task, "exe")).ok()?;
            Some(State::Running { task, program, executable: OnceCell::new() })
        };
        let mut tasks = [Task { pid, tid: pid }].into_iter().chain(others);
        is_proc_ours.then(|| tasks.find_map(running)).flatten().unwrap_or(State::Hidden)
    }
}

impl Host for StillMapped {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::unknown()
    }

    fn now(&mut self) -> u64 {
        // A sweep begins with this, and must not get the answers of the one before.
        self.latest = None;
        crate::live::now()
    }

    fn is_mapped(
        &mut self,
        pid: u32,
        addresses: Range<RuntimeAddress>,
        path: Option<&Path>,
    ) -> bool {
        let state = self.state(pid);
        let (State::Running { task, program, .. }, Some(path)) = (state, path) else {
            return !matches!(state, State::Gone);
        };
        let Range { start, end } = addresses;
        let is_path = |found: &Path| undeleted(found) == undeleted(path);
        is_path(program)
            || fs::read_link(format!("/proc/{}/map_files/{start:x}-{end:x}", task.tid))
                .is_ok_and(|found| is_path(&found))
            // It may have been split, renamed or moved. Other code would have been reported.
            || self.has_code(pid, addresses)
    }

    fn has_code(&mut self, pid: u32, addresses: Range<RuntimeAddress>) -> bool {
        let state = self.state(pid);
        let State::Running { task, executable, .. } = state else {
            return !matches!(state, State::Gone);
        };
        let list = executable.get_or_init(|| {
            let executable = proc::mappings(*task).into_iter().filter(|it| it.1);
            executable.map(|(mapping, _)| mapping.addresses()).collect()
        });
        let next = list.get(list.partition_point(|it| it.end <= addresses.start));
        // The list is empty if the thread has just exited, which says nothing of the others.
        list.is_empty() || next.is_some_and(|it| it.start < addresses.end)
    }
}
