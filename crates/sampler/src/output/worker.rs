//! A thread whose end is awaited with signs of life.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use rprof_symbols::Progress;

use super::Patience;

pub struct Worker<T> {
    thread: JoinHandle<T>,
    /// Hangs up when the work is done, or has panicked.
    done: Receiver<()>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let (working, done) = crossbeam_channel::bounded(0);
        let thread = crate::sys::process::own_thread(name).spawn(move || {
            let _working = working;
            work()
        })?;
        Ok(Self { thread, done })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn join(self, progress: &mut dyn FnMut(Progress) -> Patience) -> io::Result<T> {
        let mut seconds = 0;
        while self.done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            seconds += 1;
            if progress(Progress::Finishing { seconds }) == Patience::GiveUp {
                let cause = "interrupted before its last part and names were written";
                return Err(io::Error::new(io::ErrorKind::Interrupted, cause));
            }
        }
        Ok(self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}
