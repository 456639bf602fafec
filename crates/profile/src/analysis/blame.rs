//! Gives each moment of a wait to the stack that caused it.
//!
//! The last waker alone would be wrong: a lock passes from its culprit to one victim, which soon
//! wakes the next. So a wait is cut at earlier wakeups, and each piece goes to the stack that ended it:
//!
//! - where several threads wait on one futex, at every wakeup on that futex;
//! - elsewhere, where the waker was itself woken, and so on back.
//!
//! In the first case, the time for which a holder was itself blocked on another lock goes to that one's.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::latency::RUNNABLE;
use super::waits::WaitIndex;
use super::{Code, Inlining};
use crate::{Profile, Sample, StackId, ThreadId, Wait, WaitKind, Waker, WakeupSource};

const TIMER: &str = "[timer]";
const CHILD: &str = "[waiting for a child]";
const OUTSIDE: &str = "[device, timeout or other process]";
const UNKNOWN: &str = "[waker unknown]";

/// A wait behind a long queue is followed back through so many wakeups. The rest of it is taken to
/// be like that part.
const MOST_STEPS: usize = 256;

/// How many locks may be held within one another.
const MOST_NESTED: usize = 3;

/// A thread is taken to go on waiting if it is back within this part of the wait that timed out.
const RETRY: u64 = 10;

/// Past this many pieces, those of one cause are joined, though that moves them within their wait.
const MOST_PIECES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Thread(ThreadId, StackId),
    Label(&'static str),
}

/// A wait that a thread ended.
#[derive(Clone, Copy)]
struct Wakeup {
    waker: Waker,
    tid: u32,
    /// When the thread that was woken ran.
    end: u64,
    /// Its position in the profile.
    wait: usize,
}

pub(super) struct Blame<'a> {
    profile: &'a Profile,
    /// Each in order of time. By the thread that was woken.
    by_tid: FxHashMap<u32, Vec<Wakeup>>,
    /// By process and address, for the futexes that several threads wait on.
    by_futex: FxHashMap<(u32, u64), Vec<Wakeup>>,
    /// See [`final_attempts`].
    final_attempts: FxHashMap<usize, usize>,
}

impl<'a> Blame<'a> {
    pub fn new(profile: &'a Profile, index: &mut WaitIndex) -> Self {
        // Whoever gave a worker its task did not make it hold anything.
        let mut is_for_work = vec![false; profile.waits.len()];
        let mut lock_stacks = vec![None; profile.waits.len()];
        let mut idle_threads = FxHashSet::default();
        for sample in profile.samples.iter().filter(|sample| sample.is_wait) {
            if let Some(at) = index.wait_of(&sample) {
                is_for_work[at] |= index.is_in_scheduler(&sample);
                lock_stacks[at] = (index.kind(&sample) == WaitKind::Lock).then_some(sample.stack);
            }
            idle_threads.extend(index.is_idle_throughout(&sample).then_some(sample.thread));
        }
        let (mut by_tid, mut by_futex) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (at, wait) in profile.waits.iter().enumerate().filter(|&(at, _)| !is_for_work[at]) {
            let (thread, Some(waker)) = (&profile.threads[wait.thread], wait.waker) else {
                continue;
            };
            // A signal or a late futex wake can cut a sleep short, but did not cause it.
            if wait.kind == WaitKind::Sleep {
                continue;
            }
            // A supervisor that passes a signal on has not been at work in the meantime.
            if idle_threads.contains(&waker.thread)
                && profile.threads[waker.thread].pid != thread.pid
            {
                continue;
            }
            let wakeup = Wakeup { waker, tid: thread.tid, end: wait.end, wait: at };
            by_tid.entry(thread.tid).or_default().push(wakeup);
            if wait.futex != 0 {
                by_futex.entry((thread.pid, wait.futex)).or_default().push(wakeup);
            }
        }
        by_futex.retain(|_, all: &mut Vec<Wakeup>| all.iter().any(|it| it.tid != all[0].tid));
        for wakeups in by_tid.values_mut().chain(by_futex.values_mut()) {
            wakeups.sort_by_key(|wakeup| wakeup.waker.time);
        }
        let final_attempts = final_attempts(profile, index, &lock_stacks);
        Self { profile, by_tid, by_futex, final_attempts }
    }

