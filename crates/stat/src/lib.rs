//! What `rprof stat` makes of counter readings: means over runs, derived metrics, and the three
//! layouts of `perf stat`.

mod layout;
mod rows;
mod topdown;

pub use layout::Layout;
pub use rows::{CounterRow, Mean, Measured, Metric, rows};
