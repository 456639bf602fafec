//! Ends the programs of a test that has taken too long, so that it fails instead of hanging.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Far more than the slowest test takes on a busy machine.
pub const LIMIT: Duration = Duration::from_secs(600);

/// It holds until this is dropped.
pub struct TimeLimit(#[expect(dead_code, reason = "dropping it ends the watch")] Sender<()>);

impl TimeLimit {
    /// A test's programs are those that run in its `folder`, whatever has become of their parents.
    pub fn new(folder: PathBuf, mut limit: Duration) -> Self {
        let (sender, dropped) = mpsc::channel();
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        std::thread::spawn(move || {
            while dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                for process in fs::read_dir("/proc").unwrap().flatten() {
                    if let Ok(pid) = process.file_name().to_string_lossy().parse()
                        && fs::read_link(process.path().join("cwd"))
                            .is_ok_and(|it| it.starts_with(&folder))
                        && kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok()
                    {
                        let line = format!("TIMED OUT {test}: killed {pid}\n");
                        std::io::stderr().write_all(line.as_bytes()).unwrap();
                    }
                }
                limit = Duration::from_millis(100);
            }
        });
        Self(sender)
    }
}
