//! Turns kernel events into rprof profile records.
