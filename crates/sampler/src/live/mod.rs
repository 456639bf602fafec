//! Samples running programs through perf_event_open(2).
//!
//! | Module | Its job |
//! |---|---|
//! | `target` | What to record: a command, running threads, or CPUs |
//! | `events` | Which `perf_event_attr`s the kernel accepts, and the open events |
//! | `rings` | Their records, in order of time |
//! | `sampling` | The periods, the weight of each sample, and the cost that has none |
//! | `deep_stacks`, `off_cpu` | The parts of stacks that no sample holds |
//! | `host` | The recorder's questions to the machine |
//! | [`probes`] | Breakpoints and uprobes, for a [`Controller`] |
//! | `session` | A recording, which joins all of those |
//! | `stat`, `doctor` | Counting without samples, and what this machine allows |

mod clock;
mod deep_stacks;
mod diagnostic;
mod doctor;
mod error;
mod events;
mod host;
mod off_cpu;
mod options;
pub mod probes;
pub(crate) mod proc;
mod rings;
mod sampling;
mod session;
mod stat;
mod target;

pub use clock::Timer;
use clock::now;
pub use diagnostic::{Diagnostic, Severity, describe};
pub use doctor::{Abilities, BpfFault, Mapped, Survey, can_count, real_counters, survey};
pub use error::Error;
pub use events::attrs::MAX_STACK_COPY;
pub use events::branches::{BranchFilter, BranchRequest, NoBranches, UnknownBranchFilter};
pub use events::pmu_check::PmuFault;
pub use events::set::Reading;
pub use options::{DEFAULT_FREQUENCY, Options};
pub use proc::read_memory;
pub use session::{Backtrace, Controller, Counts, Finished, PartReader, Session};
pub use stat::{Counted, StatSession};
pub use target::{Child, SystemWide, Target, processes_named, shell_status, watch_exit};

pub use crate::sys::process::own_thread;
