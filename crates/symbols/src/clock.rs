//! The clock of the samples, and those of other time namespaces.

use std::fmt::Display;
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

use crate::procfs::read_text;

/// What our own time namespace adds, in nanoseconds.
pub static OFFSET: LazyLock<i64> = LazyLock::new(|| offset("self").unwrap_or(0));

/// Nanoseconds on `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// By how many nanoseconds the `CLOCK_MONOTONIC` of a living process is ahead of ours.
pub fn lead_of(pid: u32) -> i64 {
    offset(pid).map_or(0, |offset| offset - *OFFSET)
}

fn offset(task: impl Display) -> Option<i64> {
    let offsets = read_text(format!("/proc/{task}/timens_offsets"))?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let numbers = line.split_whitespace().filter_map(|number| number.parse::<i64>().ok());
    let offset = numbers.zip([1_000_000_000, 1]).map(|(number, unit)| number * unit).sum();
    // The file is about the namespace of children, which `unshare` alone does not enter.
    let [own, of_children] =
        ["time", "time_for_children"].map(|it| fs::read_link(format!("/proc/{task}/ns/{it}")).ok());
    (own == of_children).then_some(offset)
}
