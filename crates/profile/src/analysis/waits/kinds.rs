//! The kernel knows only that a thread waits on a futex, or polls. The functions that led there tell why.

use super::sites;
use crate::analysis::Code;
use crate::{StackId, WaitKind};

/// Words in the names of the C library's, C++'s, Rust's and Go's functions, in lower case. The first
/// kind that has a match holds: a lock is taken on the way out of a condition variable, too.
const WORDS: [(WaitKind, &[&str]); 3] = [
    (WaitKind::Lock, LOCK_WORDS),
    (WaitKind::Child, &["pthread_join", "pthread_clockjoin", "thread::join", "thread::scope"]),
    (
        WaitKind::Condition,
        &[
            "cond",
            "park",
            "sem_wait",
            "sem_timedwait",
            "barrier",
            "recv",
            "future",
            "notesleep",
            "notetsleep",
            "gomp",
        ],
    ),
];

const LOCK_WORDS: &[&str] = &["mutex", "rwlock", "lll_lock"];

/// What waits is among the innermost functions. Those further out only run the program's task.
const DEPTH: usize = 12;
const OWN_DEPTH: usize = 6;

pub fn refine(code: &Code, stack: StackId, recorded: WaitKind) -> WaitKind {
    match if recorded == WaitKind::Lock { of_futex(code, stack) } else { recorded } {
        WaitKind::Condition | WaitKind::Poll if is_own_lock(code, stack) => WaitKind::Lock,
        kind => kind,
    }
}

/// A program may build locks of its own on those, as databases do.
fn is_own_lock(code: &Code, stack: StackId) -> bool {
    let own = sites(code, stack).map(|site| site.symbol).filter(|&it| !code.is_system(it));
    own.take(OWN_DEPTH).any(|symbol| {
        let name = code.bare_name(symbol).rsplit("::").next().unwrap_or_default();
        name.contains("Lock") || name.split('_').any(|word| word == "lock")
    })
}

fn of_futex(code: &Code, stack: StackId) -> WaitKind {
    let library = sites(code, stack).take_while(|site| code.is_system(site.symbol));
    let names = Vec::from_iter(
        library.take(DEPTH).map(|site| without_arguments(code.bare_name(site.symbol))),
    );
    let is_named =
        |words: &[&str]| words.iter().any(|word| names.iter().any(|name| name.contains(word)));
    WORDS.iter().find(|(_, words)| is_named(words)).map_or(WaitKind::Lock, |&(kind, _)| kind)
}

/// How many of a stack's innermost functions are there only to take a lock.
pub fn locking_depth(code: &Code, stack: StackId) -> usize {
    let is_locking = |name: String| {
        // An inlined function may lack its scope.
        name == "lock" || LOCK_WORDS.iter().any(|word| name.contains(word))
    };
    let names =
        sites(code, stack).take(DEPTH).map(|it| without_arguments(code.bare_name(it.symbol)));
    (1..).zip(names.map(is_locking)).filter(|it| it.1).last().map_or(0, |it| it.0)
}

/// In lower case, and without what is between the angle brackets of a template: `Condvar::wait` is
/// generic over a mutex.
fn without_arguments(name: &str) -> String {
    let mut depth = 0_usize;
    let is_kept = |&(at, character): &(usize, char)| {
        let was_outside = depth == 0;
        match character {
            // Rust puts the type of a method in brackets.
            '<' if at > 0 => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => return was_outside,
        }
        false
    };
    name.char_indices().filter(is_kept).map(|(_, it)| it.to_ascii_lowercase()).collect()
}
