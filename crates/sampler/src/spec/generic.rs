//! The events that have the same name on every machine.

use perf_event_open_sys::bindings::*;

/// In the order of their configurations. The first name of each is the usual one.
pub const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

pub const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// The names of each cache, and whether it is read, written and prefetched into.
const CACHES: [(&[&str], [bool; 3]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], [true; 3]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], [true, false, true]),
    (&["LLC", "L2"], [true; 3]),
    (&["dTLB", "d-tlb", "Data-TLB"], [true; 3]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], [true, false, false]),
    (&["branch", "bpu", "btb", "bpc"], [true, false, false]),
    (&["node"], [true; 3]),
];

/// The singular comes first, and then the plural.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// A time that `stat` measures without the kernel's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Duration,
    User,
    System,
}

pub const TOOLS: [(&str, Tool); 3] =
    [("duration_time", Tool::Duration), ("user_time", Tool::User), ("system_time", Tool::System)];

/// The type and configuration of an event.
pub fn find(name: &str) -> Option<(u32, u64)> {
    let among = |kind, table: &[&[&str]]| {
        Some((kind, table.iter().position(|names| names.contains(&name))? as u64))
    };
    among(PERF_TYPE_HARDWARE, &HARDWARE)
        .or_else(|| among(PERF_TYPE_SOFTWARE, &SOFTWARE))
        .or_else(|| Some((PERF_TYPE_HW_CACHE, cache_event(name)?)))
}

/// Reads `CACHE[-OPERATION][-RESULT]`, in which the last two may come in either order.
fn cache_event(name: &str) -> Option<u64> {
    let mut rest = name;
    let cache = take_word(&mut rest, &CACHES.map(|(names, _)| names))?;
    let early_result = take_word(&mut rest, &RESULTS);
    let operation = take_word(&mut rest, &OPERATIONS).unwrap_or(0);
    let result = early_result.or_else(|| take_word(&mut rest, &RESULTS)).unwrap_or(0);
    let is_whole = rest.is_empty() && !name.ends_with('-');
    (is_whole && CACHES[cache].1[operation]).then_some(cache_config(cache, operation, result))
}

fn cache_config(cache: usize, operation: usize, result: usize) -> u64 {
    (cache | operation << 8 | result << 16) as u64
}

/// The row of `table` with the word that `text` begins with. Takes that, and its hyphen.
fn take_word(text: &mut &str, table: &[&[&str]]) -> Option<usize> {
    let after = |word: &&str| {
        let (start, rest) = text.split_at_checked(word.len())?;
        let rest = if rest.is_empty() { rest } else { rest.strip_prefix('-')? };
        start.eq_ignore_ascii_case(word).then_some(rest)
    };
    let mut rows = table.iter().enumerate();
    let (row, rest) = rows.find_map(|(row, words)| Some((row, words.iter().find_map(after)?)))?;
    *text = rest;
    Some(row)
}

/// The usual name and the configuration of each cache event.
pub fn cache_events() -> Vec<(String, u64)> {
    let mut events = Vec::new();
    for (cache, (names, possible)) in CACHES.iter().enumerate() {
        for (operation, words) in OPERATIONS.iter().enumerate().filter(|&(it, _)| possible[it]) {
            let config = |result| cache_config(cache, operation, result);
            events.push((format!("{}-{}", names[0], words[1]), config(0)));
            events.push((format!("{}-{}-misses", names[0], words[0]), config(1)));
        }
    }
    events
}

pub fn name_of(kind: u32, config: u64) -> Option<String> {
    let config = config as u32;
    let usual = |table: &[&[&str]]| Some(table.get(config as usize)?[0].to_owned());
    match kind {
        PERF_TYPE_HARDWARE => usual(&HARDWARE),
        PERF_TYPE_SOFTWARE => usual(&SOFTWARE),
        PERF_TYPE_HW_CACHE => {
            Some(cache_events().into_iter().find(|it| it.1 == u64::from(config))?.0)
        }
        _ => None,
    }
}

pub fn names() -> impl Iterator<Item = String> {
    let plain = HARDWARE.iter().chain(&SOFTWARE).flat_map(|names| names.iter().copied());
    let plain = plain.chain(TOOLS.map(|(name, _)| name)).map(String::from);
    plain.chain(cache_events().into_iter().map(|(name, _)| name))
}
