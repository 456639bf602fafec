//! `--topdown`. The simulated PMU knows the events of all the CPUs at once, and poses as each in turn.

use crate::guest::Guest;
use crate::support::{Finished, Scratch};
use crate::{LOOP, assert_near, with_counts};

/// Percentages of a 4-wide core's slots: retiring, bad speculation, front end and back end.
const FLOWING: [f64; 4] = [50.0, 10.0, 25.0, 15.0];
const STALLED: [f64; 4] = [10.0, 5.0, 5.0, 80.0];
/// The same of cpu_atom, which never stalls.
const ATOM: [f64; 4] = [20.0, 10.0, 30.0, 40.0];

/// A 6-wide core with the same rates leaves a third of its slots to its other thread.
fn on_zen4(shares: [f64; 4]) -> Vec<f64> {
    shares.into_iter().chain([50.0]).map(|share| share / 1.5).collect()
}

impl Guest<'_> {
    /// Mounts the events, formats and CPU model of one of the sampler's made-up machines over the
    /// guest's own.
    fn pose_as(&mut self, machine: &str) {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/sampler/src/spec/machines");
        let list = std::fs::read_to_string(format!("{folder}/{machine}.txt")).unwrap();
        let files = list.lines().filter_map(|line| line.split_once(' '));
        let write = |(path, text)| format!("mkdir -p $(dirname ./{path}) && echo {text} >./{path}");
        let writes = Vec::from_iter(files.map(write)).join(" && ");
        self.run(&format!(
            "mkdir {machine} && cd {machine} && {writes} && for it in cpu*/events cpu*/format \
             devices/system/cpu/modalias; do [ ! -e $it ] || mount --bind $it /sys/devices/${{it#devices/}} \
             || exit; done"
        ));
    }

    fn stat(&mut self, user: &str, rest: &str) -> Finished {
        self.run(&format!("{user} rprof stat --topdown -x '|' {rest}"))
    }
}

#[track_caller]
fn assert_shares(found: &[f64], expected: &[f64], points: f64, text: &str) {
    let is_near = |(found, expected): (&f64, &f64)| (found - expected).abs() <= points;
    let is_right = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(is_right, "{found:?} is not {expected:?} in\n{text}");
}

impl Finished {
    /// Of the rows of `stat` whose names begin with `start`.
    #[track_caller]
    fn has_shares(&self, start: &str, expected: &[f64], points: f64) -> &Self {
        let rows = self.stderr.lines().map(|line| Vec::from_iter(line.split('|')));
        let shares = rows.filter(|row| row[2].starts_with(start)).flat_map(|row| row[5].parse());
        assert_shares(&Vec::from_iter(shares), expected, points, &self.stderr);
        self
    }
}

impl Scratch {
    /// Of a function in the latest recording.
    #[track_caller]
    fn assert_function(&self, flags: &str, function: &str, expected: &[f64], points: f64) {
        let report = self.run(&format!("rprof report --no-children -s symbol {flags}")).stdout;
        let row = report.lines().find(|line| line.ends_with(&format!("  {function}"))).unwrap();
        // The first is its share of the cost.
        let cells = row.split_whitespace().skip(1);
        let shares = cells.flat_map(|cell| cell.trim_end_matches('%').parse());
        assert_shares(&Vec::from_iter(shares), expected, points, &report);
    }

    #[track_caller]
    fn assert_stalls(&self, flowing: &[f64], stalled: &[f64]) {
        self.assert_function("", "flowing", flowing, 5.0);
        self.assert_function("", "stalled", stalled, 5.0);
        self.assert_function("", "brief", &[], 0.0);
    }
}

#[test]
fn each_kind_of_cpu_gives_the_known_shares() {
    let scratch = with_counts();
    scratch.run("cc -O2 -g -static $W/hardware/stalls.c -o stalls");
    let Some(mut guest) = scratch.boot("--cpus 1", "counts stalls") else { return };
    guest.run("chmod a+w /sys/module/simpmu/parameters/stalled");
    for command in ["stat", "record"] {
        let refused = guest.try_run(&format!("rprof {command} --topdown echo ran"));
        assert_eq!(refused.fails_with("this CPU has no top-down events").stdout, "");
    }

    // Five events take turns at four counters.
    guest.pose_as("skylake");
    let stat = guest.stat("as_user", "./counts 200000000");
    stat.has_shares("topdown", &FLOWING, 3.0).says("|topdown-retiring:u|");
    guest.set("counters", 8);
    guest.stat("", &format!("-r 2 {LOOP}")).says("|25.0|of all slots");
    guest.run("rprof record --topdown -F 4000 ./stalls");
    scratch.assert_stalls(&FLOWING, &STALLED);

    guest.pose_as("skylake-smt");
    for command in ["stat", "stat -C 0", "record -a"] {
        guest.try_run(&format!("rprof {command} --topdown true")).fails_with("turn SMT off");
    }
    guest.stat("", &format!("-a {LOOP}")).says("|topdown-retiring|");

    guest.pose_as("icelake");
    let stat = guest.stat("", &format!("-e cycles {LOOP}"));
    stat.has_shares("topdown", &FLOWING, 0.1);
    assert_near(stat.count("slots"), 4.0 * stat.count("cycles"), 0.01);
    let stat = guest.run(&format!("rprof stat -x '|' -e '{{slots,topdown-fe-bound}}' {LOOP}"));
    assert_near(stat.count("topdown-fe-bound"), stat.count("slots") / 4.0, 0.01);
    guest.try_run("rprof record -e '{slots,topdown-fe-bound}' true").fails_with("topdown-fe-bound");
    guest.run("as_user rprof record --topdown -F 4000 ./stalls");
    scratch.assert_stalls(&FLOWING, &STALLED);

    guest.pose_as("amd");
    guest.stat("", LOOP).has_shares("topdown", &on_zen4(FLOWING), 0.1);
    guest.run("rprof record --topdown -F 4000 ./stalls");
    scratch.assert_stalls(&on_zen4(FLOWING), &on_zen4(STALLED));
    // These alone would pass for Ice Lake's.
    let report = scratch.run("rprof report -e 'slots.t*,slots.r*,slots.*-bound'");
    report.says("slots.retiring").does_not_say("bad-spec");

    guest.set("dead", 1);
    guest.stat("", LOOP).has_shares("topdown", &[], 0.0).says("<not supported>");
}

#[test]
fn each_type_of_core_has_its_own_events() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--kernel 6.12 --hybrid --cpus 2", "counts") else { return };
    guest.set("counters", 8);
    guest.pose_as("hybrid");
    let on_both = format!("sh -c 'taskset 1 {LOOP}; taskset 2 {LOOP}'");
    let stat = guest.stat("as_user", &on_both);
    stat.has_shares("cpu_core/topdown", &FLOWING, 0.1).has_shares("cpu_atom/topdown", &ATOM, 0.1);
    let stat = guest.run(&format!("taskset 1 rprof stat --topdown -x '|' {LOOP}"));
    stat.has_shares("cpu_core/topdown", &FLOWING, 0.1).says("<not counted>||cpu_atom/slots/");

    guest.run(&format!("rprof record --topdown -F 4000 {on_both}"));
    scratch.assert_function("-e 'cpu_core/*'", "in_loop", &FLOWING, 5.0);
    scratch.assert_function("-e 'cpu_atom/*'", "in_loop", &ATOM, 5.0);
    guest.run(&format!("rprof record --topdown -F 4000 -C 1 taskset 2 {LOOP}"));
    scratch.assert_function("", "in_loop", &ATOM, 5.0);
}
