//! Children of the target, and programs that the kernel protects.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::with_steps;
use crate::support::{Running, Scratch, have, have_root, wait_until};

/// A process called `NAME` with two busy children that are there already, and the pids of those.
fn start_server(scratch: &Scratch) -> (Running, String, Vec<u32>) {
    let name = format!("s{}", scratch.path("").file_name().unwrap().display());
    scratch.run(&format!("cp /bin/sh {name}"));
    let worker = "./steps 60000 & echo $!; workers=\"$workers $!\"";
    let mut server =
        scratch.start(&format!("./{name} -c '{worker}; {worker}; read line; kill $workers'"));
    let workers = [(); 2].map(|()| server.read_line().parse().unwrap());
    (server, name, workers.into())
}

#[test]
fn attaching_takes_the_whole_tree_unless_told_not_to() {
    let scratch = with_steps();
    let (server, name, workers) = start_server(&scratch);
    let sampled = |target: &str| {
        scratch.run(&format!("rprof record --duration 0.5 {target}"));
        let recording = scratch.recording();
        let pids = recording.samples_in("after_exec").map(|it| recording.0.threads[it.thread].pid);
        Vec::from_iter(pids.collect::<BTreeSet<_>>())
    };
    let (parent, both) = (server.pid(), BTreeSet::from_iter(workers.iter().copied()));
    let both = Vec::from_iter(both);
    assert_eq!(sampled(&format!("-p {parent}")), both);
    assert_eq!(sampled(&format!("-p {name}")), both);
    assert_eq!(sampled(&format!("--no-inherit -p {parent},{}", workers[0])), workers[..1]);
    // These are what `$(pgrep NAME)` makes, with quotes and without.
    assert_eq!(sampled(&format!("-p '{}\n{}'", workers[0], workers[1])), both);
    assert_eq!(sampled(&format!("-F 500 -p {} {} -q -- sleep 9", workers[0], workers[1])), both);
    server.finish();
    for (target, message) in [("no-such-name", "no process is called"), ("''", "empty list")] {
        let refused = scratch.try_run(&format!("rprof record -p {target}"));
        assert!(refused.code == Some(1) && refused.stderr.contains(message), "{}", refused.stderr);
    }
}

#[test]
fn no_inherit_leaves_out_later_children_and_keeps_threads() {
    let scratch = with_steps();
    scratch.run("echo thread busy first 50 fork 50 | rprof record --no-inherit ./steps");
    let recording = scratch.recording();
    assert!(recording.has("first") && recording.has("forever") && !recording.has("in_child"));
}

#[test]
fn children_that_outlive_the_command_are_told_of_or_waited_for() {
    let scratch = with_steps();
    scratch.run("mkfifo input");
    let said = scratch.run("rprof record sh -c './steps <input >/dev/null 2>&1 & exec sleep 0.1' 2>log; echo >input; cat log");
    assert!(
        said.stdout.contains("left a child behind") && said.stdout.contains("--wait-for-children"),
        "{}",
        said.stdout
    );

    let said =
        scratch.run("rprof record --wait-for-children sh -c '(sleep 0.1; (./steps 100 &) &) &'");
    assert!(
        !said.stderr.contains("behind") && scratch.recording().has("after_exec"),
        "{}",
        said.stderr
    );
}

#[test]
fn a_protected_program_is_sampled_by_root_and_else_named_with_its_cause() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user().filter(|_| have_root()) else { return };
    if scratch.run("findmnt -no OPTIONS -T .").stdout.contains("nosuid") {
        return crate::support::skip("the temporary directory is mounted nosuid");
    }
    for (mode, cause) in
        [("4755", "set-user-ID"), ("2755", "set-group-ID"), ("711", "run but not read")]
    {
        scratch
            .run(&format!("rm -f rprof.data*; install -o 65533 -g 65533 -m {mode} steps guarded"));
        for command in ["./guarded 400", "sh -c './steps 20; ./guarded 400; true'"] {
            let said = scratch.run(&format!("{user} ./rprof record {command}")).stderr;
            assert!(said.contains("guarded ") && said.contains(cause), "{said}");
            assert!(scratch.run("rprof report").stdout.contains(cause));
        }
    }
    let said = scratch.run("chmod 4755 guarded; rprof record sh -c './guarded 600; true'").stderr;
    assert!(scratch.recording().has("after_exec") && !said.contains("set-user-ID"), "{said}");
}

