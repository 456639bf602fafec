use rprof_profile::testing;
use rprof_profile::{BuildId, NameQuality, Profile, Tally, Unwinding};

use super::{VARIED, json, report};
use crate::reading::{recorded, saved};
use crate::support::Scratch;

/// Its first library is a program with this path and build id.
fn built(stacks: &str, path: &str, build_id: u8) -> Profile {
    let mut profile = testing::profile(stacks);
    profile.libraries[0].path = path.to_owned();
    profile.libraries[0].build_id = Some(BuildId(vec![build_id]));
    profile
}

fn merged(profiles: &[&Profile]) -> Scratch {
    let inputs = Vec::from_iter(profiles.iter().map(|profile| saved(profile)));
    let paths = Vec::from_iter(inputs.iter().map(|it| it.path("rprof.data").display().to_string()));
    let scratch = Scratch::new();
    scratch.run(&format!("rprof merge -o rprof.data {}", paths.join(" ")));
    scratch
}

/// The self cost in milliseconds of each row, such as `f /bin/app 3`.
fn rows(scratch: &Scratch) -> Vec<String> {
    let report = json(scratch, "rprof report --json --percent-limit 0");
    let row = |row: &serde_json::Value| {
        let [function, library] = ["function", "library"].map(|key| row[key].as_str().unwrap());
        format!("{function} {library} {}", row["self"][0].as_u64().unwrap() / testing::PERIOD)
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn costs_add_up_and_runs_follow_each_other() {
    let once = report(&recorded(VARIED), "");
    let profile = testing::profile(VARIED);
    let scratch = merged(&[&profile, &profile, &profile]);
    let thrice = once.iter().map(|(name, costs)| (name.clone(), costs.map(|cost| 3 * cost)));
    assert_eq!(report(&scratch, ""), thrice.collect());
    assert_eq!(report(&scratch, "--time 10,20"), once);
}

#[test]
fn the_build_id_tells_programs_apart_and_the_path_does_not() {
    let scratch = merged(&[
        &built("f 1", "/bin/app", 1),
        &built("f 2", "/opt/renamed", 1),
        &built("f 4", "/bin/app", 2),
    ]);
    assert_eq!(rows(&scratch), ["f /bin/app 4", "f /bin/app 3"]);
}

#[test]
fn the_precision_of_an_event_does_not_set_it_apart() {
    let runs = ["cycles", "cycles:ppp", "cycles:k"]
        .map(|it| testing::profile(&format!("event {it} \n f 1")));
    assert_eq!(rows(&merged(&runs.each_ref())), ["f /lib/app 2"]);
}

#[test]
fn one_address_without_a_build_id_keeps_both_its_names() {
    let scratch = merged(&[&testing::profile("f 1"), &testing::profile("g 2")]);
    assert_eq!(rows(&scratch), ["g /lib/app 2", "f /lib/app 1"]);
}

#[test]
fn a_machine_with_debug_information_names_the_others_samples() {
    let mut stripped = built("? 1", "/bin/app", 1);
    stripped.libraries[0].names = NameQuality::Nothing;
    let named = built("f 2", "/bin/app", 1);
    for order in [[&stripped, &named], [&named, &stripped]] {
        assert_eq!(rows(&merged(&order)), ["f /bin/app 3"]);
    }
}

#[test]
fn only_calls_that_every_run_counted_stay_counted() {
    let both = testing::profile("main;f 1 \n calls main;f 5 \n calls main;g 6");
    let scratch = merged(&[&both, &testing::profile("main;f 1 \n calls main;f 2")]);
    let counted = &json(&scratch, "rprof report --json")["counted_calls"];
    assert_eq!(counted.as_array().unwrap().len(), 1);
    assert!(counted[0]["function"] == "f" && counted[0]["calls"] == 7, "{counted}");
}

#[test]
fn what_a_later_run_lacks_is_still_told() {
    let runs =
        [(Unwinding::None, None), (Unwinding::Auto, Some(500))].map(|(unwinding, multiplexed)| {
            let mut profile = testing::profile("main 1");
            (profile.run.unwinding, profile.run.off_cpu) = (unwinding, true);
            profile.status.tallies =
                vec![Tally { multiplexed, preempted: 1 << 30, ..Tally::default() }];
            profile
        });
    let text = merged(&runs.each_ref()).run("rprof report").stdout;
    for part in ["took turns", "another 2.1 s ready to run", "Hot paths"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn bad_inputs_leave_nothing_behind() {
    let scratch = recorded("main 1");
    scratch.run("cp rprof.data copy; rprof convert --callgrind -o graph");
    let mut waits = testing::profile("event running \n main 1");
    waits.run.off_cpu = true;
    std::fs::copy(saved(&waits).path("rprof.data"), scratch.path("waits")).unwrap();
    for (flags, cause) in [
        ("rprof.data copy -o copy", "copy is the input"),
        ("rprof.data missing", "cannot open missing"),
        ("rprof.data waits", "only one of rprof.data and waits was recorded with --off-cpu"),
        ("rprof.data graph", "graph is a Callgrind file"),
    ] {
        let finished = scratch.try_run(&format!("rprof merge {flags}"));
        assert!(finished.code == Some(1) && finished.stderr.contains(cause), "{}", finished.stderr);
    }
    scratch.run("cmp copy rprof.data && test ! -e rprof.merged.data");
}
