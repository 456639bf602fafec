//! All that rprof says on standard error.

pub mod progress;
mod status_line;

use std::fmt::Display;

pub use status_line::StatusLine;

pub fn say(message: impl Display) {
    StatusLine::new(false).say(message);
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}
