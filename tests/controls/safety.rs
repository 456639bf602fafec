//! Other users, files that are in the way, and clients that misbehave.

use std::io::Write;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use super::*;
use crate::support::{have_root, wait_until};

#[test]
fn another_user_cannot_control_a_recording() {
    let Some(scratch) = &(have(&["callgrind_control"]) && have_root()).then(Scratch::new) else {
        return;
    };
    let Some(user) = scratch.as_ordinary_user() else { return };
    let (_running, pid) = record(scratch, "cat");
    scratch.run(&format!("{user} callgrind_control -d {pid}"));
    // Nor does it help if the socket's mode lets everybody in.
    for mode in [600, 666] {
        let line = format!("chmod {mode} rprof-control-*; {user} ./rprof control {pid} dump");
        assert_eq!(scratch.try_run(&line).code, Some(1));
    }
    assert_eq!(files(scratch).len(), 0);
}

#[test]
fn links_at_the_names_that_can_be_guessed_are_not_followed() {
    let Some(scratch) = &have(&["callgrind_control"]).then(Scratch::new) else { return };
    let target = scratch.start("cat");
    let pid = target.pid();
    let names = ["from-vgdb-to", "to-vgdb-from", "shared-mem-vgdb"]
        .map(|kind| format!("vgdb-pipe-{kind}-{pid}-by-u-on-h"));
    let names = format!("{} callgrind.out.{pid} callgrind.out.{pid}.1", names.join(" "));
    scratch
        .run(&format!("echo kept > precious; for name in {names}; do ln -s precious $name; done"));
    let running = scratch.start(&format!("env LOGNAME=u HOST=h rprof record -p {pid}"));
    wait_until("it is listed", || scratch.run("callgrind_control").stdout.starts_with("PID"));
    scratch.run(&format!("LOGNAME=u HOST=h callgrind_control -d {pid}"));
    drop(target);
    running.finish();
    assert_eq!(scratch.run("cat precious").stdout, "kept\n");
    assert_eq!((take_parts(scratch, pid).len(), leftovers(scratch)), (2, String::new()));
}

#[test]
fn combined_dumps_are_not_appended_through_a_link() {
    let Some(scratch) = &phased("").filter(|_| have_root()) else { return };
    let Some(user) = scratch.as_ordinary_user() else { return };
    scratch.run("echo kept > precious; chmod 600 precious; mkdir theirs; chown 65534 theirs");
    // Root makes the hard link, as anyone can without fs.protected_hardlinks.
    let fifo = format!("rm theirs/out && {user} mkfifo theirs/out");
    for link in
        [&format!("{user} ln -sf ../precious theirs/out"), "ln -f precious theirs/out", &fifo]
    {
        let options = "--combine-dumps=yes --callgrind-out-file=theirs/out";
        let mut running = scratch.start(&format!("{RPROF} {options} ./phased a wait b"));
        at_wait(scratch, &mut running, &format!("rprof control $PID dump && {link}"));
        assert!(running.finish().stderr.contains("cannot write theirs/out: "));
        assert_eq!(scratch.run("rm theirs/out; cat precious").stdout, "kept\n");
    }
}

#[test]
fn no_output_goes_through_another_users_link() {
    let Some(scratch) = &have_root().then(Scratch::new) else { return };
    let Some(user) = scratch.as_ordinary_user() else { return };
    scratch.run("mkdir -m 700 private; echo kept > private/out; mkdir theirs; chown 65534 theirs");
    scratch.run("printf 'events: A\\nfn=f\\n1 2\\n' > in; ln -s theirs/file indirect");
    scratch.run(&format!(
        "cd theirs; {user} sh -c 'ln -s ../private/out file; ln -s ../private folder; ln -s . here'"
    ));
    for path in ["theirs/file", "theirs/folder/out", "theirs/folder/new", "indirect"] {
        for command in [
            format!("convert --folded in -o {path}"),
            format!("convert --callgrind in -o {path}"),
            format!("stat -o {path} true"),
            format!("--tool=callgrind --log-file={path} true"),
            format!("--tool=callgrind --callgrind-out-file={path} true"),
        ] {
            let said = scratch.try_run(&format!("rprof {command}")).stderr;
            assert!(said.contains("is a link that user 65534 controls"), "{command}: {said}");
        }
    }
    assert_eq!(scratch.run("ls -A private; cat private/out").stdout, "out\nkept\n");

    // One's own links still work, and so do theirs to their own folders.
    scratch.run("ln -s private/out own");
    for path in ["own", "theirs/here/out"] {
        let line = format!("rprof convert --folded in -o {path}; test -L own && cat {path}");
        assert_eq!(scratch.run(&line).stdout, "f 2\n");
    }
    assert_eq!(scratch.run("rprof convert --folded in -o /dev/stdout").stdout, "f 2\n");
    assert_eq!(scratch.run("rprof convert --folded in -o /dev/stdout >f; cat f").stdout, "f 2\n");
}

#[test]
fn a_killed_recorder_leaves_nothing_and_its_program_goes_on() {
    let Some(scratch) = &phased("") else { return };
    let options = "--dump-before=plugin_entry '--count-calls=leaf_*'";
    let (mut running, _) =
        record(scratch, &format!("{options} ./phased wait plugin seldom fork[ ]"));
    assert_eq!(running.read_line(), "waiting");
    running.signal(Signal::SIGKILL);
    wait_until("its files are gone", || leftovers(scratch).is_empty());
    assert_eq!(running.finish().stdout, "child 0\n");
}

#[test]
fn a_program_that_is_being_held_goes_on_when_its_recorder_is_killed() {
    let Some(scratch) = &phased("") else { return };
    let (mut running, pid) =
        record(scratch, "--dump-before=plugin_entry ./phased orphan wait reloads");
    assert_eq!(running.read_line(), "waiting");
    stall(&running);
    running.write_line("");
    wait_until("the program is held", || is_stopped(pid));
    running.signal(Signal::SIGKILL);
    wait_until("the program goes on", || !is_stopped(pid));
    running.finish();
}

#[test]
fn clients_that_hang_die_or_send_rubbish_cost_nothing() {
    let Some(scratch) = &phased("") else { return };
    let (mut running, pid) = record(scratch, "./phased wait a b wait c");
    let socket = scratch.path(scratch.run("ls rprof-control-*").stdout.trim());
    let connect = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(&socket).unwrap();
        stream.write_all(bytes).ok();
        stream
    };
    let _hanging = [connect(b""), connect(b"{\"dump\""), connect(b"\"status\"\n")];
    drop([&b"\xff\0\n"[..], &[b'['; 100_000], b"\"status\"\n"].map(connect));
    let fifo = format!("vgdb-pipe-from-vgdb-to-{pid}-*");
    // The last asks for the status, and is gone before the answer.
    for rubbish in
        ["head -c 100000 phased", "printf '$qRcmd,64'", "printf '$qRcmd,737461747573#a3'"]
    {
        scratch.run(&format!("{rubbish} > $(echo {fifo})"));
    }
    at_wait(scratch, &mut running, "true");
    at_wait(scratch, &mut running, &format!("callgrind_control -d {pid}"));
    running.finish();
    assert_eq!(take_parts(scratch, pid), ["PID #2 Program termination: c", "PID.1 #1 dump: ab"]);
}
