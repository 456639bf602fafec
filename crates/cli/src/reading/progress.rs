//! A line on the terminal for work that takes over a second.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Runs `work`, which must print nothing.
pub fn during<T>(what: &str, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    thread::scope(|scope| {
        // It hangs up when the work is done, or has panicked.
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut seconds = 0;
            while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                seconds += 1;
                eprint!("\r\x1b[Krprof: {} ({seconds} s)", rprof_view::plain(what));
            }
            if seconds > 0 {
                eprint!("\r\x1b[K");
            }
        });
        work()
    })
}
