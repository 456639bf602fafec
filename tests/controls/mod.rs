//! Callgrind's controls. Where Callgrind has the same, both run one phased program.

mod counts;
mod kept;
mod outside;
mod record;
mod safety;
mod stand_in;
mod tail_calls;
mod triggers;
mod waiting;

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use crate::support::{Running, Scratch, have};

const CALLGRIND: &str = "valgrind -q --tool=callgrind";
const RPROF: &str = "rprof --tool=callgrind -q";

/// A directory with `./phased` and its plugin.
fn phased(flags: &str) -> Option<Scratch> {
    static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    have(&["g++", "valgrind"]).then(|| {
        let scratch = Scratch::new();
        let mut built = BUILT.lock().unwrap();
        let archive = built.entry(flags.to_owned()).or_insert_with(|| {
            scratch.run(&format!("g++ -O2 -pthread {flags} -o phased $W/controls/phased.cc"));
            scratch.run("gcc -O2 -shared -fPIC -o plugin.so $W/controls/plugin.c");
            scratch.run("tar cf built.tar phased plugin.so");
            fs::read(scratch.path("built.tar")).unwrap()
        });
        fs::write(scratch.path("built.tar"), archive).unwrap();
        scratch.run("tar xf built.tar");
        scratch
    })
}

fn has_kernel(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    version >= vec![major, minor]
}

/// Whether there are probes beyond the debug registers. If not, the test is skipped.
fn have_uprobes() -> bool {
    let is_recent = has_kernel(6, 10);
    if !is_recent {
        crate::support::skip("the kernel is older than 6.10");
    }
    is_recent && crate::support::have_root()
}

/// The name and text of each file whose name begins with `callgrind.out`.
fn files(scratch: &Scratch) -> BTreeMap<String, String> {
    let names = fs::read_dir(scratch.path("")).unwrap().map(|it| it.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap());
    let names = names.filter(|name| name.starts_with("callgrind.out"));
    names.map(|name| (name.clone(), fs::read_to_string(scratch.path(&name)).unwrap())).collect()
}

/// Describes each part of each file by its number, trigger and phases, and removes the files.
/// `pid` is called `PID`, and any other `CHILD`.
fn take_parts(scratch: &Scratch, pid: u32) -> Vec<String> {
    let mut parts = Vec::new();
    for (name, text) in files(scratch) {
        fs::remove_file(scratch.path(&name)).unwrap();
        let name = name.strip_prefix("callgrind.out.").unwrap();
        let rest = name.trim_start_matches(|it: char| it.is_ascii_digit());
        let owner = match &name[..name.len() - rest.len()] {
            "" => "",
            number if number == pid.to_string() => "PID",
            _ => "CHILD",
        };
        if text.is_empty() {
            parts.push(format!("{owner}{rest} is empty"));
        }
        for part in text.split("\npart: ").skip(1) {
            let number = part.lines().next().unwrap();
            let trigger = part.lines().find_map(|it| it.strip_prefix("desc: Trigger: ")).unwrap();
            let phases: String =
                ('a'..='f').filter(|it| part.contains(&format!(") phase_{it}"))).collect();
            parts
                .push(format!("{owner}{rest} #{number} {trigger}: {phases}").trim_end().to_owned());
        }
    }
    parts.sort();
    parts
}

/// Starts a tool, lets `meanwhile` work on it, and gives its status, its output and its parts.
fn outcome(
    scratch: &Scratch,
    line: &str,
    meanwhile: impl FnOnce(&mut Running),
) -> (Option<i32>, String, Vec<String>) {
    let mut running = scratch.start(line);
    let pid = running.pid();
    meanwhile(&mut running);
    let finished = running.finish();
    assert_eq!(finished.stderr, "", "{line}");
    (finished.code, finished.stdout, take_parts(scratch, pid))
}

/// Checks that Callgrind and rprof both make the `expected` parts, and that the program does the
/// same under both.
#[track_caller]
fn agree(scratch: &Scratch, arguments: &str, expected: &[&str]) {
    let callgrind = outcome(scratch, &format!("{CALLGRIND} {arguments}"), |_| ());
    assert_eq!(callgrind.2, expected, "Callgrind: {arguments}");
    assert_eq!(outcome(scratch, &format!("{RPROF} {arguments}"), |_| ()), callgrind, "{arguments}");
}

/// What a tool has left in the directory for its clients.
fn leftovers(scratch: &Scratch) -> String {
    scratch.run("ls -A | grep -E 'vgdb|rprof-' || true").stdout
}

/// Runs `command` when the program has come to a `wait`, and then lets the program go on.
fn at_wait(scratch: &Scratch, running: &mut Running, command: &str) -> String {
    assert_eq!(running.read_line(), "waiting");
    let output = scratch.run(&command.replace("$PID", &running.pid().to_string())).stdout;
    running.write_line("");
    output
}

/// Starts `rprof record`, and gives the profiled pid once it can be controlled.
fn record(scratch: &Scratch, arguments: &str) -> (Running, u32) {
    let running = scratch.start(&format!("rprof record -q {arguments}"));
    let mut list = String::new();
    crate::support::wait_until("the recording is listed", || {
        list = scratch.try_run(&format!("rprof control {} list", running.pid())).stdout;
        !list.is_empty()
    });
    (running, list.lines().nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap())
}

fn is_stopped(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") T "))
}

/// Stops a recorder, as a busy machine may.
fn stall(recorder: &Running) {
    recorder.signal(nix::sys::signal::Signal::SIGSTOP);
    crate::support::wait_until("rprof has stopped", || is_stopped(recorder.pid()));
}
