//! `--switch-output`, `--keep`, and the segments that bound the recorder's memory.

use std::fs;

use nix::sys::signal::Signal;

use crate::support::{Recording, Running, Scratch, have_root, wait_until};

pub const EACH_FAULT: &str = "-e page-faults -c 1 --call-graph fp";

pub fn with_program() -> Scratch {
    let scratch = Scratch::new().on_clock();
    scratch.run("cc -O1 -g -fno-omit-frame-pointer $W/record/long_run.c -o long_run");
    scratch
}

/// Also returns the path of the program's perf map.
pub fn start(scratch: &Scratch, record: &str) -> (Running, String) {
    let mut running = scratch.start(&format!("{record} ./long_run"));
    let map = running.read_line();
    (running, map)
}

/// The names of the complete files, the oldest first.
fn series(scratch: &Scratch) -> Vec<String> {
    scratch.try_run("ls rprof.data.2*").stdout.lines().map(str::to_owned).collect()
}

fn whole(scratch: &Scratch, name: &str) -> Recording {
    let loaded = scratch.load(name).unwrap();
    assert!(loaded.damage.is_empty() && loaded.profile.status.finished, "{name}");
    Recording(loaded.profile)
}

/// The program's own faults, and not those that bring its code in.
fn faults(recording: &Recording, function: &str) -> usize {
    let mut by_frame = std::collections::BTreeMap::<_, usize>::new();
    for sample in recording.samples_in(function) {
        *by_frame.entry(recording.0.stacks.frames(sample.stack).next()).or_default() += 1;
    }
    by_frame.into_values().max().unwrap_or(0)
}

fn dump(scratch: &Scratch, running: &Running) -> Recording {
    let path = scratch.run(&format!("rprof control {} dump", running.pid())).stdout;
    whole(scratch, path.trim_end())
}

#[test]
fn each_sample_is_in_one_of_the_switched_files() {
    let scratch = with_program();
    for (_, rprof) in scratch.as_each_user() {
        for when in ["200ms", "1K"] {
            let record = format!("{rprof} record {EACH_FAULT} --switch-output={when}");
            let (mut running, _) = start(&scratch, &record);
            let mut made = 0;
            wait_until("there are three files", || {
                running.step("early 200");
                made += 200;
                series(&scratch).len() >= 3
            });
            let told = running.finish().succeeded(&record).stderr;
            let names = series(&scratch);
            let files = Vec::from_iter(names.iter().map(|name| whole(&scratch, name)));
            assert_eq!(files.iter().map(|it| faults(it, "early")).sum::<usize>(), made, "{told}");
            assert!(
                names.iter().all(|name| told.contains(name))
                    && !scratch.path("rprof.data").exists()
            );
            for [Recording(file), Recording(next)] in files.array_windows() {
                assert_eq!(file.run.clock_start + file.status.duration, next.run.clock_start);
                assert!(file.samples.iter().all(|sample| sample.time <= file.status.duration));
            }

            scratch.run("cat rprof.data.2* > joined; rprof merge -o merged rprof.data.2*");
            assert_eq!(
                ["joined", "merged"].map(|it| faults(&whole(&scratch, it), "early")),
                [made; 2]
            );
            let skipping =
                scratch.run(&format!("cat {} {} > gap; rprof report -i gap", names[0], names[2]));
            assert!(
                skipping.stderr.contains("does not continue the one before"),
                "{}",
                skipping.stderr
            );
            scratch.run("rm rprof.data.2*");
        }
    }
}

#[test]
fn a_signal_switches_and_only_the_latest_files_stay() {
    let scratch = with_program();
    scratch.run("touch rprof.data.1999");
    let (mut running, _) =
        start(&scratch, &format!("rprof record {EACH_FAULT} --switch-output --switch-max-files 3"));
    for count in [10, 20, 30] {
        running.step(&format!("early {count}"));
        let before = series(&scratch);
        running.signal(Signal::SIGUSR2);
        wait_until("the file is switched", || series(&scratch).last() != before.last());
    }
    running.step("early 40");
    assert_eq!(faults(&dump(&scratch, &running), "early"), 40);
    running.step("early 50");
    running.finish().succeeded("record");
    let left = series(&scratch).into_iter().map(|name| faults(&whole(&scratch, &name), "early"));
    assert_eq!(Vec::from_iter(left), [30, 40, 50]);
    assert!(scratch.path("rprof.data.1999").exists());
}

#[test]
fn a_wait_that_outlasts_a_file_has_its_stack_and_its_kind_in_each() {
    let scratch = with_program();
    for (_, rprof) in scratch.as_each_user() {
        let (running, _) = start(&scratch, &format!("{rprof} record --off-cpu --switch-output"));
        scratch.wait_for_samples_in("__isoc99_scanf");
        dump(&scratch, &running);
        dump(&scratch, &running);
        running.finish().succeeded("record");
        let names = series(&scratch);
        scratch.run("cat rprof.data.2* > joined");
        let [middle, joined] = [&names[1], "joined"].map(|name| {
            let row = scratch.json(&format!("-i {name}"))["waits"]["rows"][0].clone();
            assert_eq!((&row["site"]["function"], &row["kind"]), (&"main".into(), &"pipe".into()));
            assert_eq!(row["count"], 1, "{row}");
            row["longest"].as_u64().unwrap()
        });
        assert!(
            middle.abs_diff(whole(&scratch, &names[1]).0.status.duration) < 5_000
                && joined > middle
        );
        scratch.run("rm rprof.data.2*");
    }
}

