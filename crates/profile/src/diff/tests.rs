use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::change::Measurement;
use super::*;
use crate::analysis::{Filter, Inlining, Selection};
use crate::testing;
use crate::{BuildId, Profile, RUNNING, Sample, Tally, Unit, WAITING};

/// Compares the first `old` profiles with the others.
fn compare<T>(profiles: Vec<Profile>, old: usize, look: impl FnOnce(&Comparison) -> T) -> T {
    compare_as(Scale::Absolute, profiles, old, look)
}

fn compare_as<T>(
    scale: Scale,
    mut profiles: Vec<Profile>,
    old: usize,
    look: impl FnOnce(&Comparison) -> T,
) -> T {
    for profile in &mut profiles {
        profile.join_wall_clock();
    }
    align(&mut profiles, old);
    let codes = Vec::from_iter(profiles.iter().map(|it| Code::new(it, Inlining::Shown)));
    let selections = Vec::from_iter(codes.iter().map(|it| Selection::new(it, &Filter::default())));
    let runs = Vec::from_iter(selections.iter().map(|selection| Run {
        selection,
        column: 0,
        calls: selection.calls_of(&"*".into()).unwrap_or(0),
    }));
    look(&Comparison::new(&runs[..old], &runs[old..], scale))
}

/// Such as `f app 1 2`: old and new self cost in samples.
fn rows(old: Profile, new: Profile) -> Vec<String> {
    let row = |FunctionChange { name, own, .. }: &FunctionChange| {
        let [old, new] = [own.old, own.new].map(|weight| weight / testing::PERIOD as f64);
        format!("{} {} {old} {new}", name.function, name.library)
    };
    compare(vec![old, new], 1, |comparison| comparison.rows.iter().map(row).collect())
}

#[test]
fn a_server_is_compared_by_its_cost_for_a_call() {
    let run = |samples, calls| {
        testing::profile(&format!("main;serve {samples} \n calls main;serve {calls}"))
    };
    for (new, verdict) in [(run(3000, 300), Verdict::Noise), (run(1000, 50), Verdict::More)] {
        let total = compare_as(Scale::PerCall, vec![run(1000, 100), new], 1, |it| it.total);
        assert_eq!((total.old, total.verdict()), (10.0 * testing::PERIOD as f64, verdict));
    }
}

#[test]
fn a_renamed_library_is_known_by_its_functions() {
    let old = testing::profile("main@v1;f@v1 1 \n main@v1;f@libz.1;g@libz.1 2 \n ?@v1 3");
    let new = testing::profile("main@v2;f@libz.2;g@libz.2 4 \n main@v2;f@v2 5 \n ?@v2 9");
    let expected =
        ["[unknown in v2] v2 3 9", "f v2 1 5", "g libz.2 2 4", "f libz.2 0 0", "main v2 0 0"];
    assert_eq!(rows(old, new), expected);
}

#[test]
fn rust_functions_match_whatever_their_hashes() {
    let [old, new] = ["0", "1"].map(|digit| {
        let [outer, inner] = [digit, "2"].map(|it| format!("_ZN1a1f17h{}E", it.repeat(16)));
        testing::profile(&format!("{outer};{inner} 3 \n {outer} 1"))
    });
    assert_eq!(rows(old.clone(), new.clone()), ["a::f app 4 4"]);
    assert_eq!(compare(vec![old, new], 1, |it| it.rows[0].inclusive.new), 4e6);
}

#[test]
fn stripped_functions_match_by_address_only_within_one_build() {
    let stripped = |path: &str, build| {
        let mut profile = testing::profile("f 2 \n g 1");
        (profile.libraries[0].path, profile.libraries[0].build_id) =
            (path.into(), Some(BuildId(vec![build])));
        for (address, function) in (1..).zip(&mut profile.functions) {
            (function.symbol, function.address) = (None, Some(address));
        }
        profile
    };
    assert_eq!(rows(stripped("a", 1), stripped("b", 1)), ["b+0x1 b 2 2", "b+0x2 b 1 1"]);
    assert_eq!(rows(stripped("a", 1), stripped("a", 2)), ["[unknown in a] a 3 3"]);
}

