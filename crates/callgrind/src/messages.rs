//! What the user is told of how the rules fare.

use rprof_profile::analysis::Pattern;
use rprof_sampler::live::Diagnostic;
use rprof_sampler::live::probes::Refusal;

use crate::rules::Role;

/// More names than this are only counted.
const MOST_NAMES: usize = 4;

pub fn unmatched_so_far((role, pattern): &(Role, Pattern)) -> Diagnostic {
    Diagnostic::notice(format!("{role}={pattern} matches nothing that has been loaded so far"))
}

pub fn unmatched((role, pattern): &(Role, Pattern)) -> Diagnostic {
    Diagnostic::warning(format!(
        "{role}={pattern} matched no function; it must match a whole name, with its scope (as in \
         '*::name') and any <…>, and a function that is inlined everywhere or stripped has none"
    ))
}

pub fn refused(refusal: &Refusal, names: &[String]) -> Diagnostic {
    let reason = match refusal {
        Refusal::Kernel(cause) => &format!("since the kernel refused: {cause}"),
        Refusal::NoRegister => {
            "since the four debug registers are too few; root has no such limit on Linux 6.10 or later"
        }
    };
    not_watching(names, reason)
}

/// Of STT_GNU_IFUNC symbols.
pub fn indirect(names: &[String]) -> Diagnostic {
    not_watching(
        names,
        "whose calls go to a variant for this CPU; give the name that a report shows, such as \
         '__strlen_*'",
    )
}

fn not_watching(names: &[String], reason: &str) -> Diagnostic {
    let (listed, others) = names.split_at(names.len().min(MOST_NAMES));
    let more =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Diagnostic::warning(format!("not watching {}{more}, {reason}", listed.join(", ")))
}

pub fn late_in_library(library: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "{library} was loaded where rprof does not hold the program, so the calls of its first \
         milliseconds may have been missed"
    ))
}

pub fn late_in_child() -> Diagnostic {
    Diagnostic::warning(
        "a forked child inherits only the probes in debug registers, so the calls of its first \
         milliseconds may have been missed",
    )
}

pub fn hot_exits() -> Diagnostic {
    Diagnostic::warning(
        "exceptions or longjmp are too frequent to watch, so a call through a pointer has a time only \
         if it ends at its function's own `ret`",
    )
}

pub fn tail_calls_unwatched(library: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "a function of --toggle-collect in {library} ends in a tail call, whose cost may be missed; \
         only a command or -p lets rprof watch its calls"
    ))
}

pub fn dump_limit(most: u64) -> Diagnostic {
    Diagnostic::warning(format!(
        "stopped dumping and zeroing after {most} dumps, so all later costs are in the last part; \
         --max-dumps raises the limit"
    ))
}

pub fn hits_lost() -> Diagnostic {
    Diagnostic::warning(
        "rprof fell behind and may have lost hits, so counts may be too low and dumps missing; try a \
         larger -m, or a function that is called less often",
    )
}

pub fn other_programs(samples: u64) -> Diagnostic {
    Diagnostic::notice(format!(
        "left out {samples} samples of programs that children ran; --trace-children=yes keeps them"
    ))
}
