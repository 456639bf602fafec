//! Fresh recordings of perf's as input.

use nix::sys::signal::Signal;

use super::with_counts;
use crate::support::{Scratch, have, have_root, wait_until};

/// perf keeps copies of binaries in the home directory, unless it is given `-N`. Without `-o` it
/// would write to its output, which is a pipe.
const RECORD: &str = "HOME=$PWD perf record -o perf.data -e cpu-clock:u -F 500";
const DWARF: &str = "--call-graph dwarf --user-callchains";
const WHOLE: &str = "_start;__libc_start_main";

fn assert_named(scratch: &Scratch, flags: &str) {
    let folded = scratch.folded(flags);
    assert!(folded.milliseconds("main;in_work") > 50.0, "{flags}: {:?}", folded.0);
    assert!(folded.milliseconds(WHOLE) > 50.0, "{flags}: {:?}", folded.0);
}

#[test]
fn every_form_has_perfs_samples_and_weights() {
    if !have(&["perf", "python3"]) || !have_root() {
        return;
    }
    let scratch = with_counts();
    scratch.run("mkdir all");
    for (name, flags) in [
        ("dwarf", DWARF),
        ("kernel", "-e task-clock --call-graph dwarf,1024"),
        ("chains", "-e task-clock -g"),
        ("user-chains", "-e task-clock -g --user-callchains"),
        ("several", "-e faults/period=7/,task-clock -d --sample-cpu --switch-events"),
        ("leader", "-e '{task-clock,faults}:S' --no-inherit"),
        ("compressed", &format!("-z {DWARF}")),
        ("ids", &format!("--buildid-mmap -k monotonic {DWARF}")),
        ("delayed", "-D 20"),
    ] {
        let command =
            if name == "leader" { "./counts" } else { "sh -c './counts & ./counts; wait'" };
        scratch.run(&format!("{RECORD} -N {flags} -o all/{name} {command}"));
    }
    scratch.run(&format!("{RECORD} {DWARF} -o - ./counts >all/piped"));
    scratch.run(&format!("{RECORD} {DWARF} -z -o - ./counts >piped-compressed"));
    let script = format!("{}/scripts/compare_with_perf.py", env!("CARGO_MANIFEST_DIR"));
    let finished = scratch.try_run(&format!("{script} all"));
    assert_eq!(
        finished.stdout.matches("as in perf").count(),
        10,
        "{}{}",
        finished.stdout,
        finished.stderr
    );

    for file in ["all/dwarf", "all/compressed", "all/ids", "all/piped", "piped-compressed"] {
        assert_named(&scratch, file);
        let through_a_pipe = scratch.run(&format!("cat {file} | rprof script -")).stdout;
        assert_eq!(through_a_pipe, scratch.run(&format!("rprof script {file}")).stdout);
    }
}

#[test]
fn frame_pointer_chains_and_32_bit_programs_are_read() {
    if !have(&["perf"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("cc -O0 -g -static $W/perf/counts.c -o framed");
    scratch.run(&format!("{RECORD} -N -g --user-callchains ./framed"));
    assert!(scratch.folded("").milliseconds("main;in_work") > 50.0);
    scratch.run("cc -m32 -O2 -g -static $W/perf/counts.c -o narrow");
    scratch.run(&format!("{RECORD} -N {DWARF} ./narrow"));
    assert_named(&scratch, "");
}

#[test]
fn a_rebuilt_binary_gives_no_names_but_perfs_copy_does() {
    if !have(&["perf"]) {
        return;
    }
    let scratch = with_counts();
    // The cache would otherwise hold a hard link, which is overwritten along with the file.
    scratch
        .run(&format!("{RECORD} {DWARF} -o cached ./counts && cp -a .debug copy && rm -r .debug"));
    scratch.run(&format!("{RECORD} -N {DWARF} -o listed ./counts"));
    scratch.run(&format!("{RECORD} -NB {DWARF} -o unlisted ./counts"));
    assert_named(&scratch, "unlisted");
    scratch.run("cc -O2 -g -static -Din_work=impostor $W/perf/counts.c -o new && cat new >counts");
    for file in ["cached", "listed", "unlisted"] {
        let report = scratch.run(&format!("HOME=$PWD rprof report {file}")).stdout;
        assert!(!report.contains("impostor") && report.contains("[unknown in counts]"), "{report}");
    }
    let report = scratch.run("mv copy .debug && HOME=$PWD rprof report cached -g").stdout;
    assert!(report.contains("in_work") && report.contains("_start"), "{report}");
}

#[test]
fn another_kernel_is_never_named_from_ours() {
    if !have(&["perf"]) || !have_root() {
        return;
    }
    let scratch = with_counts();
    scratch.run("perf record -o perf.data -N -e faults:k -c 1 -g dd if=/dev/zero of=/dev/null bs=1M count=1");
    assert!(scratch.run("HOME=$PWD rprof script").stdout.contains("do_syscall_64"));
    let ids = scratch.run("perf buildid-list -i perf.data").stdout;
    let id = &ids.lines().find(|line| line.ends_with("[kernel.kallsyms]")).unwrap()[..16];
    let id = u64::from_str_radix(id, 16).unwrap().to_be_bytes();
    let mut bytes = std::fs::read(scratch.path("perf.data")).unwrap();
    for at in 0..bytes.len() {
        bytes[at] ^= u8::from(bytes[at..].starts_with(&id));
    }
    std::fs::write(scratch.path("perf.data"), bytes).unwrap();
    let script = scratch.run("HOME=$PWD rprof script").stdout;
    let mut in_kernel = script.lines().filter(|line| line.contains("kallsyms")).peekable();
    assert!(in_kernel.peek().is_some() && in_kernel.all(|line| line.contains("[unknown]")));
}

#[test]
fn the_file_of_a_killed_recorder_is_read_as_far_as_it_goes() {
    if !have(&["perf"]) {
        return;
    }
    let scratch = with_counts();
    let mut shell = scratch.start("sh -c 'echo ready; while read x; do ./counts; echo done; done'");
    assert_eq!(shell.read_line(), "ready");
    let perf = scratch.start(&format!("env {RECORD} -N {DWARF} -p {}", shell.pid()));
    wait_until("perf has written samples", || {
        shell.write_line("go");
        shell.read_line();
        scratch.path("perf.data").metadata().is_ok_and(|file| file.len() > 1 << 20)
    });
    perf.signal(Signal::SIGKILL);
    perf.finish();
    assert_named(&scratch, "");
    assert!(scratch.run("rprof report").stdout.contains("The recording is unfinished"));
}