#[test]
fn scatter_gives_students_interval() {
    let exact = |weights: [f64; 3]| {
        weights.map(|weight| Measurement { weight, variance: 0.0, is_simulated: true })
    };
    let change =
        Change::between([&exact([90.0, 100.0, 110.0]), &exact([110.0, 90.0, 100.0])], RISK);
    // From a table: t is 2.776 for four degrees of freedom.
    assert!((change.margin - 2.776 * 10.0 * (2.0_f64 / 3.0).sqrt()).abs() < 0.01, "{change:?}");
}

#[test]
fn one_still_slower_run_hides_no_change() {
    let verdict = |runs: [u32; 6]| {
        let profiles = runs.map(|samples| testing::profile(&format!("f {samples}"))).into();
        compare(profiles, 3, |it| it.total.verdict())
    };
    assert_eq!(verdict([150, 151, 149, 300, 1000, 300]), Verdict::More);
    assert_eq!(verdict([1000, 300, 300, 150, 151, 149]), Verdict::Less);
    assert_eq!(verdict([150, 151, 149, 152, 1000, 300]), Verdict::Noise);
    assert_eq!(verdict([100, 200, 150, 300, 1000, 300]), Verdict::Noise);
}

#[test]
fn a_run_that_newly_fails_does_not_pass_for_faster() {
    let fails = |statuses: [Option<i32>; 2], was_stopped| {
        let mut profiles = ["f 900", "f 100"].map(testing::profile);
        profiles.iter_mut().zip(statuses).for_each(|(it, status)| it.status.exit_status = status);
        profiles[0].status.partial = was_stopped;
        compare(profiles.into(), 1, |it| it.fails_gate(5.0))
    };
    let pairs = [[Some(0), Some(139)], [Some(0); 2], [Some(1); 2], [None, Some(1)]];
    assert_eq!(pairs.map(|it| fails(it, false)), [true, false, false, false]);
    assert_eq!([139, 130].map(|it| fails([None, Some(it)], true)), [true, false]);
}

#[test]
fn one_pair_of_runs_may_differ_by_the_machine() {
    let verdicts = |new: &str| {
        let profiles = ["a 9000 \n b 9000 \n c 9000", new].map(testing::profile).into();
        compare(profiles, 1, |it| [it.total.verdict(), it.rows[0].own.verdict()])
    };
    assert_eq!(verdicts("a 9900 \n b 9950 \n c 9850"), [Verdict::Noise; 2]);
    assert_eq!(verdicts("a 9900 \n b 9000 \n c 9000"), [Verdict::Noise, Verdict::More]);
    assert_eq!(verdicts("a 12000 \n b 12000 \n c 12000"), [Verdict::More; 2]);
}

/// A run of 30 functions, the first of which has 1,500 samples times `growth`. The machine's
/// speed varies, and so does each function's number of samples.
fn simulated(random: &mut TestRng, growth: f64, machine: f64) -> Profile {
    let mut normal =
        || (0..12).map(|_| f64::from(random.next_u32()) / 2_f64.powi(32)).sum::<f64>() - 6.0;
    let speed = 1.0 + machine * normal();
    let line = |rank: u32| {
        let mean = speed * if rank == 1 { 1500.0 * growth } else { 500.0 / f64::from(rank) };
        let samples = mean + normal() * (mean * (1.0 - mean / 3000.0)).sqrt();
        format!("main;f{rank} {}\n", samples.round().max(1.0))
    };
    testing::profile(&(1..=30).map(line).collect::<String>())
}

/// In how many of 100 trials a gate at 0% fails.
fn failures(runs: usize, growth: f64, machine: f64) -> usize {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let trials = (0..100).filter(|_| {
        let growths = (0..2 * runs).map(|run| if run < runs { 1.0 } else { growth });
        let profiles = growths.map(|growth| simulated(&mut random, growth, machine)).collect();
        compare(profiles, runs, |it| !it.regressions(0.0).is_empty())
    });
    trials.count()
}

#[test]
fn noise_is_seldom_a_regression() {
    for (runs, machine) in [(1, 0.02), (1, 0.05), (2, 0.05), (3, 0.02), (5, 0.1)] {
        let failures = failures(runs, 1.0, machine);
        assert!(failures <= 6, "{failures} with {runs} runs that vary by {machine}");
    }
}

