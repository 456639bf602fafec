use std::fs;

use rprof_profile::testing;
use rprof_profile::{Profile, Tally};

use super::{hostile_to_markup, json};
use crate::reading::{has_controls, saved};
use crate::support::Scratch;

/// A directory with a recording of each of these names.
fn runs(runs: &[(&str, Profile)]) -> Scratch {
    let scratch = Scratch::new();
    for (name, profile) in runs {
        fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
        fs::copy(saved(profile).path("rprof.data"), scratch.path(name)).unwrap();
    }
    scratch
}

fn run(hot: u32, steady: u32) -> Profile {
    let mut profile =
        testing::profile(&format!("main;hot {hot} \n main;steady {steady} \n main;cold 3"));
    profile.status.duration = u64::from(hot + steady + 3) * testing::PERIOD;
    profile
}

#[test]
fn the_last_two_recordings_are_compared() {
    let scratch = runs(&[("rprof.data.old", run(5000, 5000)), ("rprof.data", run(6000, 5010))]);
    assert_eq!(
        scratch.run("rprof diff").stdout,
        "\
Old: rprof.data.old (1 run)
New: rprof.data (1 run)
Total cpu-clock: 10.003 s to 11.013 s, +10.1% (likely +4.1% to +16.1%): more
Ranges hold with 95% confidence. One run a side cannot show how runs vary: record several.

Changed (self cost)
      Old      New    Change              Likely range  Function
  5.000 s  6.000 s  +1.000 s  +20.0%  +12.1% to +27.9%  hot (app)

Within noise (self cost)
      Old      New    Change                Likely range  Function
  5.000 s  5.010 s  +10.0 ms  +0.2%       -7.2% to +7.6%  steady (app)
   3.0 ms   3.0 ms        +0  +0.0%  -3.0 ms to +12.3 ms  cold (app)
"
    );
    let hot = &json(&scratch, "rprof diff --json")["rows"][0];
    assert!(hot["function"] == "hot" && hot["self"]["verdict"] == "more", "{hot}");
    assert!(hot["self"]["change"] == 1e9 && hot["self"]["percent"] == 20.0, "{hot}");
}

