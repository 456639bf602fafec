//! What was recorded, how, and how it went.

use serde::{Deserialize, Serialize};

/// What is known when a recording starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The command line of the first target.
    pub command: Vec<String>,
    /// The processes that were launched or attached to, without their later children.
    pub pids: Vec<u32>,
    pub host: String,
    pub kernel: String,
    /// Seconds since 1970.
    pub started_at: u64,
    /// The samples' time zero, in nanoseconds on `CLOCK_MONOTONIC`.
    pub clock_start: u64,
    /// By how much the first target's clock is ahead of that, if it is in another time namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub clock_lead: i64,
    pub unwinding: Unwinding,
    /// How many bytes of stack the kernel copies with each sample.
    pub stack_copy: u32,
    /// Whether stacks deeper than that were copied whole, which takes root.
    pub deep_stacks: bool,
    /// Whether root recorded it.
    pub by_root: bool,
    /// Whether blocked time was recorded: see [`Profile::join_wall_clock`](super::Profile).
    pub off_cpu: bool,
    /// How it was learned who ended each wait, if that was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakeups: Option<WakeupSource>,
    /// Whether perf recorded it, and not rprof.
    pub by_perf: bool,
    /// The files named with `--symfs` that nothing ties to the recording.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<String>,
    /// `None` if the profile begins where the run does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segment: Option<Box<super::Segment>>,
}

impl Run {
    /// Time zero, as the target's own log would give it.
    pub fn target_clock_start(&self) -> u64 {
        self.clock_start.saturating_add_signed(self.clock_lead)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WakeupSource {
    /// `sched:sched_waking` told of each one by a thread of the target.
    Tracepoint,
    /// Breakpoints told of some futex wakes.
    Breakpoints,
}

/// How callers are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unwinding {
    /// Call frame information where a frame has it, the frame pointer elsewhere.
    #[default]
    Auto,
    Dwarf,
    FramePointer,
    None,
}

/// Something that is counted and sampled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// As perf spells it, such as `cycles` or `cpu-clock`.
    pub name: String,
    pub unit: Unit,
    pub rate: Rate,
    /// What happens in the kernel is not sampled.
    pub user_only: bool,
    /// The CPUs that count it, if some of the target's do not, as on a hybrid CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Vec<u32>>,
}

impl Event {
    /// Whether it is a clock, or counts cycles.
    pub fn measures_time(&self) -> bool {
        self.unit == Unit::Nanoseconds || self.name.split(':').next() == Some("cycles")
    }
}

/// What the weight of a sample measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanoseconds,
    Count,
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    /// Samples in a second of running time.
    Frequency(u64),
    /// Events between two samples.
    Period(u64),
}

/// A thread under one name: renaming it, or exec, begins another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    /// The name of the process's main thread.
    pub process: String,
}

/// A process, from its fork to its exit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// Nanoseconds since the recording began, or 0 if it was there before.
    pub start: u64,
    /// `None` if it outlived the recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<u64>,
    /// Of its latest program. It is empty if the process was gone before that could be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Its working directory when the command was read.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub directory: String,
}

/// The state of a recording at its latest flush.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Nanoseconds since the recording began.
    pub duration: u64,
    /// False if the recorder was killed or could not write on.
    pub finished: bool,
    /// Some calls may have gone uncounted, so the numbers of calls are lower bounds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub calls_missed: bool,
    /// The timed functions that were called, and never seen to return.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub untimed: Vec<String>,
    /// It is not of a launched command from its start to its own exit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Of a launched command that has ended, as a shell gives it: 128 more than a fatal signal's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The programs that ran unsampled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protected: Vec<ProtectedProgram>,
    /// The names of the children that were still there when the target had ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outliving: Vec<String>,
    /// The nanoseconds for which exactly one thread ran, then two, and so on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub time_by_parallelism: Vec<u64>,
    /// The nanoseconds in which context switches were too frequent to record.
    #[serde(skip_serializing_if = "is_default")]
    pub without_switches: u64,
    /// How often the BPF ring buffer had no room for a part of a deep stack, or was locked.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped_copies: u64,
    /// How many samples have no stack, since the ring had no room for it.
    #[serde(skip_serializing_if = "is_default")]
    pub stackless: u64,
    /// One for each event, or fewer if the rest are unknown.
    pub tallies: Vec<Tally>,
}

impl Status {
    /// For when samples were left out on purpose, and so cannot be checked against the counts.
    pub fn forget_counts(&mut self) {
        self.tallies.iter_mut().for_each(|tally| tally.counted = None);
        self.time_by_parallelism.clear();
    }
}

/// Why some cost has no sample. Each cause has a library of kind `Unsampled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unsampled {
    /// A task ended before its next sample, or the kernel took none.
    Missed,
    /// It was spent in the kernel, which this user may not sample.
    Kernel,
    /// Its samples did not fit the ring buffer.
    Lost,
}

impl Unsampled {
    pub const ALL: [Unsampled; 3] = [Unsampled::Missed, Unsampled::Kernel, Unsampled::Lost];

    /// The path of its library, and the name of its function.
    pub fn label(self) -> &'static str {
        match self {
            Unsampled::Missed => "[unsampled]",
            Unsampled::Kernel => "[kernel, not sampled]",
            Unsampled::Lost => "[lost]",
        }
    }
}

/// A program at whose exec the kernel took the events away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProtectedProgram {
    pub name: String,
    pub cause: Protection,
}

/// Why a process is not dumpable (`PR_SET_DUMPABLE`), so that only root may inspect it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    SetUserId,
    SetGroupId,
    Capabilities,
    ExecuteOnly,
}

/// What the kernel says of an event, apart from its samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Records dropped because a ring buffer was full (`PERF_RECORD_LOST`).
    #[serde(skip_serializing_if = "is_default")]
    pub lost: u64,
    /// How often the kernel suspended sampling because it took too much time
    /// (`PERF_RECORD_THROTTLE`).
    #[serde(skip_serializing_if = "is_default")]
    pub throttled: u64,
    /// The exact count of the event, in the unit of the weights. Samples may cover less.
    #[serde(skip_serializing_if = "is_default")]
    pub counted: Option<u64>,
    /// If it was multiplexed with other events: the thousandths of the time that it had a counter.
    /// Its weights are then estimates, scaled up to the whole time.
    #[serde(skip_serializing_if = "is_default")]
    pub multiplexed: Option<u16>,
    /// Of wall-clock time: the nanoseconds in which threads were blocked.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: u64,
    /// Of wall-clock or waiting time: the nanoseconds that it leaves out, in which threads had
    /// been put off their CPU and could have run.
    #[serde(skip_serializing_if = "is_default")]
    pub preempted: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