#[test]
fn a_tenth_more_in_a_hot_function_is_found() {
    let found = failures(5, 1.1, 0.02);
    assert!(found >= 95, "{found}");
}

#[test]
fn a_function_is_followed_through_a_change_of_signature() {
    let old =
        "_Z1fi 1 \n _Z1gIiEvT_ 2 \n h 3 \n _Z1ki 4 \n _Z1kc 5 \n _Z1mi 6 \n _Z1mc 7 \n _Z1nv 8";
    let new = "_Z1fRKl 9 \n _Z1gIlEvT_ 9 \n h.isra.0 9 \n _Z1ki 4 \n _Z1kl 9 \n _Z1ml 9 \n _Z1nB5cxx11v 9";
    let mut rows = rows(testing::profile(old), testing::profile(new));
    rows.sort();
    let expected = [
        "f(long const&) app 1 9",
        "g<long>(long) app 2 9",
        "h.isra.0 app 3 9",
        "k(int) app 4 4",
        "k(long) app 5 9",
        "m(char) app 7 0",
        "m(int) app 6 0",
        "m(long) app 0 9",
        "n[abi:cxx11]() app 8 9",
    ];
    assert_eq!(rows, expected);
}

/// Both have 2 s in `f`, of 4 s: the same number of samples, but not of the same weight.
#[test]
fn noise_follows_the_weights_of_the_samples() {
    let margin = |weights: &[(u64, u32)]| {
        let mut profile = testing::profile("g 2000 \n f 1");
        let f = profile.samples.edit(Vec::pop).unwrap();
        let sample = |&(weight, count)| Sample { weight: weight * testing::PERIOD, count, ..f };
        profile.samples.extend(weights.iter().map(sample));
        compare(vec![profile; 2], 1, |it| it.rows[0].own.margin / testing::PERIOD as f64)
    };
    // Two runs, each with 2% of 2,000 and a quarter of both functions' squares; z for 2.5%.
    let expected = |squares: f64, period: f64| {
        2.2414 * (2.0 * (1600.0 + (squares + 2000.0) / 4.0 + period * period)).sqrt()
    };
    for (weights, expected) in [
        (&[(2000, 2000)][..], expected(2000.0, 1.0)),
        (&[(200, 2), (1800, 2000)], expected(21620.0, 10.81)),
        (&[(2000, 0)], expected(0.0, 0.5)),
    ] {
        assert!((margin(weights) - expected).abs() < 0.1, "{weights:?}: {}", margin(weights));
    }
}

/// A whole run of so many milliseconds.
fn timed(stacks: &str, elapsed: u64) -> Profile {
    let mut profile = testing::profile(stacks);
    profile.events.iter_mut().for_each(|event| event.unit = Unit::Nanoseconds);
    profile.run.off_cpu = profile.events[0].name == RUNNING;
    profile.status.duration = elapsed * testing::PERIOD;
    profile.status.tallies = vec![Tally { counted: Some(1), ..Tally::default() }; 2];
    profile
}

fn in_threads(count: u32, stack: &str) -> String {
    (1..=count).map(|tid| format!("thread 1 {tid} worker \n {stack} \n")).collect()
}

fn off_cpu(waits: &str, elapsed: u64) -> Profile {
    timed(&format!("event {RUNNING} \n f 2 \n event {WAITING} \n {waits}"), elapsed)
}

/// The verdict on the elapsed time, and what fails a gate at 5%.
fn judged(scale: Scale, profiles: &[&Profile]) -> String {
    let profiles = Vec::from_iter(profiles.iter().copied().cloned());
    let old = profiles.len() / 2;
    compare_as(scale, profiles, old, |comparison| {
        let elapsed = comparison.elapsed.map(|it| match (it.change.verdict(), it.evidence) {
            (Verdict::Noise, _) => "same",
            (_, Evidence::None) => "unsure",
            (Verdict::More, _) => "slower",
            (Verdict::Less, _) => "faster",
        });
        let failed = comparison.regressions(5.0).into_iter().map(|(subject, _)| match subject {
            Subject::Elapsed => "elapsed",
            Subject::Total => "total",
            Subject::Function(name) => name.function,
        });
        Vec::from_iter(elapsed.into_iter().chain(failed)).join(" ")
    })
}

