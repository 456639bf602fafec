//! Tests that drive the real executable.

mod cargo;
mod controls;
mod exports;
mod names;
mod perf;
mod reading;
mod record;
mod release;
mod stacks;
mod support;
mod times;
mod walkthrough;
