//! Programs whose profile is known, recorded with default settings: as root and as an ordinary user,
//! launched and attached, on this machine's clock and on a simulated PMU.

mod blame;
mod job;
mod latency;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use job::{Machine, Outcome, Run, User};
use support::Scratch;

struct Case {
    /// A case of `known.c`, and the length of its pieces of work.
    work: &'static str,
    /// How many pieces make about a second.
    count: u32,
    /// How far a share may be off, beside the sampling error. The samples of a short task all lie
    /// at the same few distances from its start.
    slack: f64,
}

const fn case(work: &'static str, count: u32, slack: f64) -> Case {
    Case { work, count, slack }
}

const SHORT_TASKS: &[Case] = &[
    case("threads 500", 1000, 0.04),
    case("only_threads 500", 2000, 0.05),
    case("only_threads 1400", 700, 0.05),
    case("processes 500", 800, 0.04),
    case("late_spawner 500", 700, 0.04),
    case("shell 500", 700, 0.04),
    case("pool 600", 600, 0.05),
];

/// 1,001,001 ns is the mean period at 999 Hz.
const RHYTHMS: &[Case] = &[
    case("rhythm 1001001", 1000, 0.01),
    case("rhythm 2002002", 500, 0.01),
    case("rhythm_in_thread 1001001", 1000, 0.01),
    case("timer 500", 2000, 0.01),
    case("exec_in_thread 500", 1000, 0.03),
    case("turns 50", 5000, 0.05),
    // Its clock readings take as long as its work, so only its total is known well.
    case("turns 2", 50000, 0.3),
];

const KERNEL: Case = case("kernel 5000", 100, 0.02);
const DEEP: Case = case("deep 100000", 5, 0.02);
const BPF_CALLS: Case = case("bpf_calls 5000", 130, 0.05);

/// Every case in every way, each for about `seconds`.
fn runs<'c>(cases: impl IntoIterator<Item = &'c Case>, flags: &str, seconds: f64) -> Vec<Run> {
    let ways = [User::Root, User::Ordinary].into_iter().flat_map(|it| [(it, false), (it, true)]);
    let runs = cases.into_iter().flat_map(|case| {
        ways.clone().map(move |(user, is_attached)| Run {
            arguments: format!("{} {:.0}", case.work, f64::from(case.count) * seconds),
            flags: flags.to_owned(),
            slack: case.slack,
            user,
            is_attached,
        })
    });
    runs.collect()
}

impl Outcome {
    /// What is wrong with its shares and its total.
    fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let total = self.truth["total"];
        for (name, &time) in self.truth.iter().filter(|(name, _)| *name != "total") {
            let is_hidden = name == "in_kernel" && self.run.user == User::Ordinary;
            let (row, truth) =
                (if is_hidden { "[kernel, not sampled]" } else { name }, time / total);
            let error = (truth * (1.0 - truth) / self.effective_samples).sqrt();
            if (self.share(row) - truth).abs() > 4.0 * error + self.run.slack + self.paused / total
            {
                faults.push(format!("{row} has {:.3} for {truth:.3}", self.share(row)));
            }
        }
        // /proc rounds what it tells of exits.
        if !(0.97 * total - 6e7..1.15 * total + self.paused).contains(&self.nanoseconds) {
            faults.push(format!("the total is {} ns for {total}", self.nanoseconds));
        }
        // A hypervisor can take away the CPU of the recorder and its watchdog alone.
        if self.share("[lost]") >= 0.01 + self.paused / total {
            faults.push(format!("{:.3} is lost", self.share("[lost]")));
        }
        let place = |fault| format!("{:?}: {fault}\n{}", self.run, self.messages);
        faults.into_iter().map(place).collect()
    }
}