#[test]
fn the_verdict_follows_the_elapsed_time() {
    let serial = &timed("f 4000", 4000);
    let parallel = &timed(&in_threads(4, "f 1200"), 1250);
    let delayed = &timed("f 4000", 6000);
    let (jobs, jobs_at_once) = (in_threads(40, "f 100"), in_threads(40, "f 120"));
    let in_turn = &off_cpu("wait 1000", 1000);
    let overlapped = &off_cpu(&in_threads(5, "wait 270"), 275);
    let mut preempted = off_cpu("wait 1000", 1500);
    preempted.status.tallies[1].preempted = 500 * testing::PERIOD;
    for (runs, expected) in [
        (&[serial, parallel][..], "faster"),
        (&[parallel, serial], "slower elapsed"),
        (&[&timed(&jobs, 4000), &timed(&jobs_at_once, 1250)], "unsure"),
        (&[serial, &timed("f 5000", 5000)], "slower total f"),
        (&[delayed, &timed("f 5000", 5000)], "unsure total f"),
        (&[serial, delayed], "unsure"),
        (&[serial, serial, delayed, delayed], "slower elapsed"),
        (&[in_turn, overlapped], "faster"),
        (&[overlapped, in_turn], "slower elapsed"),
        (&[in_turn, &timed("event running \n f 200 \n event waiting \n wait 99", 300)], "faster"),
        (&[in_turn, &off_cpu(&in_threads(9, "wait 1000"), 1000)], "same"),
        (&[in_turn, &preempted], "same"),
    ] {
        let lengths = Vec::from_iter(runs.iter().map(|it| it.status.duration));
        assert_eq!(judged(Scale::Absolute, runs), expected, "{lengths:?}");
    }
}

#[test]
fn code_that_only_got_more_work_is_no_regression() {
    let run = |[a, b, c]: [u32; 3]| timed(&format!("a {a} \n b {b} \n c {c}"), (a + b + c).into());
    let old = &run([8000, 1000, 1000]);
    for (scale, new, expected) in [
        // With a time limit: `a` is sixteen times as fast, and then `c` four times as slow.
        (Scale::Absolute, [2000, 4000, 4000], "same"),
        (Scale::Absolute, [6150, 770, 3080], "same c"),
        (Scale::Shares, [500, 1000, 1000], ""),
        (Scale::Shares, [1500, 3000, 3000], ""),
        (Scale::Shares, [4000, 500, 1000], "c"),
    ] {
        assert_eq!(judged(scale, &[old, &run(new)]), expected, "{new:?}");
    }
    let [old, new] = ["a 9000 \n b 1000", "a 1300 \n b 1000"].map(testing::profile);
    assert_eq!(judged(Scale::Shares, &[&old, &new]), "");
    assert_eq!(judged(Scale::Shares, &[&new, &old]), "a");
}

#[test]
fn counted_calls_tell_whether_there_was_more_work() {
    let run = |[a, b]: [u32; 2], calls: u32| {
        timed(
            &format!("f;a {a} \n f;b {b} \n f;c {b} \n calls main;f {calls} \n calls main;init 1"),
            9000,
        )
    };
    let old = &run([3000, 3000], 300);
    assert_eq!(judged(Scale::Absolute, &[old, &run([1200, 3900], 390)]), "same");
    assert_eq!(judged(Scale::Absolute, &[old, &run([1200, 3900], 120)]), "same b c");
}

#[test]
fn unsampled_cost_counts_through_the_total_alone() {
    let [old, new] = ["f 9000 \n lost@none 100", "f 8000 \n lost@none 1100"].map(|stacks| {
        let mut profile = timed(stacks, 9100);
        profile.libraries[1].kind = LibraryKind::Unsampled;
        profile.samples.edit(|samples| samples[1].count = 0);
        profile
    });
    assert_eq!(judged(Scale::Absolute, &[&old, &new]), "same");
}
