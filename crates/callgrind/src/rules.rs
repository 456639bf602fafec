//! What is to happen at which functions.

use std::collections::BTreeSet;
use std::fmt;

use rprof_profile::analysis::Pattern;
use rprof_profile::{Event, Unit};

/// Callgrind's options for dividing and narrowing a recording. By default there are none.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub functions: Vec<(Role, Pattern)>,
    /// Obey the macros of `valgrind/callgrind.h`.
    pub client_requests: bool,
    /// A thread's samples are dropped until something toggles its collection.
    pub starts_uncollected: bool,
    /// A function's dump or zeroing is for its thread, and not for its process.
    pub per_thread: bool,
    /// Leave out a child from the moment that it runs another program.
    pub skips_other_programs: bool,
    pub dump_every: Option<Interval>,
    /// When the rules ask for one more, they stop dumping and zeroing.
    pub max_dumps: Option<u64>,
}

impl Rules {
    /// Whether they need to see single instructions run, where samples tell too little.
    pub fn need_probes(&self) -> bool {
        self.client_requests || self.functions.iter().any(|&(role, _)| role.needs_probes())
    }

    pub fn may_use_probes(&self) -> bool {
        self.client_requests || !self.functions.is_empty()
    }

    pub fn has(&self, role: Role) -> bool {
        self.functions.iter().any(|rule| rule.0 == role)
    }

    /// Those of some of [`Rules::functions`], by their indices.
    pub fn roles_of(&self, rules: &BTreeSet<usize>) -> BTreeSet<Role> {
        rules.iter().map(|&rule| self.functions[rule].0).collect()
    }

    pub fn patterns(&self, wanted: impl Fn(Role) -> bool) -> Vec<Pattern> {
        self.functions.iter().filter(|it| wanted(it.0)).map(|it| it.1.clone()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    DumpBefore,
    DumpAfter,
    ZeroBefore,
    ToggleCollect,
    CountCalls,
    TimeCalls,
}

impl Role {
    pub fn needs_probes(self) -> bool {
        self != Role::ToggleCollect
    }

    pub fn counts(self) -> bool {
        matches!(self, Role::CountCalls | Role::TimeCalls)
    }

    pub fn ends_parts(self) -> bool {
        matches!(self, Role::DumpBefore | Role::DumpAfter | Role::ZeroBefore)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::DumpBefore => "--dump-before",
            Role::DumpAfter => "--dump-after",
            Role::ZeroBefore => "--zero-before",
            Role::ToggleCollect => "--toggle-collect",
            Role::CountCalls => "--count-calls",
            Role::TimeCalls => "--time-calls",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interval {
    /// Of the first event.
    Events(u64),
    BasicBlocks(u64),
}

impl Interval {
    /// How much of `event` it is. A basic block ends with a branch, and typically has five
    /// instructions, which take as many cycles or two nanoseconds.
    pub fn weight(self, event: &Event) -> u64 {
        match (self, event.unit) {
            (Interval::Events(count), _) => count,
            (Interval::BasicBlocks(count), Unit::Nanoseconds) => count.saturating_mul(2),
            (Interval::BasicBlocks(count), _) if event.name.starts_with("branches") => count,
            (Interval::BasicBlocks(count), Unit::Count) => count.saturating_mul(5),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Interval::Events(count) => write!(f, "--dump-every={count}"),
            Interval::BasicBlocks(count) => write!(f, "--dump-every-bb={count}"),
        }
    }
}
