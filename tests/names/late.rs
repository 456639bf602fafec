//! Debug files that arrive after the recording: from directories, or from debuginfod.

use std::net::TcpListener;

use super::recording::Recording;
use crate::support::{Scratch, have, have_root};

const ID: &str = "0123456789abcdef0123456789abcdef01234567";

/// Makes a stripped `program`, and `full`, from which it was stripped.
fn build(scratch: &Scratch) {
    scratch.run(&format!(
        "gcc -O2 -g -Wl,--build-id=0x{ID} $W/names/chain.c -o full && strip full -o program && mkdir later"
    ));
}

fn check(deliver: &str, option: &str, calls: &str) {
    let scratch = Scratch::new();
    build(&scratch);
    scratch.run(&format!("rprof record ./program && rm program && {deliver}"));
    let folded = scratch.run(&format!("rprof convert --folded -o - {option} later")).stdout;
    match calls {
        "" => assert!(!folded.contains("outer") && folded.contains("program"), "{folded}"),
        _ => assert!(folded.contains(calls), "{folded}"),
    }
}

table! { check:
    by_build_id ["gcc"]
        &format!("mkdir -p later/.build-id/01 && objcopy --only-keep-debug full later/.build-id/01/{}.debug", &ID[2..]),
        "--debug-dir", "main;outer;middle;leaf";
    by_name ["gcc"] "objcopy --only-keep-debug full later/program.debug", "--debug-dir", "main;outer;middle;leaf";
    symbols_alone ["gcc"] "strip -g full -o later/program", "--debug-dir", "main;outer;leaf";
    in_a_copy_of_the_file_system ["gcc"] "mkdir -p later$PWD && cp full later$PWD/program", "--symfs", "main;outer;middle;leaf";
    never_from_another_build ["gcc"] "gcc -O2 -g $W/names/chain.c -o later/program", "--debug-dir", "";
}

/// Runs `commands` beside a server of the directory `later`, in a network of their own.
fn with_debuginfod(scratch: &Scratch, commands: &str) -> String {
    let script = format!(
        "ip link set lo up
         debuginfod -d :memory: -p 8002 -c 2 -C2 -F later 2> server.log &
         export DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/cache
         until curl -sf --noproxy 127.0.0.1 -o /dev/null $DEBUGINFOD_URLS/buildid/{ID}/debuginfo; do sleep 0.1; done
         {commands}"
    );
    let isolated = "timeout 100 unshare --net --pid --mount-proc --kill-child";
    scratch.run(&format!("NO_PROXY=127.0.0.1 {isolated} sh -ec '{script}'")).stdout
}

#[test]
fn record_asks_debuginfod_and_leaves_the_file_in_the_usual_cache() {
    if !have(&["gcc", "dwz", "debuginfod", "curl", "ip", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch);
    // The shared file is not where the link says, so it has to be fetched too.
    scratch
        .run("cp full twin && dwz -m later/shared -M /nowhere/shared full twin && mv full later");
    let find = format!("DEBUGINFOD_URLS=http://127.0.0.1:1 debuginfod-find debuginfo {ID}");
    let wait = "ID=$(readelf -n later/shared | sed -n \"s/.*Build ID: //p\")
        until curl -sf --noproxy 127.0.0.1 -o /dev/null $DEBUGINFOD_URLS/buildid/$ID/debuginfo; do sleep 0.1; done";
    let found = with_debuginfod(&scratch, &format!("{wait}; rprof record ./program; {find}"));
    Recording::load(&scratch).assert_chain_with_lines("chain.c");
    assert_eq!(found.trim(), scratch.path(&format!("cache/{ID}/debuginfo")).to_str().unwrap());
}

#[test]
fn reading_a_recording_asks_debuginfod() {
    if !have(&["gcc", "debuginfod", "curl", "ip", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch);
    scratch.run("rprof record ./program && rm program && mv full later");
    let folded = with_debuginfod(&scratch, "rprof convert --folded -o -");
    assert!(folded.contains("main;outer;middle;leaf"), "{folded}");
}

#[test]
fn a_silent_server_is_given_up_on() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let finished = scratch.run(&format!(
        "NO_PROXY=127.0.0.1 DEBUGINFOD_URLS=http://{} DEBUGINFOD_TIMEOUT=1 DEBUGINFOD_CACHE_PATH=cache \
         timeout 100 rprof record ./program",
        server.local_addr().unwrap()
    ));
    assert_eq!(
        finished.stderr.matches("could not fetch debug info").count(),
        1,
        "{}",
        finished.stderr
    );
    Recording::load(&scratch).assert_calls("[stripped];[stripped];[stripped]");
}