#[track_caller]
fn check(machine: Machine, runs: Vec<Run>) -> Vec<Outcome> {
    let outcomes = job::run(machine, runs);
    let faults: Vec<_> = outcomes.iter().flat_map(Outcome::faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    outcomes
}

#[test]
fn short_tasks() {
    check(Machine::Host, runs(SHORT_TASKS, "", 0.5));
}

/// The threads have 8% of the time, and the first half of each is shorter than a usual period.
#[test]
fn rare_short_threads_beside_a_long_one() {
    for outcome in check(Machine::Host, runs([&case("rare_threads 900", 50, 0.02)], "", 1.0)) {
        assert!(outcome.share("early") > 0.01, "{} in {:?}", outcome.share("early"), outcome.run);
    }
}

#[test]
fn an_attached_process_has_the_time_of_its_exit() {
    let _alone = job::ALONE.lock();
    let scratch = Scratch::new().on_clock();
    scratch.run("cc -O2 $W/shares/costly_exit.c -o costly_exit");
    let mut parent = scratch.start("./costly_exit");
    let recorder = scratch.start(&format!("rprof record -p {}", parent.read_line()));
    support::wait_until("it records", || scratch.path("rprof.data").exists());
    parent.write_line("");
    let truth = parent.finish();
    recorder.finish().succeeded("rprof record");
    let [total, exit] = ["total", "exit"].map(|it| truth.printed(it).parse::<f64>().unwrap());
    let recorded = scratch.folded("").milliseconds("");
    // /proc rounds what it tells of the time before.
    assert!(recorded > total - exit / 2.0 - 20.0, "{recorded} ms of {total}, {exit} in the exit");
}

#[test]
fn work_that_repeats_with_the_period() {
    let mut all = runs(RHYTHMS, "", 0.8);
    all.extend(runs([&case("rhythm_in_thread 250000", 4000, 0.02)], "-F 4000", 0.5));
    check(Machine::Host, all);
}

/// Twice 25,000 turns are followed by 50 threads of 2 ms.
#[test]
fn the_children_of_a_thread_with_a_long_period_are_sampled() {
    for outcome in check(Machine::Host, runs([&case("turns_then_threads 2", 50000, 0.3)], "", 1.0))
    {
        if !outcome.messages.contains("taking fewer samples") {
            support::skip("timers cost little here");
        }
        let sampled = outcome.share("task") * outcome.nanoseconds + outcome.paused;
        assert!(sampled > 0.75 * 200e6, "{sampled} ns in {:?}", outcome.run);
    }
}

#[test]
fn time_in_the_kernel_is_under_the_thread_that_spent_it() {
    for outcome in check(Machine::Host, runs([&KERNEL], "", 1.0)) {
        let hidden = outcome.by_thread("[kernel, not sampled]");
        let is_in_one = |share: &f64| *share > 0.95 * hidden.iter().sum::<f64>();
        assert!(outcome.run.user == User::Root || hidden.iter().any(is_in_one), "{hidden:?}");
    }
}

#[test]
fn crowds_of_runnable_threads() {
    check(
        Machine::Host,
        runs([&case("crowd 8000", 1000, 0.07), &case("crowd 30000", 10, 0.02)], "", 1.0),
    );
}

/// It stops its recorder for longer than the rings last at this rate.
fn stalling_crowd() -> Vec<Run> {
    launched_by_ordinary_user(&case("stalling_crowd 10000", 24, 0.04), "-F 4000")
}

fn launched_by_ordinary_user(case: &Case, flags: &str) -> Vec<Run> {
    let mut all = runs([case], flags, 1.0);
    all.retain(|run| run.user == User::Ordinary && !run.is_attached);
    all
}

#[track_caller]
fn assert_has_stackless_samples(outcome: &Outcome) {
    let has_cause = outcome.messages.contains("no room for their stacks");
    assert!(outcome.share("[truncated]") > 0.05 && has_cause, "{}", outcome.messages);
}

#[test]
fn crowds_in_the_recorders_cgroup() {
    let mut all = runs([&case("spinning_crowd 3000", 1000, 0.0)], "", 1.0);
    all.retain(|run| run.user == User::Ordinary);
    check(Machine::HostInCgroup, all);
    check(Machine::HostInCgroup, stalling_crowd()).iter().for_each(assert_has_stackless_samples);
}

#[test]
fn without_stackless_samples_a_crowd_has_short_stack_copies_until_a_stack_is_deep() {
    let _alone = job::ALONE.lock();
    let scratch = Scratch::new().on_clock();
    let (Some(user), Some(cgroup)) = (scratch.as_ordinary_user(), job::cpu_cgroup("crowd")) else {
        return;
    };
    scratch.run("cc -O2 -pthread $W/shares/known.c -o known");
    let record = "./rprof record -e cpu-clock,major-faults ./known crowd_then_deep 1000 1000";
    let line = format!("RPROF_LOG=debug {user} {record}");
    let log = scratch.run(&cgroup.inside(&line)).stderr;
    let copies = Vec::from_iter(log.lines().filter(|line| line.ends_with("bytes of each stack")));
    assert!(copies.len() == 2 && copies[0].contains("copying 16384 "), "{log}");
    let folded = scratch.folded("");
    assert!(!folded.0.keys().any(|it| it.contains("[truncated]") && it.contains(";task")));
    assert!(folded.milliseconds("crowd_then_deep;descend") > 0.8 * folded.milliseconds("steady"));
}

#[test]
fn rprof_adds_nothing_to_deep_stacks_and_drops_nothing_in_bpf_calls() {
    let mut all = runs([&BPF_CALLS], "", 1.0);
    all.retain(|run| run.user == User::Root);
    all.extend(runs([&DEEP], "", 1.0));
    check(Machine::Host, all);
}

/// The kernel reports with a sample the period that begins, or the one that has ended.
fn on_simulated_pmu(kernel: &'static str, next_period: bool) {
    let cases = [&SHORT_TASKS[0], &SHORT_TASKS[3], &SHORT_TASKS[5], &RHYTHMS[2], &KERNEL];
    let mut all = runs(cases, "", 0.2);
    // Half of the ways for each kernel keep the emulation short.
    all.retain(|run| (run.user == User::Root) == (run.is_attached == next_period));
    all.extend(runs([&DEEP], "", 0.2).into_iter().take(1));
    // Each phase lasts over a flush, at which the kernel's cycles are estimated.
    let phases = ["kernel_first 5000", "kernel_last 5000", "kernel_only 5000"];
    let phases = runs(&phases.map(|work| case(work, 90, 0.03)), "", 1.0);
    all.extend(
        phases
            .into_iter()
            .filter(|run| run.user == User::Ordinary && run.is_attached != next_period),
    );
    all.extend(launched_by_ordinary_user(&case("crowd 1000", 600, 0.07), ""));
    all.extend(stalling_crowd());
    let outcomes = check(Machine::Guest { kernel, next_period }, all);
    for outcome in &outcomes {
        assert!(outcome.event == "cycles" && outcome.max_sample_rate >= 4000, "{:?}", outcome.run);
    }
    outcomes.last().into_iter().for_each(assert_has_stackless_samples);
}

#[test]
fn cycles_on_linux_6_1() {
    on_simulated_pmu("6.1", false);
}

#[test]
fn cycles_on_linux_6_12() {
    on_simulated_pmu("6.12", true);
}

#[test]
fn the_clock_on_a_kernel_that_swaps_inherited_events() {
    let mut all = runs([&SHORT_TASKS[4], &RHYTHMS[2]], "-e cpu-clock", 0.2);
    all.retain(|run| !run.is_attached);
    check(Machine::Guest { kernel: "6.1", next_period: true }, all);
}
