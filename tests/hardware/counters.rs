//! What every PMU has to give. A hypervisor's can have few counters and be slow to interrupt, so
//! these checks ask only for what the architecture promises.

use crate::support::{Finished, Scratch, have, skip};
use crate::{LOOP, ROUNDS, assert_near, with_counts};

/// Where commands run. Each recording ends up in `scratch`.
struct Machine<'a> {
    scratch: &'a Scratch,
    try_run: &'a mut dyn FnMut(&str) -> Finished,
    /// A command that runs `counts.c`'s loop `rounds` times.
    workload: &'a str,
    rounds: f64,
}

/// perf is the judge of what this machine has, so that a fault of ours skips nothing.
#[test]
fn on_this_machine() {
    let scratch = with_counts();
    if !have(&["perf"]) {
        return;
    }
    let has_counts = |program| {
        let counted =
            scratch.try_run(&format!("{program} stat -x '|' -e instructions:u true")).counts();
        counted.values().any(|count| count.parse::<u64>().is_ok_and(|count| count > 0))
    };
    assert_eq!(has_counts("rprof"), has_counts("perf"));
    let can_sample = "perf record -q -e cycles:u ./counts && perf script -F event | grep -q cycles";
    if scratch.try_run(can_sample).code != Some(0) {
        scratch.run("RPROF_EVENT= rprof record ./counts").says("so sampling cpu-clock");
        assert_eq!(scratch.recording().0.events[0].name, "cpu-clock");
        return skip("this machine has no hardware counters that can sample");
    }
    let try_run = &mut |line: &str| scratch.try_run(line);
    Machine { scratch: &scratch, try_run, workload: "./counts 1000000000", rounds: 1e9 }
        .check_all();
}

#[test]
fn on_the_simulated_pmu() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 1", "counts") else { return };
    let try_run = &mut |line: &str| guest.try_run(line);
    Machine { scratch: &scratch, try_run, workload: LOOP, rounds: ROUNDS }.check_all();
}

#[test]
fn time_in_the_kernel_does_not_lower_an_ordinary_users_instructions_per_cycle() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 1", "counts") else { return };
    let program = "dd if=/dev/zero of=/dev/null count=300000";
    guest.run(&format!("as_user rprof record -e cycles,instructions {program}"));
    let total = |event| scratch.folded(&format!("-e {event}")).weight("") as f64;
    assert_near(total("instructions") / total("cycles"), 2.0, 0.1);
}

/// No x86 core has this many counters.
fn too_many(terms: &str) -> String {
    let event = |number| format!("branches/name=b{number}{terms}/u");
    Vec::from_iter((0..24).map(event)).join(",")
}

impl Machine<'_> {
    fn check_all(&mut self) {
        self.stat_counts_the_instructions_of_a_known_loop();
        self.cycles_are_the_default_and_have_whole_stacks();
        self.a_group_gives_each_function_its_instructions_per_cycle();
        self.events_that_take_turns_are_scaled_and_marked();
        self.a_group_that_cannot_fit_is_refused_unless_it_is_weak();
    }

    #[track_caller]
    fn run(&mut self, command: &str) -> Finished {
        let line = format!("{command} {}", self.workload);
        (self.try_run)(&line).succeeded(&line)
    }

    fn stat_counts_the_instructions_of_a_known_loop(&mut self) {
        let stat = self.run("rprof stat -x '|' -e instructions:u,branches:u");
        assert_near(stat.count("instructions:u"), 2.0 * self.rounds, 0.1);
        assert_near(stat.count("branches:u"), self.rounds, 0.1);
    }

    fn cycles_are_the_default_and_have_whole_stacks(&mut self) {
        self.run("rprof record").does_not_say("cpu-clock");
        self.scratch.assert_has_loop("cycles");
    }

    fn a_group_gives_each_function_its_instructions_per_cycle(&mut self) {
        self.run(&format!(
            "rprof record -c {} -e '{{cycles,instructions}}:u'",
            self.rounds / 100.0
        ));
        let instructions = self.scratch.folded("-e instructions:u").weight("in_loop");
        assert_near(instructions as f64, 2.0 * self.rounds, 0.2);
        self.scratch.run("rprof report").says("IPC:u");
    }

    fn events_that_take_turns_are_scaled_and_marked(&mut self) {
        // Turns last milliseconds, and a busy machine deals them out unevenly: the mean is steadier.
        let counts = self.run(&format!("rprof stat -x '|' -e {}", too_many(""))).counts();
        let counts: Vec<f64> = counts.values().filter_map(|count| count.parse().ok()).collect();
        assert_near(counts.iter().sum::<f64>() / counts.len() as f64, self.rounds, 0.3);

        let events = too_many(&format!(",period={}", self.rounds / 200.0));
        self.run(&format!("rprof record --call-graph none -e {events}")).says("scaled estimates");
        let weight: u64 = self.scratch.recording().0.samples.iter().map(|it| it.weight).sum();
        assert_near(weight as f64 / 24.0, self.rounds, 0.4);
    }

    fn a_group_that_cannot_fit_is_refused_unless_it_is_weak(&mut self) {
        (self.try_run)(&format!("rprof stat -e '{{{}}}' true", too_many("")))
            .fails_with("does not fit");
        self.run(&format!("rprof stat -e '{{{}}}:W'", too_many("")));
    }
}
