//! CPU time in which a thread has no events: the end of its exit, and the start of each switch to it.

use crate::Task;

/// In nanoseconds, with a timer to start in a virtual machine.
pub const LONGEST_SWITCH: u64 = 20_000;
const USUAL_SWITCH: u64 = 2_000;

/// Fewer switches than this take next to nothing.
const FEWEST_SWITCHES: u64 = 64;

/// A task that has run for fewer nanoseconds has built less, which is quicker to take apart.
const FULLY_BUILT: u64 = 10_000_000;

/// Only the sum for the whole target can be measured. It is divided in proportion to `usual`.
#[derive(Clone, Copy)]
pub struct Hidden {
    pub task: Task,
    pub time: u64,
    /// In nanoseconds.
    pub usual: u64,
    pub most: u64,
    pub is_exit: bool,
}

impl Hidden {
    /// A task takes less time to take apart than it took to build, and a thread far less.
    pub fn exit(task: Task, time: u64, run_time: u64) -> Hidden {
        let divisor = if task.tid == task.pid { 6 } else { 100 };
        Hidden {
            task,
            time,
            usual: run_time.min(FULLY_BUILT) / divisor,
            most: run_time,
            is_exit: true,
        }
    }

    pub fn switches(task: Task, time: u64, count: u64) -> Option<Hidden> {
        let (usual, most) = (count * USUAL_SWITCH, count * LONGEST_SWITCH);
        (count >= FEWEST_SWITCHES).then_some(Hidden { task, time, usual, most, is_exit: false })
    }
}
