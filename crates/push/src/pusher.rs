//! Sends on a thread of its own, so that a slow or absent server holds up nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use nix::time::ClockId;
use rprof_profile::Profile;

use crate::Pyroscope;
use crate::upload::{Upload, uploads};

/// Beyond this many bytes that wait for the server, the oldest are dropped.
const MOST_QUEUED: usize = 32 << 20;

/// The pause after a failure doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// How long the end of a recording waits for the server.
const LAST_WAIT: Duration = Duration::from_secs(5);

pub struct Pusher {
    queue: Queue,
    /// It is dropped to say that there is no time left for pauses.
    running: Sender<()>,
    /// It hangs up when the thread ends.
    news: Receiver<News>,
    interval: Duration,
}

/// Takes the profiles to send.
#[derive(Clone)]
pub struct Queue {
    uploads: (Sender<Upload>, Receiver<Upload>),
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    queued_bytes: AtomicUsize,
    made: AtomicU64,
    sent: AtomicU64,
}

/// What the user should know.
#[derive(Debug)]
pub enum News {
    Failing { url: String, cause: String, will_retry: bool },
    Recovered { url: String },
    Unsent { count: u64, of: u64 },
}

impl Pusher {
    pub fn start(server: Pyroscope) -> io::Result<Pusher> {
        let queue = Queue { uploads: unbounded(), counts: Arc::default() };
        let ((running, stop), (tell, news)) = (bounded(0), unbounded());
        let (uploads, counts, interval) =
            (queue.uploads.1.clone(), queue.counts.clone(), server.interval);
        thread::Builder::new().name("pusher".into()).spawn(move || {
            let mut sending = Sending { server, stop, tell, failure: None };
            for upload in uploads {
                counts.queued_bytes.fetch_sub(upload.pprof.len(), Relaxed);
                counts.sent.fetch_add(sending.deliver(&upload).into(), Relaxed);
            }
        })?;
        Ok(Pusher { queue, running, news, interval })
    }

    pub fn queue(&self) -> Queue {
        self.queue.clone()
    }

    /// How long a stretch should be.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn news(&self) -> impl Iterator<Item = News> {
        self.news.try_iter()
    }

    /// Tries what is left once more. Every [`Queue`] should have been dropped.
    pub fn finish(self) -> Vec<News> {
        let Pusher { queue: Queue { uploads, counts, .. }, running, news, .. } = self;
        drop((uploads, running));
        let deadline = Instant::now() + LAST_WAIT;
        let mut last = Vec::from_iter(std::iter::from_fn(|| news.recv_deadline(deadline).ok()));
        let (made, sent) = (counts.made.load(Relaxed), counts.sent.load(Relaxed));
        last.extend((sent < made).then(|| News::Unsent { count: made - sent, of: made }));
        last
    }
}

impl Queue {
    /// It never waits. `profile` must be from this machine, since its clock tells the date.
    pub fn add(&self, profile: Profile) {
        let now = Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("the clock exists"));
        let age = now.saturating_sub(Duration::from_nanos(profile.run.clock_start));
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let uploads = uploads(profile, date.saturating_sub(age));
        let Counts { queued_bytes, made, .. } = &*self.counts;
        for upload in uploads.expect("memory takes all that is written") {
            made.fetch_add(1, Relaxed);
            queued_bytes.fetch_add(upload.pprof.len(), Relaxed);
            self.uploads.0.send(upload).ok();
            while queued_bytes.load(Relaxed) > MOST_QUEUED
                && let Ok(oldest) = self.uploads.1.try_recv()
            {
                queued_bytes.fetch_sub(oldest.pprof.len(), Relaxed);
            }
        }
    }
}

struct Sending {
    server: Pyroscope,
    stop: Receiver<()>,
    tell: Sender<News>,
    /// Whether the failure that has been told of was temporary.
    failure: Option<bool>,
}

impl Sending {
    /// Returns whether the server has taken it.
    fn deliver(&mut self, upload: &Upload) -> bool {
        let (url, mut pause) = (self.server.url.clone(), PAUSES[0]);
        let mut is_last_try = false;
        loop {
            let Err(failure) = self.server.send(upload) else {
                if self.failure.take().is_some() {
                    self.tell.send(News::Recovered { url }).ok();
                }
                return true;
            };
            let (cause, will_retry) = (failure.cause, failure.is_temporary);
            if self.failure.replace(will_retry) != Some(will_retry) {
                self.tell.send(News::Failing { url: url.clone(), cause, will_retry }).ok();
            }
            if !will_retry || is_last_try {
                return false;
            }
            is_last_try = self.stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
            pause = PAUSES[1].min(2 * pause);
        }
    }
}

impl fmt::Display for News {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            News::Failing { url, cause, will_retry: true } => {
                write!(f, "cannot push to {url} for now, and the recording goes on: {cause}")
            }
            News::Failing { url, cause, will_retry: false } => {
                write!(f, "{url} refused a profile, and the recording goes on: {cause}")
            }
            News::Recovered { url } => write!(f, "pushing to {url} works again"),
            News::Unsent { count, of } => write!(f, "{count} of {of} profiles were not pushed"),
        }
    }
}
