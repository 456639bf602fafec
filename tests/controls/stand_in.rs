//! `rprof --tool=callgrind` as a command.

use super::*;

#[test]
fn qt_creator_finds_every_dump_in_its_one_file() {
    let Some(scratch) = &phased("") else { return };
    let mut running = scratch.start(
        "rprof --smc-check=stack --tool=callgrind --cache-sim=yes --branch-sim=yes \
         --collect-bus=yes --collect-systime=yes '--toggle-collect=app::first()' \
         --callgrind-out-file=$PWD/callgrind.out.f1 \
         ./phased a first[ b wait c wait d wait e wait f ]",
    );
    let mut after = |verbs: &str| {
        let command = format!("for verb in {verbs}; do callgrind_control $verb $PID; done");
        at_wait(scratch, &mut running, &command);
        take_parts(scratch, 0)
    };
    assert_eq!(after("--dump"), ["f1 #1 dump: b"]);
    assert_eq!(after("--instr=off --dump"), ["f1 #1 dump: bc"]);
    assert_eq!(after("--instr=on --dump"), ["f1 #1 dump: bc"]);
    assert_eq!(after("--zero --dump"), ["f1 #1 dump:"]);
    let finished = running.finish();
    assert_eq!(take_parts(scratch, 0), ["f1 #1 Program termination: f"]);
    for option in ["collect-bus", "collect-systime"] {
        assert_eq!(finished.stderr.matches(&format!("ignoring --{option}: ")).count(), 1);
    }
}

#[test]
fn qt_creator_gets_first_lines_and_events_that_it_does_not_rename() {
    let Some(scratch) = &have(&["gcc"]).then(|| Scratch::new().on_clock()) else { return };
    let source =
        "#include \"busy.h\"\nKEEP void work(void)\n{\n\nSPIN(30);\n}\nint main() { work(); }";
    fs::write(scratch.path("lines.c"), source).unwrap();
    scratch.run("gcc -O2 -g -I$W lines.c -o lines");
    scratch.run(&format!("{RPROF} --callgrind-out-file=callgrind.out.f1 ./lines"));
    let text = &files(scratch)["callgrind.out.f1"];
    let (before, _) = text.split_once(") work\n").unwrap();
    let block =
        text.split_once(&format!("\nfn=({})", before.rsplit_once('(').unwrap().1)).unwrap().1;
    assert_eq!(block.lines().nth(1), Some("2 0 0"), "{text}");
    assert!(text.contains("\nevents: T S\n"), "{text}");
}

#[test]
fn other_tools_are_the_real_valgrinds() {
    let Some(scratch) = &have(&["valgrind"]).then(Scratch::new) else { return };
    scratch.run(
        "mkdir link script; ln -s $(command -v rprof) link/valgrind; \
         printf '#!/bin/sh\\nexec rprof \"$@\"' > script/valgrind; chmod +x script/valgrind",
    );
    for (command, tool) in [
        ("rprof --smc-check=stack --tool=memcheck", "Memcheck"),
        ("rprof --tool=callgrind --tool=none", "Nulgrind"),
        ("valgrind", "Memcheck"),
    ] {
        let line =
            format!("PATH=$PWD/link:$PWD/script:$PATH; {command} sh -c 'exit 7' --tool=callgrind");
        let finished = scratch.try_run(&line);
        assert!(finished.code == Some(7) && finished.stderr.contains(tool), "{}", finished.stderr);
    }
    let alone = scratch.try_run("PATH=$PWD/link; valgrind --tool=memcheck true");
    assert!(
        alone.code == Some(1) && alone.stderr.contains("no other valgrind"),
        "{}",
        alone.stderr
    );
}

#[test]
fn kcachegrind_can_open_the_base_file_before_any_dump() {
    let Some(scratch) = &phased("") else { return };
    outcome(scratch, &format!("{RPROF} ./phased a wait"), |running| {
        let check = "rprof control status; grep -x \"pid: $PID\" callgrind.out.$PID";
        at_wait(scratch, running, check);
    });
}

#[test]
fn the_program_keeps_its_arguments_streams_and_status() {
    let scratch = &Scratch::new();
    let script = "sh -c 'cat; echo \"$@\" >&2; exit 7' -q --tool=other --collect-jumps=yes";
    let options = "--tool=callgrind --collect-jumps=yes --log-file=log.%p";
    let finished = scratch.try_run(&format!("echo in | rprof {options} {script}"));
    assert_eq!((finished.code, &*finished.stdout), (Some(7), "in\n"));
    assert_eq!(finished.stderr, "--tool=other --collect-jumps=yes\n");
    assert!(scratch.run("cat log.*").stdout.starts_with("rprof: ignoring --collect-jumps: "));
}

#[test]
fn a_mistake_is_refused_before_the_program_runs() {
    let scratch = &Scratch::new();
    for (options, cause) in [
        ("--tool=callgrind --dump-befor=f", "--dump-before"),
        ("--tool=callgrind --instr-atstart=later", "--instr-atstart"),
        ("--tool=callgrind --callgrind-out-file=%q{UNSET}", "\"UNSET\" is not set"),
        ("--tool=callgrind --callgrind-out-file=missing/out", "cannot write missing/out"),
    ] {
        let finished = scratch.try_run(&format!("rprof {options} touch ran"));
        assert!(finished.code != Some(0) && finished.stderr.contains(cause), "{}", finished.stderr);
    }
    assert!(scratch.try_run("rprof --tool=callgrind ./missing").stderr.contains("cannot run"));
    assert_eq!(scratch.run("ls -A").stdout, "");
}

#[test]
fn default_options_come_from_the_same_places() {
    let Some(scratch) = &phased("") else { return };
    scratch.run("printf -- '--memcheck:leak-check=full --dump-before=phase_b\\r\\n' > .valgrindrc");
    scratch.run("chmod 644 .valgrindrc");
    for tool in [CALLGRIND, RPROF] {
        let line = format!("env VALGRIND_OPTS=--zero-before=phase_c {tool} ./phased a b c");
        let parts = outcome(scratch, &line, |_| ()).2;
        assert_eq!(parts, ["PID #2 Program termination: c", "PID.1 #1 --dump-before=phase_b: a"]);
    }
}

#[test]
fn a_signal_is_the_programs_to_handle_or_die_of() {
    use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
    let scratch = &Scratch::new();
    let script = "trap 'echo heard' INT HUP; echo ready; while [ -e $PWD ]; do sleep 0.02; done";
    let line = format!("env --default-signal {RPROF} sh -c \"{script}\"");
    let (code, _, parts) = outcome(scratch, &line, |running| {
        assert_eq!(running.read_line(), "ready");
        for signal in [SIGINT, SIGHUP] {
            running.signal(signal);
            assert_eq!(running.read_line(), "heard");
        }
        scratch.run(&format!("rprof control {} dump later", running.pid()));
        running.signal(SIGTERM);
    });
    assert_eq!(code, Some(128 + SIGTERM as i32));
    assert!(parts.contains(&"PID.1 #1 dump later:".to_owned()), "{parts:?}");
}
