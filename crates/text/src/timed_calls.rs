//! The times of calls.

use crate::numbers::precise_duration;

pub fn time(nanoseconds: u64) -> String {
    precise_duration(nanoseconds as f64)
}

/// A bound of the histogram, as `--slower-than` takes it.
pub fn bound(nanoseconds: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
    let unit = units.into_iter().find(|&(size, _)| nanoseconds >= size);
    unit.map_or("0".to_owned(), |(size, unit)| format!("{}{unit}", nanoseconds / size))
}
