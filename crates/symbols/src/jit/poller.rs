//! The thread that polls the size of perf maps. inotify would make the runtime pay for a wakeup at
//! each line, and would not tell how early a write can have been.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::lock;
use super::writes::Writes;
use crate::clock::now;

/// The nanoseconds of sleep for each `stat`, which bound the cost of polling many files.
const SLEEP_PER_POLL: u64 = 250_000;

type Polled = Weak<Mutex<Writes>>;

/// All runtimes share one, and its thread ends with the last of them.
pub(super) struct Poller(Option<(Sender<Polled>, JoinHandle<()>)>);

impl Poller {
    /// Polls the file for as long as both `writes` and the result live.
    pub fn poll(writes: &Arc<Mutex<Writes>>) -> Arc<Poller> {
        static SHARED: Mutex<Weak<Poller>> = Mutex::new(Weak::new());
        let mut shared = lock(&SHARED);
        let poller = shared.upgrade().unwrap_or_else(|| Arc::new(Poller::start()));
        *shared = Arc::downgrade(&poller);
        if let Some((files, _)) = &poller.0 {
            files.send(Arc::downgrade(writes)).ok();
        }
        poller
    }

    fn start() -> Poller {
        let (files, receiver) = mpsc::channel();
        let thread = (thread::Builder::new().name("perf maps".into()).spawn(|| run(receiver)))
            .inspect_err(|error| log::debug!("perf maps are polled only when read: {error}"));
        Poller(thread.ok().map(|thread| (files, thread)))
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if let Some((files, thread)) = self.0.take() {
            drop(files);
            thread.join().ok();
        }
    }
}

fn run(new: Receiver<Polled>) {
    let mut polled: Vec<Polled> = Vec::new();
    loop {
        let (began, mut next, mut sleep) = (now(), u64::MAX, 0);
        polled.retain(|writes| {
            let Some(writes) = writes.upgrade() else { return false };
            let mut writes = lock(&writes);
            if writes.next_poll() <= began {
                writes.poll(|path| path.metadata().ok());
                sleep += SLEEP_PER_POLL;
            }
            next = next.min(writes.next_poll());
            true
        });
        match new.recv_timeout(Duration::from_nanos(next.saturating_sub(now()).max(sleep))) {
            Ok(first) => polled.extend([first].into_iter().chain(new.try_iter())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
