//! Sends the stretches of a recording to Grafana Pyroscope, as pprof.

mod pusher;
mod pyroscope;
mod upload;

pub use pusher::{News, Pusher, Queue};
pub use pyroscope::{Pyroscope, SettingError};
