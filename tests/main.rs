//! Tests that drive the real executable.

mod controls;
mod exports;
mod names;
mod perf;
mod reading;
mod record;
mod stacks;
mod support;