#[test]
fn the_gate_fails_on_a_real_change_above_its_limit() {
    let scratch = runs(&[
        ("old/1", run(2000, 2010)),
        ("old/2", run(2030, 1990)),
        ("old/3", run(1970, 2000)),
        ("old/3.old", run(9000, 9000)),
        ("same/1", run(2040, 2020)),
        ("same/2", run(2010, 2030)),
        ("same/3", run(2020, 1980)),
        ("new/1", run(2200, 2000)),
        ("new/2", run(2230, 2020)),
        ("new/3", run(2170, 1980)),
    ]);
    let gate = |flags| scratch.try_run(&format!("rprof diff {flags}"));
    assert_eq!(gate("old same --fail-above=0").code, Some(0));
    assert_eq!(gate("old new --fail-above=11").code, Some(0));
    assert_eq!(gate("new old --fail-above=0").code, Some(0));
    let failed = gate("--old old/? --new new/? --fail-above=8 --json");
    assert_eq!(failed.code, Some(1));
    assert!(failed.stdout.contains(r#""failed": true"#));
    assert!(
        failed.stderr.starts_with("rprof: hot grew by more than 8%: 2.000 s to 2.200 s, +10.0%")
    );
}

#[test]
fn a_command_that_newly_fails_does_not_pass_the_gate() {
    let scratch = Scratch::new();
    let record = |name, end| {
        let spin = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done";
        scratch.try_run(&format!("rprof record -o {name} sh -c '{spin}; {end}'")).code
    };
    assert_eq!([record("old", "true"), record("new", "kill -35 $$")], [Some(0), Some(163)]);
    scratch.run("rprof merge -o both old new && rprof merge -o twice old old");
    for sides in ["old new", "twice both"] {
        let failed = scratch.try_run(&format!("rprof diff {sides} --fail-above=100000"));
        assert_eq!(failed.code, Some(1));
        assert!(failed.stderr.contains("failed with status 163"), "{}", failed.stderr);
    }
    scratch.run("rprof diff new old --fail-above=100000");
}

#[test]
fn shares_are_written_as_shares() {
    let scratch = runs(&[("old", run(8997, 1000)), ("new", run(1310, 1000))]);
    let table = scratch.run("rprof diff old new --shares --fail-above=5").stdout;
    assert!(table.contains("10.0%  43.2%  +33.2 pp") && !table.contains("ms"), "{table}");
    let picture = scratch.run("rprof diff old new --shares --flamegraph -o -").stdout;
    assert!(picture.contains("10.0% to 43.2%, +33.2 pp") && !picture.contains("slower"));
}

#[test]
fn a_great_change_is_a_factor_with_a_range_of_amounts() {
    let scratch = runs(&[("old", run(3, 1000)), ("new", run(900, 1000))]);
    let table = scratch.run("rprof diff old new").stdout;
    let row = table.lines().find(|line| line.ends_with("hot (app)")).unwrap();
    assert!(row.contains(" 300x ") && row.contains(" ms to +") && !row.contains('%'), "{table}");
}

#[test]
fn waits_that_overlap_are_faster_though_they_add_up_to_more() {
    let scratch = Scratch::new();
    scratch.run("rprof record --off-cpu -o old sh -c 'for i in 1 2 3 4 5 6; do sleep .4; done'");
    scratch
        .run("rprof record --off-cpu -o new sh -c 'for i in $(seq 12); do sleep .5 & done; wait'");
    let diff = json(&scratch, "rprof diff old new --json --fail-above=5");
    assert_eq!([&diff["elapsed"]["verdict"], &diff["total"]["verdict"]], ["faster", "more"]);
    let failed = scratch.try_run("rprof diff new old --fail-above=5");
    assert!(failed.code == Some(1) && failed.stderr.contains("the elapsed time grew"));
}

#[test]
fn the_length_of_an_attached_recording_is_not_the_programs() {
    let attached = |seconds: u64| {
        let mut profile = run(1000, 1000);
        (profile.status.partial, profile.status.duration) = (true, seconds * 1_000_000_000);
        profile.status.tallies = vec![Tally { counted: Some(1), ..Tally::default() }];
        profile
    };
    let scratch = runs(&[("old/1", attached(5)), ("old/2", attached(5)), ("new", attached(10))]);
    let table = scratch.run("rprof diff old new --fail-above=5").stdout;
    assert!(!table.contains("Elapsed") && table.contains("differ in length"), "{table}");
}

#[test]
fn the_flame_graph_colours_real_changes_alone() {
    let old = testing::profile("main;hot 5000 \n main;steady 5000 \n main;gone 1000");
    let scratch = runs(&[("old", old), ("new", run(6000, 5010))]);
    let picture = scratch.run("rprof diff old new --flamegraph -o -").stdout;
    let colour = |name: &str| {
        let frame = picture.lines().find(|line| line.contains(&format!("<title>{name}&"))).unwrap();
        let rgb = u32::from_str_radix(&frame.split_once("fill=\"#").unwrap().1[..6], 16).unwrap();
        let [_, red, _, blue] = rgb.to_be_bytes().map(i32::from);
        (red - blue) / 30
    };
    assert_eq!(["hot", "steady", "gone"].map(|name| colour(name).signum()), [1, 0, -1]);
}

#[test]
fn callgrind_files_have_no_noise() {
    let scratch = Scratch::new();
    for (name, cost) in [("old", 1000), ("new", 1001)] {
        let text = format!(
            "events: Ir\nfl=a.c\nfn=main\n1 50\ncfn=f\ncalls=1 2\n1 {cost}\nfn=f\n2 {cost}\n"
        );
        fs::write(scratch.path(name), text).unwrap();
    }
    let diff = json(&scratch, "rprof diff old new --json");
    assert_eq!(diff["total"]["interval"], serde_json::json!([1.0, 1.0]));
    let verdicts = ["self", "total"].map(|cost| diff["rows"][1][cost]["verdict"].clone());
    assert_eq!(verdicts, ["noise", "more"]);
}

#[test]
fn a_recording_keeps_its_noise_as_a_callgrind_file() {
    let scratch = runs(&[("old", run(500, 500)), ("new", run(520, 490))]);
    scratch.run("for run in old new; do rprof convert --callgrind $run -o graph.$run; done");
    let hot = |sides| json(&scratch, &format!("rprof diff --json {sides}"))["rows"][0].clone();
    assert_eq!(hot("graph.old graph.new"), hot("old new"));
}

#[test]
fn running_time_can_be_compared_apart_from_waiting() {
    let mut profile = testing::profile("event running \n f 2 \n event waiting \n g 3");
    profile.run.off_cpu = true;
    let scratch = saved(&profile);
    for (flags, total) in [("", 5e6), ("-e running", 2e6)] {
        let diff = json(&scratch, &format!("rprof diff rprof.data rprof.data --json {flags}"));
        assert_eq!(diff["total"]["new"], total);
    }
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let mut empty = run(1, 1);
    empty.samples = Default::default();
    let faults = testing::profile("event faults \n main 1");
    let scratch = runs(&[("time", run(1, 1)), ("faults", faults), ("empty", empty)]);
    for (flags, cause) in [
        ("", "there is no rprof.data.old here"),
        ("time faults", "faults has faults, and time has only cpu-clock"),
        ("time empty", "empty has no samples"),
        ("faults time --flamegraph -e none", "no event is called `none`"),
    ] {
        let finished = scratch.try_run(&format!("rprof diff {flags}"));
        assert!(finished.code == Some(1) && finished.stderr.contains(cause), "{}", finished.stderr);
    }
}

#[test]
fn hostile_names_stay_names() {
    let mut slower = hostile_to_markup();
    slower.samples.update(|it| (it.weight, it.count) = (it.weight * 1000, 1000));
    let scratch = runs(&[("old", hostile_to_markup()), ("new", slower)]);
    let finished = scratch.try_run("rprof diff old new --all --fail-above=1");
    assert_eq!(finished.code, Some(1));
    assert!(!has_controls(&finished.stdout) && !has_controls(&finished.stderr));
    assert_eq!(finished.stdout.matches("1.000 s").count(), 8);
    assert!(!has_controls(&scratch.run("rprof diff old new --json").stdout));
}
