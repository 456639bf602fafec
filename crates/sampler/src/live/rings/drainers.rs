//! Threads that empty the rings while the recorder's thread is held up: by a file, by the target's
//! memory, or by the scheduler.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Once, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::reader::SharedRing;
use crate::live::{now, proc};
use crate::sys::process::{self, Wakeups};

/// Inside one cgroup, an ordinary user's thread gets the same share of the CPUs as each thread of
/// the target. Against a thousand of those, it takes this many shares to keep up.
const HELPERS: usize = 128;

/// How often the helpers look in the time that it takes a ring to fill.
const LOOKS: u64 = 4;

/// The helpers sleep again when nothing has had to be moved for this many nanoseconds.
const CALM: u64 = 1_000_000_000;

pub struct Drainers {
    state: Arc<State>,
    watchdog: Option<JoinHandle<()>>,
    is_crowded: Cell<bool>,
    has_helpers: Cell<bool>,
    /// Whether the rings can fill in the shortest time before the recorder reads again.
    may_fill_fast: Cell<bool>,
}

struct State {
    rings: OnceLock<Vec<Arc<SharedRing>>>,
    /// The recorder keeps putting it off, so the watchdog costs nothing while all is well.
    timer: TimerFd,
    /// The nanoseconds in which a ring can fill, and in which it would at the usual rate.
    fill_time: AtomicU64,
    usual_fill_time: AtomicU64,
    /// What it was last set to, in nanoseconds.
    pause: AtomicU64,
    /// When records last had to be moved.
    needed_at: AtomicU64,
    /// The watchdog has to compete with each thread of the target.
    needs_help: AtomicBool,
    helpers: Vec<OnceLock<Thread>>,
    is_ready: Once,
    is_over: AtomicBool,
}

impl Drainers {
    /// `may_fork` allows the watchdog a process of its own.
    pub fn start(may_fork: bool) -> io::Result<Drainers> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let (fill_time, usual_fill_time, pause, needed_at, needs_help, is_over) =
            Default::default();
        let helpers = vec![OnceLock::new(); HELPERS];
        let state = State {
            rings: OnceLock::new(),
            timer,
            fill_time,
            usual_fill_time,
            pause,
            needed_at,
            needs_help,
            helpers,
            is_ready: Once::new(),
            is_over,
        };
        let state = Arc::new(state);
        let watchdog = Some(spawn(&state, move |state| state.watch(may_fork))?);
        // Once the target runs, it may be long before the watchdog gets a CPU to ask for its priority.
        state.is_ready.wait();
        let (is_crowded, has_helpers) = Default::default();
        Ok(Drainers { watchdog, state, is_crowded, has_helpers, may_fill_fast: true.into() })
    }

    pub(super) fn watch(&self, rings: Vec<Arc<SharedRing>>) {
        self.state.rings.get_or_init(|| rings);
    }

    /// Says that the recorder is reading now, and how soon a ring can fill: at the highest rate of
    /// any thread, and at the usual one. `is_fast` if it has lately seen the former.
    pub fn put_off(&self, [shortest, usual]: [Duration; 2], is_fast: bool) {
        // In a crowd, threads with a short period can get their turn long before the recorder does.
        self.may_fill_fast.set(is_fast && shortest < usual || self.is_crowded.get());
        let usual = if self.may_fill_fast.get() { shortest } else { usual };
        self.state.fill_time.store(shortest.as_nanos() as u64, Relaxed);
        self.state.usual_fill_time.store(usual.as_nanos() as u64, Relaxed);
        self.state.set_timer(usual / 2);
    }

    /// Says whether the target has far more threads than the machine has CPUs.
    pub fn set_crowded(&self, is_crowded: bool) {
        self.is_crowded.set(is_crowded);
        if is_crowded && self.lack_priority() && !self.has_helpers.replace(true) {
            spawn(&self.state, |state| state.help(0)).ok();
        }
    }

    pub fn lack_priority(&self) -> bool {
        self.state.needs_help.load(Relaxed)
    }

    /// Whether the recorder has been held up lately, or could not afford to be.
    pub fn are_alert(&self) -> bool {
        self.may_fill_fast.get() || !self.state.is_calm()
    }
}

