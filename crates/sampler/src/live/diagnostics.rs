//! What a session has to say about its rules as it goes.

use std::fmt;

use rprof_profile::analysis::{Pattern, plain};

use super::Role;
use super::probes::Refusal;

/// More names than this are only counted.
const MOST_NAMES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnostic {
    Loaded(String),
    Matched {
        function: String,
        library: String,
    },
    UnmatchedSoFar(Role, Pattern),
    Unmatched(Role, Pattern),
    Unprobed(Refusal, Vec<String>),
    /// A library's code could run before it was probed.
    Late(String),
    /// A child could run before it had its parent's probes.
    LateInChild,
    /// A library has toggled functions that need probes, and the target can have none.
    TailCallsUnwatched(String),
    HitsLost,
    DumpLimit(u64),
    OtherPrograms {
        samples: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Detail,
    Remark,
    /// The recording is not what was asked for.
    Warning,
}

impl Diagnostic {
    pub fn urgency(&self) -> Urgency {
        match self {
            Diagnostic::Loaded(_) | Diagnostic::Matched { .. } => Urgency::Detail,
            Diagnostic::UnmatchedSoFar(..) | Diagnostic::OtherPrograms { .. } => Urgency::Remark,
            _ => Urgency::Warning,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Diagnostic::Loaded(library) => write!(f, "loaded {}", plain(library)),
            Diagnostic::Matched { function, library } => {
                write!(f, "found {} in {}", plain(function), plain(library))
            }
            Diagnostic::UnmatchedSoFar(role, pattern) => {
                write!(f, "{role}={pattern} matches nothing that has been loaded so far")
            }
            Diagnostic::Unmatched(role, pattern) => write!(
                f,
                "{role}={pattern} matched no function; it must match a whole name, with any <…> in it, and a function \
                 that is inlined everywhere or stripped has none"
            ),
            Diagnostic::Unprobed(refusal, names) => {
                write!(
                    f,
                    "not watching {}",
                    plain(&names[..names.len().min(MOST_NAMES)].join(", "))
                )?;
                if names.len() > MOST_NAMES {
                    write!(f, " and {} more", names.len() - MOST_NAMES)?;
                }
                match refusal {
                    Refusal::Kernel(cause) => write!(f, ", since the kernel refused: {cause}"),
                    Refusal::Indirect => write!(
                        f,
                        ", whose calls go to a variant for this CPU; give the name that a report \
                         shows, such as '__strlen_*'"
                    ),
                    Refusal::NoRegister => write!(
                        f,
                        ", since the four debug registers are too few; root has no such limit on \
                         Linux 6.10 or later"
                    ),
                }
            }
            Diagnostic::Late(library) => write!(
                f,
                "{} was loaded where rprof does not hold the program, so the calls of its first \
                 milliseconds may have been missed",
                plain(library)
            ),
            Diagnostic::LateInChild => write!(
                f,
                "a forked child inherits only the probes in debug registers, so the calls of its \
                 first milliseconds may have been missed"
            ),
            Diagnostic::TailCallsUnwatched(library) => write!(
                f,
                "a function of --toggle-collect in {} ends in a tail call, whose cost may be \
                 missed; only a command or -p lets rprof watch its calls",
                plain(library)
            ),
            Diagnostic::DumpLimit(most) => write!(
                f,
                "stopped dumping and zeroing after {most} dumps, so all later costs are in the last \
                 part; --max-dumps raises the limit"
            ),
            Diagnostic::HitsLost => write!(
                f,
                "rprof fell behind and may have lost hits, so counts may be too low and dumps \
                 missing; try a larger -m, or a function that is called less often"
            ),
            Diagnostic::OtherPrograms { samples } => write!(
                f,
                "left out {samples} samples of programs that children ran; --trace-children=yes \
                 keeps them"
            ),
        }
    }
}
