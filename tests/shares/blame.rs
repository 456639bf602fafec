//! `--blame`, against what the victims of a lock's holder measure themselves.

use std::io::Write;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};

use crate::job::ALONE;
use crate::support::Scratch;

/// A busy machine can keep victims from ever blocking, or an ordinary user from seeing it. A wrong
/// rule of blame fails every attempt.
const ATTEMPTS: usize = 5;

fn check(scratch: &Scratch, rprof: &str, command: &str) {
    let mut failures = Vec::new();
    while let Err(failure) = attempt(scratch, rprof, command) {
        failures.push(failure);
        assert!(failures.len() < ATTEMPTS, "{rprof} {command}: {failures:#?}");
    }
}

fn attempt(scratch: &Scratch, rprof: &str, command: &str) -> Result<(), String> {
    let run =
        scratch.run(&format!("rm -f rprof.data*; setsid -w {rprof} record --off-cpu {command}"));
    let [waited, due] = ["waited", "due"].map(|name| run.printed(name).parse::<f64>().unwrap());
    let (blame, waiting) = (scratch.folded("--blame"), scratch.folded("-e waiting"));
    let [culprit, victims, without_cpu, unknown] =
        ["culprit", "victim", "[waiting for a CPU]", "[waker unknown]"]
            .map(|row| blame.weight(row) as f64 / waited);
    // The victims' clocks also count the time in which they spin, yield or are preempted.
    let (truth, blocked) = (due / waited, waiting.weight("victim") as f64 / waited);
    let least = truth - 0.03 - (1.0 - blocked).max(0.0) - without_cpu - unknown;
    // Going by the last waker would give the victims more than the culprit.
    let is_clear = culprit > 2.0 * (victims + unknown) && culprit > 0.0;
    match is_clear && (least..truth + 0.03).contains(&culprit) {
        true => Ok(()),
        false => Err(format!("{culprit:.3} for {truth:.3}, {blocked:.3} blocked: {:?}", blame.0)),
    }
}

#[test]
fn the_c_librarys_locks_and_the_kernels_queues() {
    let _alone = ALONE.lock();
    let scratch = Scratch::new();
    scratch.run("cc -O2 -w -pthread $W/times/holders.c -o holders");
    for (is_root, rprof) in scratch.as_each_user() {
        let all = ["mutex", "sleeper", "rwlock", "condition", "pipe", "socket"];
        for means in &all[..if is_root { all.len() } else { 2 }] {
            check(&scratch, &rprof, &format!("./holders {means}"));
            // The timers that end the sleeps interrupt the culprit, which is at work.
            let (blame, asleep) =
                (scratch.folded("--blame"), scratch.folded("-e waiting").weight("nanosleep"));
            assert_eq!(blame.weight("[timer]"), asleep, "{means}: {:?}", blame.0);
        }
    }
}

#[test]
fn rusts_locks_and_channels() {
    let _alone = ALONE.lock();
    let scratch = Scratch::new();
    std::fs::copy(std::env::current_exe().unwrap(), scratch.path("tests")).unwrap();
    for (_, rprof) in scratch.as_each_user() {
        for means in ["std", "parking_lot", "channel"] {
            check(
                &scratch,
                &rprof,
                &format!("./tests --exact blame::with_{means} --ignored --test-threads 1"),
            );
        }
    }
}

const ROUNDS: i64 = 150;

/// The culprit's time at work, in nanoseconds. While it is at work, [`now`] is to be added.
static AT_WORK: AtomicI64 = AtomicI64::new(0);
static ROUND: AtomicI64 = AtomicI64::new(0);

fn now() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    (START.elapsed() + Duration::from_secs(1000)).as_nanos() as i64
}

fn times() -> [i64; 2] {
    let (now, at_work) = (now(), AT_WORK.load(SeqCst));
    [now, if at_work < 0 { at_work + now } else { at_work }]
}

fn work(nanoseconds: i64) {
    let end = now() + nanoseconds;
    while now() < end {}
}

fn culprit<G>(take: impl Fn() -> G, send: impl Fn()) {
    let _guard = take();
    AT_WORK.fetch_sub(now(), SeqCst);
    work(5_000_000);
    ROUND.fetch_add(1, SeqCst);
    send();
    AT_WORK.fetch_add(now(), SeqCst);
}

fn victim<G>(take: impl Fn() -> G) -> [i64; 2] {
    let (before, _guard, after) = (times(), take(), times());
    work(10_000);
    [after[0] - before[0], after[1] - before[1]]
}

/// Prints for how long the victims waited, and for how much of that the culprit was at work.
fn contend<G>(hold: impl Fn(), takes: Vec<impl Fn() -> G + Send>) {
    let suffer = |take| {
        let mut sums = [0; 2];
        while ROUND.load(SeqCst) < ROUNDS {
            sums.iter_mut().zip(victim(&take)).for_each(|(sum, time)| *sum += time);
            std::thread::sleep(Duration::from_micros(500));
        }
        sums
    };
    std::thread::scope(|scope| {
        let victims =
            Vec::from_iter(takes.into_iter().map(|take| scope.spawn(move || suffer(take))));
        (0..ROUNDS).for_each(|_| hold());
        let sums = Vec::from_iter(victims.into_iter().map(|it| it.join().unwrap()));
        let [waited, due] = [0, 1].map(|at| sums.iter().map(|it| it[at]).sum::<i64>());
        std::io::stdout().write_all(format!("\nwaited {waited}\ndue {due}\n").as_bytes()).unwrap();
    });
}

fn contend_for<G>(take: impl Fn() -> G + Send + Copy) {
    let hold = || {
        culprit(take, || ());
        std::thread::sleep(Duration::from_micros(300));
    };
    contend(hold, vec![take; 3]);
}

#[test]
#[ignore = "it is the program of another test"]
fn with_std() {
    let lock = &Mutex::new(());
    contend_for(|| lock.lock());
}

#[test]
#[ignore = "it is the program of another test"]
fn with_parking_lot() {
    let lock = &parking_lot::Mutex::new(());
    contend_for(|| lock.lock());
}

#[test]
#[ignore = "it is the program of another test"]
fn with_channel() {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..3).map(|_| mpsc::channel()).unzip();
    let hold = || culprit(|| (), || senders.iter().for_each(|it| _ = it.send(())));
    contend(hold, receivers.into_iter().map(|it| move || it.recv()).collect());
}
