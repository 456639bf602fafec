use rprof_profile::testing::{self, PERIOD};
use rprof_profile::{Sample, Tally, Thread};

use super::*;

fn only_warning(profile: &Profile) -> String {
    let [warning] = warnings(profile).try_into().unwrap();
    warning
}

fn with_tally(samples: u32, tally: Tally) -> Profile {
    let mut profile = testing::profile(&format!("main {samples}"));
    profile.status.tallies = vec![tally];
    profile
}

#[test]
fn small_gaps_get_no_warning() {
    let mut profile = testing::profile("main;f 12333 \n ...;f 2 \n main;? 10");
    profile.status.tallies = vec![Tally { counted: Some(12400 * PERIOD), ..Tally::default() }];
    assert_eq!(summary(&profile), "12,345 samples over 3.0 s, 99.9% of stacks whole");
    assert_eq!(warnings(&profile), [""; 0]);
}

#[test]
fn unchecked_stacks_are_not_called_whole_or_cut() {
    assert_eq!(summary(&testing::profile("~;f 1")), "1 sample over 1.0 s");
    assert_eq!(
        summary(&testing::profile("~;f 1 \n f 3")),
        "4 samples over 2.0 s, 75.0% of stacks whole, 25.0% unchecked"
    );
}

#[test]
fn cut_stacks_name_the_library_of_their_outermost_frame() {
    let mut profile = testing::profile("main 70 \n ...;walk@libtree.so;memcpy@libc.so 30");
    assert_eq!(
        only_warning(&profile),
        "30.0% of stacks are cut in libtree.so: they go on past the copy of up to 64 \
         KiB, or in another stack. Record as root, on Linux 5.17 or later, to get them whole."
    );
    profile.run.deep_stacks = true;
    assert!(!only_warning(&profile).contains("root"));
}

#[test]
fn many_small_causes_are_given_as_their_sum() {
    let stacks: String = (0..100).map(|library| format!("...;f@lib{library}.so 4 \n")).collect();
    let warning = only_warning(&testing::profile(&format!("{stacks} main 600")));
    assert!(warning.starts_with("40.0% of stacks are cut. 0.4% in lib"), "{warning}");
    let stacks: String = (0..100).map(|library| format!("main;?@lib{library}.so 4 \n")).collect();
    let warning = only_warning(&testing::profile(&format!("{stacks} main 600")));
    assert!(warning.starts_with("40.0% of the cost has no function name. 0.4% in"), "{warning}");
}

#[test]
fn the_sum_of_huge_causes_saturates() {
    let mut profile = testing::profile("main;?@liba.so 1 \n main;?@libb.so 1");
    profile.samples = profile.samples.iter().map(|it| Sample { weight: 1 << 63, ..it }).collect();
    let warning = only_warning(&profile);
    assert!(warning.starts_with("100% of the cost has no function name. 50.0% in"), "{warning}");
}

#[test]
fn unnamed_cost_is_self_cost() {
    let mut profile = testing::profile("?@libc.so;main 3 \n main;?@lib\x1bz.so 1");
    profile.libraries.iter_mut().for_each(|library| library.names = NameQuality::Exports);
    let start = r"25.0% of the cost has no function name in lib\u{1b}z.so: it is stripped.";
    assert!(only_warning(&profile).starts_with(start));
}

#[test]
fn lost_samples_are_not_also_called_unsampled() {
    let counted = Some(100 * PERIOD);
    let profile = with_tally(75, Tally { lost: 25, counted, ..Tally::default() });
    assert!(only_warning(&profile).starts_with("Lost 25 samples of cpu-clock (25.0%)"));
}

#[test]
fn throttling_and_an_unfinished_recording_are_told() {
    let profile = with_tally(9, Tally { throttled: 2, ..Tally::default() });
    assert!(only_warning(&profile).contains("throttled the sampling of cpu-clock 2 times"));
    let mut profile = testing::profile("main 1");
    profile.status.finished = false;
    assert!(only_warning(&profile).ends_with("It holds the first 1.0 s."));
}

#[test]
fn many_short_tasks_are_told_from_the_end_of_one() {
    let counted = |halves: u64| Tally { counted: Some(halves * PERIOD / 2), ..Tally::default() };
    assert_eq!(warnings(&with_tally(1, counted(3))), [""; 0]);

    let mut profile = with_tally(2000, counted(6000));
    let thread = profile.threads[0].clone();
    profile.threads.extend((1..2000).map(|tid| Thread { tid, ..thread.clone() }));
    let warning = only_warning(&profile);
    assert!(warning.starts_with("Samples cover only 66.7% of the 3.0 s of cpu-clock counted."));
    assert!(!warning.contains("kernel"));
    profile.events[0].user_only = true;
    assert!(only_warning(&profile).contains("time in the kernel"));
}

#[test]
fn python_without_frames_is_told_how_to_get_them() {
    let stacks = "main;_PyEval_EvalFrameDefault;f 3 \n main;job@jit;_PyEval_EvalFrameDefault 1";
    let mut profile = testing::profile(&format!("{stacks} \n main 1"));
    let warning = only_warning(&profile);
    assert!(warning.contains("`python -X perf` (3.12 and later): 80.0% of"), "{warning}");

    profile.libraries[1].kind = LibraryKind::Jit;
    profile.functions[3].symbol = Some("py::job:/src/job.py".to_owned());
    assert_eq!(warnings(&profile), [""; 0]);
}
