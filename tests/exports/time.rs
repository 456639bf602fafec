//! `--time` keeps the part of a wait that is within it.

use rprof_profile::testing;

use super::{json, report};
use crate::reading::saved;
use crate::support::Scratch;

#[test]
fn every_output_has_the_part_of_a_wait() {
    let mut profile =
        testing::profile("main 1 \n main 1 \n main 1 \n event waiting \n main;wait 3000");
    (profile.events[0].name, profile.run.off_cpu) = ("running".into(), true);
    let scratch = saved(&profile);
    assert_eq!(report(&scratch, "--time 0.6,0.9")["wait"], [300_000_000; 2]);
    for command in ["convert --folded", "convert --callgrind -o -", "script"] {
        let text = scratch.run(&format!("rprof {command} --time 0.6,0.9")).stdout;
        assert!(text.contains(" 300000000") && !text.contains("3000000000"), "{text}");
    }
    let diff = json(&scratch, "rprof diff rprof.data rprof.data --json --time 0.6,0.9");
    assert_eq!(diff["total"]["new"], 3e8);
    // The Firefox Profiler selects by the times of samples.
    let firefox = json(&scratch, "rprof convert --firefox -o - --time 0.6,0.9 | zcat");
    assert_eq!(firefox["threads"][0]["samples"]["weight"], serde_json::json!(vec![10.0; 30]));
}

#[test]
fn a_recorded_sleep_fills_any_window() {
    let scratch = Scratch::new();
    scratch.run("rprof record --off-cpu sleep 2");
    for window in ["1.2,1.5", "1.5,1.8 --split"] {
        let line = format!("rprof convert --folded -e 'wa*' --time {window}");
        let folded = scratch.run(&line).stdout;
        let weights = folded.lines().map(|it| it.rsplit(' ').next().unwrap().parse::<u64>());
        // A file keeps times to the microsecond.
        let sum = weights.sum::<Result<u64, _>>().unwrap();
        assert!(sum.abs_diff(300_000_000) < 10_000, "{folded}");
    }
}
