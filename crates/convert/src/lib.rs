//! Converts rprof profiles to and from other formats.
