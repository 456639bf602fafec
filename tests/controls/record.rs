//! The controls in `rprof record`, where the recording keeps the parts too.

use super::*;

/// The samples in each file.
fn samples_in_files(scratch: &Scratch) -> BTreeMap<String, u64> {
    let samples = |text: &str| {
        let summary = text.lines().find(|line| line.starts_with("summary:")).unwrap();
        summary.rsplit(' ').next().unwrap().parse().unwrap()
    };
    files(scratch).into_iter().map(|(name, text)| (name, samples(&text))).collect()
}

#[test]
fn each_sample_is_in_one_file_and_in_the_same_part_of_the_recording() {
    let Some(scratch) = &phased("") else { return };
    for every in ["10ms", "7M"] {
        scratch.run("rm -f callgrind.out*");
        let options = format!("--dump-every={every} --dump-after=app::first");
        scratch
            .run(&format!("rprof record {options} ./phased a thread[ first[ b ] c ] fork[ d ] e"));
        let (dumped, profile) = (samples_in_files(scratch), scratch.recording().0);
        assert!(dumped.len() > 3, "{dumped:?}");
        assert_eq!(
            dumped.values().sum::<u64>(),
            profile.samples.iter().map(|it| u64::from(it.count)).sum::<u64>()
        );
        for number in 1..dumped.len() as u32 {
            let mut part = profile.clone();
            part.keep_parts(|part| part == number);
            let name = format!("callgrind.out.{}.{number}", profile.run.pids[0]);
            assert_eq!(
                dumped[&name],
                part.samples.iter().map(|it| u64::from(it.count)).sum::<u64>()
            );
        }
        scratch.run("rprof convert --callgrind");
        assert_eq!(samples_in_files(scratch), dumped);
    }
}

#[test]
fn a_dump_replaces_what_convert_wrote_meanwhile() {
    let Some(scratch) = &phased("") else { return };
    let (mut running, pid) = record(scratch, "./phased a wait b");
    scratch.wait_for_samples_in("phase_a");
    assert_eq!(running.read_line(), "waiting");
    let path = scratch.run("rprof convert --callgrind; rprof control dump").stdout;
    assert!(path.ends_with(&format!("/callgrind.out.{pid}.1\n")), "{path}");
    assert_eq!(take_parts(scratch, pid), ["PID #1 start:", "PID.1 #1 dump: a"]);
    running.finish();
    assert_eq!(take_parts(scratch, pid), ["PID #2 Program termination: b"]);
}

#[test]
fn macros_are_obeyed_only_on_request() {
    let Some(scratch) = &phased("-DMACROS=1") else { return };
    scratch.run("rprof record ./phased a stop b dump");
    assert!(scratch.recording().has("phase_b") && files(scratch).is_empty());
    scratch.run("rprof record --client-requests ./phased a stop b dump");
    assert!(!scratch.recording().has("phase_b") && files(scratch).len() == 2);
}

#[test]
fn a_pause_holds_for_programs_that_start_during_it() {
    let Some(scratch) = &phased("") else { return };
    let (mut running, _) = record(scratch, "./phased wait exec[ a wait b ]");
    at_wait(scratch, &mut running, "rprof control pause");
    at_wait(scratch, &mut running, "rprof control resume");
    running.finish();
    assert!(!scratch.recording().has("phase_a") && scratch.recording().has("phase_b"));
}

#[test]
fn triggers_work_in_a_running_process_and_after_a_wrapper() {
    let Some(scratch) = &phased("") else { return };
    let expected =
        ["PID #2 Program termination: b", "PID.1 #1 --dump-before=app::first(char**): a"];
    let mut target = scratch.start("./phased thread[ wait a first[ b ] ]");
    assert_eq!(target.read_line(), "waiting");
    let (recorder, pid) = record(scratch, &format!("--dump-before=app::first -p {}", target.pid()));
    assert_eq!((target.finish().code, recorder.finish().stderr), (Some(0), String::new()));
    assert_eq!(take_parts(scratch, pid), expected);

    let line = format!("{RPROF} --dump-before=main env ./phased a");
    let parts = outcome(scratch, &line, |_| ()).2;
    assert_eq!(parts, ["PID #2 Program termination: a", "PID.1 #1 --dump-before=main:"]);
}

#[test]
fn it_tells_of_libraries_dumps_and_patterns_that_match_nothing() {
    let Some(scratch) = &phased("") else { return };
    let options = "-v --dump-before=plugin_entry --zero-before=first --toggle-collect=phase_";
    let said = scratch.run(&format!("rprof record {options} ./phased plugin")).stderr;
    for wanted in [
        "/plugin.so\nrprof: found plugin_entry in ",
        ".1 (--dump-before=plugin_entry)\n",
        "--zero-before=first matched no function",
        "--toggle-collect=phase_ matched no function",
    ] {
        assert!(said.contains(wanted), "{said}");
    }
    assert!(!said.contains("may have been missed"), "{said}");
}
