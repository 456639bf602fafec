//! `--latency`, against the elapsed times that a program measures of itself.

use crate::job::ALONE;
use crate::support::{Scratch, skip};

#[test]
fn phases_get_their_elapsed_time() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip("it needs two CPUs");
    }
    let _alone = ALONE.lock();
    let scratch = Scratch::new();
    scratch.run("cc -O2 -pthread $W/times/phases.c -o phases");
    for (_, rprof) in scratch.as_each_user() {
        for (arguments, slack) in [("100000 5", 0.02), ("200 3000", 0.04)] {
            let run = scratch
                .run(&format!("rm -f rprof.data*; setsid -w {rprof} record ./phases {arguments}"));
            let (latency, elapsed) =
                (scratch.folded("--latency"), scratch.recording().0.status.duration as f64);
            let share = |row| latency.weight(row) as f64 / elapsed;
            assert!((share("") - 1.0).abs() < 0.01 + 1e7 / elapsed, "{:?}", latency.0);
            // The program's clock goes on while it has no CPU, or is in the kernel.
            let lost = share("[waiting for a CPU]") + share("[kernel") + share("[unsampled]");
            for phase in ["serial", "parallel"] {
                let truth = run.printed(phase).parse::<f64>().unwrap() / elapsed;
                let error = truth - share(phase);
                assert!(
                    (-slack..slack + lost).contains(&error),
                    "{rprof} {arguments}: {phase} {truth} {:?}",
                    latency.0
                );
            }
            assert!(share("[all threads blocked]") * elapsed > 2e8, "{:?}", latency.0);
        }
        let report = scratch.run("rprof report").stdout;
        assert!(report.contains("Threads running ▕"), "{report}");
    }
}

#[test]
fn switches_that_would_cost_too_much_are_not_recorded() {
    let _alone = ALONE.lock();
    let scratch = Scratch::new().on_clock();
    scratch.run("cc -O2 -w -pthread $W/times/switches.c -o switches");
    for (_, rprof) in scratch.as_each_user() {
        let run = scratch.run(&format!("rm -f rprof.data*; setsid -w {rprof} record ./switches"));
        let status = scratch.recording().0.status;
        if run.printed("rate").parse::<f64>().unwrap() < 60_000.0 {
            return skip("this machine switches too slowly");
        }
        assert!(run.stderr.contains("switches too often"), "{}", run.stderr);
        assert!((2e8..12e8).contains(&(status.without_switches as f64)), "{status:?}");
        let (costs, truth) = (scratch.folded(""), run.printed("total").parse::<f64>().unwrap());
        let possible = scratch.sampled(0.93 * truth / 1e6..1.1 * truth / 1e6);
        assert!(possible.contains(&costs.milliseconds("")), "{truth} {:?}", costs.0);
        let afterwards = costs.milliseconds("afterwards");
        assert!(scratch.sampled(540.0..660.0).contains(&afterwards), "{:?}", costs.0);
        let latency = scratch.folded("--latency").weight("") as f64;
        assert!((latency / status.duration as f64 - 1.0).abs() < 0.02);
        assert!(scratch.run("rprof report --latency").stdout.contains("switched too often"));
    }
}

/// In a virtual machine the clock's timer slows each switch, so that the test above may be skipped.
#[test]
fn switches_are_limited_for_other_events_too() {
    let _alone = ALONE.lock();
    let scratch = Scratch::new();
    scratch.run("cc -O2 -w -pthread $W/times/switches.c -o switches");
    let run = scratch.run("setsid -w rprof record -e page-faults ./switches");
    if run.printed("rate").parse::<f64>().unwrap() < 100_000.0 {
        return skip("this machine switches too slowly");
    }
    assert!(run.stderr.contains("switches too often"), "{}", run.stderr);
    let status = scratch.recording().0.status;
    assert!((1..status.duration).contains(&status.without_switches), "{status:?}");
}