    /// The pieces of the time that a sample of a wait covers, the latest first. A wait for work
    /// has no cause.
    pub fn causes(&self, index: &mut WaitIndex, sample: &Sample) -> Vec<(Cause, Range<u64>)> {
        let span = sample.time.saturating_sub(sample.weight)..sample.time;
        let at = index.wait_of(sample).map(|at| self.final_attempts.get(&at).map_or(at, |&it| it));
        let wait = at.map(|at| &self.profile.waits[at]);
        let half = self.profile.status.duration / 2;
        let label = match (index.kind(sample), wait) {
            _ if index.is_in_scheduler(sample) => return Vec::new(),
            // It has had nothing to do, and is woken only to end.
            (_, Some(wait))
                if wait.end.saturating_sub(wait.start) > half && index.is_idle(sample) =>
            {
                return Vec::new();
            }
            (WaitKind::Child, _) => CHILD,
            (WaitKind::Sleep, _) => TIMER,
            (_, Some(wait @ &Wait { waker: Some(waker), .. })) => {
                return self.follow(wait, waker, span, MOST_NESTED);
            }
            _ if index.is_idle(sample) => return Vec::new(),
            // A lock's holder may still have it when the recording ends.
            (WaitKind::Unknown | WaitKind::Lock, _) => UNKNOWN,
            _ if self.profile.run.wakeups == Some(WakeupSource::Tracepoint) => OUTSIDE,
            _ => UNKNOWN,
        };
        vec![(Cause::Label(label), span)]
    }

    fn follow(
        &self,
        wait: &Wait,
        mut waker: Waker,
        span: Range<u64>,
        depth: usize,
    ) -> Vec<(Cause, Range<u64>)> {
        let threads = &self.profile.threads;
        let on_futex = self.by_futex.get(&(threads[wait.thread].pid, wait.futex));
        let (mut pieces, mut until) = (Vec::new(), span.end);
        let mut cut = |cause, from: u64| {
            let piece = from.max(span.start)..until;
            until = until.min(piece.start);
            pieces.extend((!piece.is_empty()).then_some((cause, piece)));
            until == span.start
        };
        let (last, mut is_done) = (waker, cut(Cause::Label(RUNNABLE), waker.time));
        for _ in 0..MOST_STEPS {
            if is_done {
                break;
            }
            let tid = threads[waker.thread].tid;
            let all = on_futex.or(self.by_tid.get(&tid)).map_or(&[][..], Vec::as_slice);
            let mut later = all.partition_point(|it| it.waker.time < waker.time);
            // A futex's wakeups between the sample and the end of its wait change nothing.
            if on_futex.is_some() {
                later = later.min(all.partition_point(|it| it.waker.time < span.end));
                waker = all.get(later).map_or(waker, |next| next.waker);
            }
            let cause = Cause::Thread(waker.thread, waker.stack);
            let Some(before) = all[..later].last() else {
                is_done = cut(cause, 0);
                break;
            };
            // Another thread may have taken the lock while the woken one was on its way.
            let is_handed_over = before.tid == threads[waker.thread].tid;
            cut(cause, if is_handed_over { before.end } else { before.waker.time });
            is_done = cut(Cause::Label(RUNNABLE), before.waker.time);
            waker = before.waker;
        }
        if on_futex.is_some() && depth > 0 {
            let passed_on = |piece| self.pass_on(piece, wait.futex, depth - 1);
            pieces = pieces.into_iter().flat_map(passed_on).collect();
        }
        match pieces.len() {
            0 => vec![(Cause::Thread(last.thread, last.stack), span)],
            ..=MOST_PIECES if is_done => pieces,
            _ => summarise(&pieces, span),
        }
    }

