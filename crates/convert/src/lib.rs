//! Converts rprof profiles to and from other formats.

mod appearance;
pub mod callgrind;
pub mod dot;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
mod gzip;
pub mod html;
mod line_tree;
pub mod perf_script;
pub mod pprof;
mod table;
mod varint;