#[test]
fn keep_holds_the_latest_samples_and_writes_them_only_when_asked() {
    let scratch = with_program();
    let (mut running, _) = start(&scratch, &format!("rprof record {EACH_FAULT} --keep 3s"));
    running.step("early 100");
    assert_eq!(fs::metadata(scratch.path("rprof.data")).unwrap().len(), 0);
    assert_eq!(faults(&dump(&scratch, &running), "early"), 100);
    running.step("request 6000");
    running.step("late 200");
    let dumped = dump(&scratch, &running);
    running.finish().succeeded("record");
    for recording in [dumped, whole(&scratch, "rprof.data")] {
        assert_eq!(["early", "late"].map(|it| faults(&recording, it)), [0, 200]);
        assert!(recording.0.status.duration >= 3_000_000_000);
    }
}

#[test]
fn a_slow_call_has_what_is_kept_written() {
    let scratch = with_program();
    for (_, rprof) in scratch.as_each_user() {
        let record =
            format!("{rprof} record --keep 1min --time-calls request --dump-slower-than 3s");
        let (mut running, _) = start(&scratch, &record);
        running.step("request 1");
        // The call outlasts a segment.
        running.write_line("request 3500");
        scratch.run(&format!("rm $(rprof control {} dump)", running.pid()));
        running.read_line();
        wait_until("the slow call is written", || !series(&scratch).is_empty());
        running.finish().succeeded(&record);
        let [name] = &series(&scratch)[..] else { panic!("{:?}", series(&scratch)) };
        let timed = &scratch.json(&format!("-i {name}"))["timed_calls"][0];
        assert!(timed["calls"] == 2 && timed["max"].as_u64() > Some(3_500_000_000), "{timed}");
        assert!(
            scratch.folded(&format!("-i {name} --slower-than 3s")).milliseconds("request") > 3000.0
        );
        scratch.run("rm rprof.data*");
    }
}

#[test]
fn generated_code_has_its_names_in_every_segment() {
    let scratch = with_program();
    let (mut running, map) = start(&scratch, "rprof record --keep 1h");
    // The first is described only after its segment has ended.
    for steps in
        [["generated 200", "early 0"], ["describe 1", "early 0"], ["describe 2", "generated 400"]]
    {
        steps.into_iter().for_each(|step| _ = running.step(step));
        dump(&scratch, &running);
    }
    running.step("generated 200");
    running.finish().succeeded("record");
    fs::remove_file(map).unwrap();
    let costs = scratch.folded("");
    let [first, second] = ["tenant_1", "tenant_2"].map(|name| costs.milliseconds(name));
    assert!(scratch.sampled(160.0..240.0).contains(&first), "{:?}", costs.0);
    assert!(scratch.sampled(500.0..700.0).contains(&second), "{:?}", costs.0);
}

#[test]
fn a_child_that_has_slept_through_segments_has_the_code_of_its_birth() {
    let scratch = with_program();
    let (mut running, map) = start(&scratch, "rprof record --keep 1h");
    for steps in [
        ["describe 1", "generated 100"],
        ["fork 300", "request 100"],
        ["describe 2", "generated 100"],
    ] {
        steps.into_iter().for_each(|step| _ = running.step(step));
        dump(&scratch, &running);
    }
    running.step("wake 0");
    running.finish().succeeded("record");
    fs::remove_file(map).unwrap();
    let costs = scratch.folded("");
    assert!(costs.milliseconds("tenant_1") > 2.0 * costs.milliseconds("tenant_2"), "{:?}", costs.0);
}

#[test]
fn ever_new_stacks_make_segments_that_lose_nothing() {
    const FAULTS: usize = 50_000;
    if !have_root() {
        return;
    }
    let scratch = with_program();
    let (mut running, _) = start(&scratch, &format!("rprof record {EACH_FAULT} -m 128M"));
    let control = |verb| scratch.run(&format!("rprof control {verb}")).stdout;
    running.step(&format!("branch {FAULTS}"));
    wait_until("a segment has ended", || control("status").contains("Costs from before"));
    running.step("late 100");
    let dumped = control("dump");
    running.finish().succeeded("record");
    let recording = scratch.recording();
    let in_leaf = |sample: &rprof_profile::Sample| {
        let innermost = recording.0.stacks.frames(sample.stack).next();
        let location = innermost.and_then(|frame| recording.0.locations_of(frame).last());
        location
            .is_some_and(|it| recording.0.functions[it.function].symbol.as_deref() == Some("leaf"))
    };
    assert_eq!(recording.0.samples.iter().filter(in_leaf).count(), FAULTS);
    let flat = scratch.run(&format!("rprof report -s sym --no-children -n -i {dumped}")).stdout;
    assert!(flat.lines().any(|it| it.contains("50,000") && it.contains("leaf")), "{flat}");
}

#[test]
fn flags_that_cannot_work_together_are_refused() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("--keep 1s --switch-output", "cannot be used with"),
        ("--keep 1s --dump-every 1s", "cannot be used with"),
        ("--switch-max-files 2", "required"),
        ("--keep 1s --dump-slower-than 1s", "--time-calls"),
        ("--switch-output=5", "a size such as"),
        ("--switch-output -o /dev/null", "a pipe or a device"),
        ("--push 127.0.0.1:1", "the URL must be like"),
    ] {
        let run = scratch.try_run(&format!("rprof record {flags} -- touch ran"));
        assert!(run.code != Some(0) && run.stderr.contains(cause), "{flags}: {}", run.stderr);
        assert_eq!(scratch.run("ls -A").stdout, "");
    }
}
