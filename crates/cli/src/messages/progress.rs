//! A line on the terminal for work that takes over a second.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::StatusLine;

/// Runs `work`, which must print nothing.
pub fn during<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let mut line = StatusLine::new(false);
    if !line.is_live() {
        return work();
    }
    thread::scope(|scope| {
        // It hangs up when the work is done, or has panicked.
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut seconds = 0;
            while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                line.show(|| format!("{what} ({seconds} s)"));
            }
            line.clear();
        });
        work()
    })
}
