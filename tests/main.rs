//! Tests that drive the real executable.

mod names;
mod reading;
mod support;