    /// Divides the piece of a thread that held `futex` at its own waits for other locks, the latest first.
    fn pass_on(
        &self,
        (cause, mut span): (Cause, Range<u64>),
        futex: u64,
        depth: usize,
    ) -> Vec<(Cause, Range<u64>)> {
        let Cause::Thread(holder, _) = cause else { return vec![(cause, span)] };
        let own = self.by_tid.get(&self.profile.threads[holder].tid).map_or(&[][..], Vec::as_slice);
        let earlier = own[..own.partition_point(|it| self.profile.waits[it.wait].start < span.end)]
            .iter()
            .rev();
        let (start, mut pieces) = (span.start, Vec::new());
        for wakeup in earlier.take_while(|it| it.end > start).take(MOST_PIECES) {
            let wait = &self.profile.waits[wakeup.wait];
            let blocked = wait.start.max(span.start)..wait.end.min(span.end);
            if ![0, futex].contains(&wait.futex) && !blocked.is_empty() {
                pieces.push((cause, blocked.end..span.end));
                span.end = blocked.start;
                pieces.extend(self.follow(wait, wakeup.waker, blocked, depth));
            }
        }
        pieces.push((cause, span));
        pieces.retain(|(_, piece)| !piece.is_empty());
        pieces
    }
}

/// A wait for a lock may time out and begin again at once, as when a database looks for a deadlock.
/// Gives the position of each such wait that of the one which a thread ended.
fn final_attempts(
    profile: &Profile,
    index: &WaitIndex,
    lock_stacks: &[Option<StackId>],
) -> FxHashMap<usize, usize> {
    let mut finals = FxHashMap::default();
    // With breakpoints, a wait without a waker need not have timed out.
    if profile.run.wakeups != Some(WakeupSource::Tracepoint) {
        return finals;
    }
    for pair in index.by_thread().flat_map(|own| own.windows(2).rev()) {
        let [at, next] = [pair[0] as usize, pair[1] as usize];
        let (wait, retry) = (&profile.waits[at], &profile.waits[next]);
        if wait.waker.is_none()
            && lock_stacks[at].is_some()
            && (lock_stacks[at], wait.futex) == (lock_stacks[next], retry.futex)
            && retry.start.saturating_sub(wait.end) <= wait.end.saturating_sub(wait.start) / RETRY
            && let Some(last) = retry.waker.map(|_| next).or(finals.get(&next).copied())
        {
            finals.insert(at, last);
        }
    }
    finals
}

/// One piece for each cause, which together fill `span`.
fn summarise(pieces: &[(Cause, Range<u64>)], span: Range<u64>) -> Vec<(Cause, Range<u64>)> {
    let mut times: BTreeMap<Cause, u128> = BTreeMap::new();
    pieces
        .iter()
        .for_each(|(cause, it)| *times.entry(*cause).or_default() += u128::from(it.end - it.start));
    let (all, length) = (times.values().sum::<u128>(), u128::from(span.end - span.start));
    let before_end = |time: u128| span.end - (time * length / all) as u64;
    let mut passed = 0;
    let piece = |(cause, time)| {
        passed += time;
        (cause, before_end(passed)..before_end(passed - time))
    };
    times.into_iter().map(piece).collect()
}

/// The waits of a profile, each under its cause.
pub(super) fn samples(profile: &mut Profile) -> Vec<Sample> {
    let no_thread = profile.add_no_thread();
    let labels = [RUNNABLE, TIMER, CHILD, OUTSIDE, UNKNOWN].map(|it| (it, profile.add_label(it)));
    let labels = BTreeMap::from(labels);
    let code = Code::new(profile, Inlining::Shown);
    let mut index = WaitIndex::new(&code);
    let blame = Blame::new(profile, &mut index);
    let mut samples = Vec::new();
    for mut sample in profile.samples.iter().filter(|sample| sample.is_wait) {
        for (cause, span) in blame.causes(&mut index, &sample) {
            let (thread, stack, count) = match cause {
                Cause::Thread(thread, stack) => (thread, stack, take(&mut sample.count)),
                Cause::Label(label) => (no_thread, labels[label], 0),
            };
            let (time, weight) = (span.end, span.end - span.start);
            samples.push(Sample { time, weight, count, stack, thread, ..sample });
        }
    }
    samples.sort_by_key(|sample| sample.time);
    samples
}
