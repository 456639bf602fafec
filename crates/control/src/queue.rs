//! Carries commands from the threads that talk to clients to the one that samples, which never
//! waits for a client.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Answer, Command};

/// How long the last answers may take to reach their clients when the recording ends.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Request {
    pub command: Command,
    pub reply: Reply,
}

/// If it is dropped, the client hears that the recording has ended.
pub struct Reply(Sender<Answer>);

impl Reply {
    pub fn send(self, answer: Answer) {
        self.0.send(answer).ok();
    }
}

struct Shared {
    waker: EventFd,
    /// How many clients wait for an answer.
    waiting: Mutex<usize>,
    answered: Condvar,
}

/// The receiving end. Its descriptor is readable while there may be requests.
pub struct Queue {
    requests: Receiver<Request>,
    inbox: Inbox,
}

/// The sending end.
#[derive(Clone)]
pub struct Inbox {
    requests: Sender<Request>,
    shared: Arc<Shared>,
}

impl Queue {
    pub fn new() -> io::Result<Queue> {
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (waiting, answered) = Default::default();
        let shared = Arc::new(Shared { waker, waiting, answered });
        let (sender, requests) = unbounded();
        Ok(Queue { requests, inbox: Inbox { requests: sender, shared } })
    }

    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    /// The requests that have arrived.
    pub fn take(&self) -> Vec<Request> {
        self.inbox.shared.waker.read().ok();
        self.requests.try_iter().collect()
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inbox.shared.waker.as_fd()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.requests = crossbeam_channel::never();
        let Shared { waiting, answered, .. } = &*self.inbox.shared;
        let waiting = waiting.lock().expect("counting does not panic");
        drop(answered.wait_timeout_while(waiting, FAREWELL, |waiting| *waiting > 0));
    }
}

impl Inbox {
    /// Waits for the answer to `command`, and has `deliver` pass it on.
    pub fn ask<T>(&self, command: Command, deliver: impl FnOnce(Answer) -> T) -> T {
        let Shared { waker, waiting, answered } = &*self.shared;
        let waiting = || waiting.lock().expect("counting does not panic");
        *waiting() += 1;
        let (reply, answer) = bounded(1);
        self.requests.send(Request { command, reply: Reply(reply) }).ok();
        waker.write(1).ok();
        let ended = |_| Answer::Failed("the recording has ended".into());
        let delivered = deliver(answer.recv().unwrap_or_else(ended));
        *waiting() -= 1;
        answered.notify_all();
        delivered
    }
}
