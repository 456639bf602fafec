//! Converts rprof profiles to and from other formats.

pub mod callgrind;
pub mod folded;
