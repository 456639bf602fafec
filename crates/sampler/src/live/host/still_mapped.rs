//! Tells what a process still has mapped, mostly without reading its whole list.

use std::cell::OnceCell;
use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rprof_symbols::undeleted;

use crate::live::proc;
use crate::{Backing, Host, Mapping, Task};

/// The host that answers during flushes.
#[derive(Default)]
pub struct StillMapped {
    /// The process that was last asked about.
    latest: Option<(u32, State)>,
}

enum State {
    Gone,
    /// It is not ours to look at, as after `PR_SET_DUMPABLE`.
    Hidden,
    Running {
        task: Task,
        program: PathBuf,
        executable: OnceCell<Vec<Range<u64>>>,
    },
}

impl State {
    fn of(pid: u32) -> State {
        // The main thread may have exited before the others.
        let others = std::iter::once_with(|| proc::threads(pid)).flatten();
        let state = |task| match fs::read_link(proc::task_file(task, "exe")) {
            Ok(program) => Some(State::Running { task, program, executable: OnceCell::new() }),
            Err(error) => (error.kind() != ErrorKind::NotFound).then_some(State::Hidden),
        };
        [Task { pid, tid: pid }].into_iter().chain(others).find_map(state).unwrap_or(State::Gone)
    }
}

impl Host for StillMapped {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::Unreadable(None)
    }

    fn now(&mut self) -> u64 {
        // A sweep begins with this, and must not get the answers of the one before.
        self.latest = None;
        crate::live::now()
    }

    fn is_mapped(&mut self, pid: u32, addresses: Range<u64>, path: Option<&Path>) -> bool {
        self.latest.take_if(|(latest, _)| *latest != pid);
        let (_, state) = self.latest.get_or_insert_with(|| (pid, State::of(pid)));
        let (State::Running { task, program, executable }, Some(path)) = (&*state, path) else {
            return !matches!(state, State::Gone);
        };
        let Range { start, end } = addresses;
        let is_path = |found: &Path| undeleted(found) == undeleted(path);
        let list = || {
            let executable = proc::mappings(*task).into_iter().filter(|it| it.1);
            executable.map(|(mapping, _)| mapping.start..mapping.end).collect()
        };
        is_path(program)
            || fs::read_link(format!("/proc/{}/map_files/{start:x}-{end:x}", task.tid))
                .is_ok_and(|found| is_path(&found))
            // It may have been split, renamed or moved. Other code would have been reported.
            || executable.get_or_init(list).iter().any(|it| it.start < end && start < it.end)
    }
}
