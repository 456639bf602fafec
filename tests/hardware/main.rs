//! Hardware counters and old kernels: on this machine's PMU if it has one, and in virtual machines
//! with a simulated PMU.

mod counters;
mod faults;
mod guest;
mod hybrid;
mod kernels;
mod rights;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod topdown;

use support::{Finished, Scratch};

/// `counts.c` runs a loop of two instructions this often.
const ROUNDS: f64 = 5e7;
const LOOP: &str = "./counts 50000000";

/// A directory with `counts.c` built in it.
fn with_counts() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -g -static $W/perf/counts.c -o counts");
    scratch
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}

impl Finished {
    /// Of an event in the output of `rprof stat -x '|'`.
    #[track_caller]
    fn count(&self, event: &str) -> f64 {
        let count = self.counts().get(event).and_then(|count| count.parse().ok());
        count.unwrap_or_else(|| panic!("no count of {event} in {}", self.stderr))
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(words), "`{words}` is not in {all}");
        self
    }

    #[track_caller]
    fn does_not_say(&self, words: &str) -> &Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(!all.contains(words), "`{words}` is in {all}");
        self
    }

    #[track_caller]
    fn fails_with(&self, words: &str) -> &Self {
        assert_eq!(self.code, Some(1), "{}", self.stderr);
        self.says(words)
    }
}

impl Scratch {
    /// Checks that the latest recording is of `event`, and that `LOOP` is in it with whole stacks.
    #[track_caller]
    fn assert_has_loop(&self, event: &str) {
        let recording = self.recording();
        assert_eq!(recording.0.events[0].name, event);
        assert!(recording.samples_in("in_loop").filter(|it| recording.is_whole(it)).count() >= 20);
        // The recorder's vCPU can stand still for longer than a ring lasts.
        let cut = recording.samples_in("in_loop").filter(|sample| !recording.is_whole(sample));
        assert!(cut.count() as u64 <= recording.0.status.stackless);
    }
}
