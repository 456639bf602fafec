use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::analysis::{Filter, Inlining, script};
use crate::{BuildId, Profile};

/// Compares the first `old` profiles with the others.
fn compare<T>(mut profiles: Vec<Profile>, old: usize, look: impl FnOnce(&Comparison) -> T) -> T {
    align(&mut profiles);
    let codes = Vec::from_iter(profiles.iter().map(|it| Code::new(it, Inlining::Shown)));
    let selections = Vec::from_iter(codes.iter().map(|it| Selection::new(it, &Filter::default())));
    let runs = Vec::from_iter(selections.iter().map(|selection| Run { selection, column: 0 }));
    look(&Comparison::new(&runs[..old], &runs[old..], Scale::Absolute))
}

/// Such as `f app 1 2`: old and new self cost in samples.
fn rows(old: Profile, new: Profile) -> Vec<String> {
    let row = |Row { name, own, .. }: &Row| {
        let [old, new] = [own.old, own.new].map(|weight| weight / script::PERIOD as f64);
        format!("{} {} {old} {new}", name.function, name.library)
    };
    compare(vec![old, new], 1, |comparison| comparison.rows.iter().map(row).collect())
}

#[test]
fn a_renamed_library_is_known_by_its_functions() {
    let old = script::profile("main@v1;f@v1 1 \n main@v1;f@libz.1;g@libz.1 2 \n ?@v1 3");
    let new = script::profile("main@v2;f@libz.2;g@libz.2 4 \n main@v2;f@v2 5 \n ?@v2 9");
    let expected =
        ["[unknown in v2] v2 3 9", "f v2 1 5", "g libz.2 2 4", "f libz.2 0 0", "main v2 0 0"];
    assert_eq!(rows(old, new), expected);
}

#[test]
fn rust_functions_match_whatever_their_hashes() {
    let [old, new] = ["0", "1"].map(|digit| {
        let [outer, inner] = [digit, "2"].map(|it| format!("_ZN1a1f17h{}E", it.repeat(16)));
        script::profile(&format!("{outer};{inner} 3 \n {outer} 1"))
    });
    assert_eq!(rows(old.clone(), new.clone()), ["a::f app 4 4"]);
    assert_eq!(compare(vec![old, new], 1, |it| it.rows[0].inclusive.new), 4e6);
}

#[test]
fn stripped_functions_match_by_address_only_within_one_build() {
    let stripped = |path: &str, build| {
        let mut profile = script::profile("f 2 \n g 1");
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
    let exact = |weights: [f64; 3]| weights.map(|weight| Measurement { weight, variance: 0.0 });
    let change =
        Change::between([&exact([90.0, 100.0, 110.0]), &exact([110.0, 90.0, 100.0])], RISK);
    // From a table: t is 2.776 for four degrees of freedom.
    assert!((change.margin - 2.776 * 10.0 * (2.0_f64 / 3.0).sqrt()).abs() < 0.01, "{change:?}");
}

#[test]
fn one_pair_of_runs_may_differ_by_the_machine() {
    let verdicts = |new: &str| {
        let profiles = ["a 9000 \n b 9000 \n c 9000", new].map(script::profile).into();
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
    script::profile(&(1..=30).map(line).collect::<String>())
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