impl Drop for Drainers {
    fn drop(&mut self) {
        self.state.is_over.store(true, SeqCst);
        self.state.set_timer(Duration::from_nanos(1));
        self.state.wake_helpers();
        // It may have a process, which must not outlive rprof.
        self.watchdog.take().map(JoinHandle::join);
    }
}

fn spawn(
    state: &Arc<State>,
    work: impl FnOnce(&Arc<State>) + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let state = state.clone();
    let builder = process::own_thread("drainer").stack_size(128 << 10);
    builder.spawn(move || work(&state))
}

impl State {
    fn set_timer(&self, after: Duration) {
        self.pause.store(after.as_nanos() as u64, Relaxed);
        let expiration = Expiration::OneShot(after.into());
        self.timer.set(expiration, TimerSetTimeFlags::empty()).expect("the time is valid");
    }

    fn wake_helpers(&self) {
        self.helpers.iter().flat_map(OnceLock::get).for_each(Thread::unpark);
    }

    fn is_calm(&self) -> bool {
        now() > self.needed_at.load(Relaxed) + CALM
    }

    fn drain(&self) {
        if self.rings.get().into_iter().flatten().filter(|ring| ring.drain_if_filling()).count() > 0
        {
            self.needed_at.store(now(), Relaxed);
        }
    }

    fn watch(&self, may_fork: bool) {
        if !process::ask_for_wakeups(Wakeups::Immediate) {
            if may_fork && proc::has_autogroups() {
                let follow = || {
                    process::ask_for_wakeups(Wakeups::Immediate);
                    self.follow_timer();
                };
                if let Err(errno) = process::in_own_session(&follow) {
                    log::debug!("the drainer gets no session of its own: {errno}");
                }
            }
            self.needs_help.store(true, Relaxed);
        }
        self.follow_timer();
    }

    fn follow_timer(&self) {
        self.is_ready.call_once(|| {});
        while !self.is_over.load(SeqCst) && self.timer.wait().is_ok() {
            let was_calm = self.is_calm();
            self.drain();
            let (shortest, longest) =
                (self.fill_time.load(Relaxed), self.usual_fill_time.load(Relaxed));
            let pause = if self.is_calm() {
                (self.pause.load(Relaxed) * 5 / 4).max(shortest / 2).min(longest / 2)
            } else {
                shortest / 4
            };
            self.set_timer(Duration::from_nanos(pause));
            if was_calm && !self.is_calm() {
                self.wake_helpers();
            }
        }
    }

    /// The helpers take turns at fixed times, so that each wakes seldom and is then due a CPU.
    fn help(self: &Arc<Self>, turn: usize) {
        self.helpers[turn].get_or_init(thread::current);
        // Starting them all would take more than the share of any one thread.
        for next in [2 * turn + 1, 2 * turn + 2].into_iter().filter(|&next| next < HELPERS) {
            spawn(self, move |state| state.help(next)).ok();
        }
        // The crowd has only just come, and the watchdog may never get to call for help.
        self.needed_at.store(now(), Relaxed);
        process::ask_for_wakeups(Wakeups::Immediate);
        while !self.is_over.load(Relaxed) {
            if self.is_calm() {
                thread::park();
                // Whoever woke it may have been preempted for that.
                if !self.is_calm() {
                    self.wake_helpers();
                }
                continue;
            }
            let gap = self.fill_time.load(Relaxed) / LOOKS;
            let cycle = gap * HELPERS as u64;
            thread::sleep(Duration::from_nanos(cycle - (now() + turn as u64 * gap) % cycle));
            self.drain();
        }
    }
}