#[test]
fn a_time_namespace_changes_nothing() {
    let scratch = with_steps();
    if !have_root() || scratch.try_run("unshare --time --fork true").code != Some(0) {
        return;
    }
    for offset in [-5, 100_000] {
        let record = "rprof record --off-cpu sh -c './steps 100; sleep 0.1'";
        scratch.run(&format!("unshare --time --fork --monotonic={offset} {record}"));
        let recording = scratch.recording();
        let weight: u64 = recording.samples_in("after_exec").map(|sample| sample.weight).sum();
        assert!(scratch.sampled(70.0..150.0).contains(&(weight as f64 / 1e6)), "{weight}");
        assert!(
            recording
                .0
                .samples
                .iter()
                .all(|it| (1..=recording.0.status.duration).contains(&it.time))
        );
    }
}

#[test]
fn a_window_of_time_is_on_the_clock_of_the_target() {
    let scratch = Scratch::new();
    if !have_root() || scratch.try_run("unshare --time --fork true").code != Some(0) {
        return;
    }
    let spin = "sh -c 'read -r pid rest </proc/self/stat; echo $pid; while :; do :; done'";
    let mut target =
        scratch.start(&format!("unshare --time --fork --kill-child --monotonic=100000 {spin}"));
    scratch.run(&format!("rprof record --duration 0.3 -p {}", target.read_line()));
    let start = scratch.recording().0.run.clock_start / 1_000_000_000 + 100_000;
    let [window, all] = [format!("--time {start},{}", start + 1000), String::new()]
        .map(|flags| scratch.run(&format!("rprof convert --folded -o - {flags}")).stdout);
    assert!(window == all && !all.is_empty(), "{window}");
}

#[test]
fn a_real_time_policy_is_kept() {
    let scratch = with_steps();
    if !have(&["chrt"]) || scratch.try_run("chrt -f 2 true").code != Some(0) {
        return crate::support::skip("real-time policies are not allowed");
    }
    let mut steps = scratch.start_steps();
    steps.step("thread busy");
    let recorder = scratch.start(&format!("chrt -f 2 rprof record -p {}", steps.pid()));
    wait_until("it has sampled", || {
        scratch.load("rprof.data").is_some_and(|it| !it.profile.samples.is_empty())
    });
    let policy = scratch.run(&format!("chrt -p {}", recorder.pid())).stdout;
    assert!(policy.contains("SCHED_FIFO") && policy.ends_with(": 2\n"), "{policy}");
}

#[test]
fn under_sudo_the_files_are_the_users_and_their_links_lead_nowhere() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user().filter(|_| have_root()) else { return };
    let sudo = "SUDO_UID=65534 SUDO_GID=65534 rprof";
    scratch.run(&format!(
        "{sudo} record --dump-before=after_exec ./steps 20 && {user} cat rprof.data callgrind.out.*"
    ));

    scratch.run(&format!(
        "mkdir roots; mkfifo roots/pipe; {user} ln -s roots folder; {user} ln -s roots/pipe link"
    ));
    assert_eq!(scratch.try_run("rprof record -o folder/new true").code, Some(1));
    scratch.run("rprof record -o link true; test -f link -a ! -h link");
    assert_eq!(scratch.run("ls -A roots").stdout, "pipe\n");
}

#[test]
fn an_ordinary_users_recorder_of_waits_does_not_keep_preempting_the_target() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user() else { return };
    let work = "sh -c 'i=0; while [ $i -lt 300000 ]; do i=$((i+1)); done; cat /proc/$$/schedstat'";
    let cpu = "$(taskset -cp $$ | sed 's/.*[ ,-]//')";
    let said =
        scratch.run(&format!("taskset -c {cpu} {user} ./rprof record --off-cpu {work}")).stdout;
    let [nanoseconds, _, slices] =
        Vec::from_iter(said.split_whitespace().map(|it| it.parse::<u64>().unwrap()))[..]
    else {
        return crate::support::skip("the kernel keeps no schedstat");
    };
    assert!(nanoseconds / slices > 150_000, "{said}");
}

#[test]
fn an_ordinary_users_recorder_can_be_stopped_as_a_job() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user() else { return };
    let recorder = scratch.start_recorder(&format!("{user} ./rprof record ./steps"));
    recorder.signal(Signal::SIGSTOP);
    let (pid, flags) =
        (Pid::from_raw(recorder.pid() as i32), WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG);
    wait_until("its parent is told", || {
        matches!(waitpid(pid, Some(flags)), Ok(WaitStatus::Stopped(..)))
    });
    recorder.signal(Signal::SIGCONT);
    assert_eq!(recorder.finish().code, Some(0));
}

#[test]
fn the_words_of_a_command_are_never_taken_for_pids() {
    let said = Scratch::new().run("rprof record -oout -gF 99 echo -p 80 443");
    assert_eq!(said.stdout, "-p 80 443\n");
}
