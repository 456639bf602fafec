//! Binaries that are not, or not for long, at the path that the kernel reports.

use super::recording::{AS_NOBODY, Recording, attach, start_ready};
use super::symbols::BUILD_LIBRARY;
use crate::support::{Scratch, have, have_root};

const BUILD: &str = "gcc -O2 -g $W/names/chain.c -o program";

/// `before` and `during` change the files, as the program waits.
fn check(flags: &str, before: &str, during: &str) {
    let scratch = Scratch::new();
    scratch.run(&format!("{BUILD} {flags}"));
    let mut target = start_ready(&scratch, "./program wait");
    let rebuild = format!("rebuild() {{ {BUILD} {flags} -DLEAF=wrong; }}");
    scratch.run(&format!("{rebuild}; {before}"));
    let recorder = attach(&scratch, "rprof", target.pid());
    scratch.run(&format!("{rebuild}; {during}"));
    target.write_line("");
    recorder.finish();
    Recording::load(&scratch).assert_calls("main;outer;middle;leaf");
}

table! { check:
    deleted_before ["gcc"] "", "rm program", "true";
    deleted_during ["gcc"] "", "true", "rm program";
    rebuilt_before ["gcc"] "", "rebuild", "true";
    rebuilt_during ["gcc"] "", "true", "rebuild";
    rebuilt_without_build_id ["gcc"] "-Wl,--build-id=none", "rebuild", "true";
    replaced_by_a_fifo ["gcc"] "", "rm program && mkfifo program", "true";
}

/// An ordinary user cannot open `/proc/PID/map_files`.
fn check_as_user(build: &str, command: &str, calls: &str) {
    if !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("{BUILD_LIBRARY} && {build} && cp $(command -v rprof) ."));
    let target = start_ready(&scratch, &format!("{AS_NOBODY} {command}"));
    scratch.run("rm program libwork.so");
    Recording::attached(&scratch, &format!("{AS_NOBODY} ./rprof"), target).assert_calls(calls);
}

table! { check_as_user:
    a_deleted_library_is_read_from_memory ["gcc", "setpriv"] "true", "./program wait", "main;work;exported";
    so_is_one_that_lld_packed ["gcc", "ld.lld", "setpriv"]
        "gcc -O2 -fuse-ld=lld -fPIC -shared $W/names/library.c -o libwork.so", "./program wait", "main;work;exported";
    a_library_in_a_memfd ["gcc", "setpriv"]
        "gcc -O2 $W/names/memfd.c -o program", "./program libwork.so", "main;work;unexported";
}

#[test]
fn debug_files_are_found_in_the_targets_mount_namespace() {
    if !have(&["gcc", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("{BUILD} -Wl,--build-id=0x0123456789abcdef && mkdir inside"));
    let script = "mount -t tmpfs none inside && mount -t tmpfs none /usr/lib/debug \
        && mkdir -p /usr/lib/debug/.build-id/01 && strip program -o inside/program \
        && mv program /usr/lib/debug/.build-id/01/23456789abcdef.debug && exec inside/program wait";
    let target = start_ready(&scratch, &format!("unshare --mount sh -c '{script}'"));
    Recording::attached(&scratch, "rprof", target).assert_chain_with_lines("chain.c");
}

#[test]
fn a_file_on_overlayfs_is_known_by_its_inode() {
    if !have(&["gcc", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("{BUILD} -Wl,--build-id=none && mkdir lower upper merged"));
    scratch.run(
        "unshare --mount sh -c 'mount -t tmpfs none lower && cp program lower \
         && mount -t overlay none -o lowerdir=upper:lower merged && rprof record merged/program'",
    );
    Recording::load(&scratch).assert_chain_with_lines("chain.c");
}

#[test]
fn a_library_that_is_overwritten_in_place_lends_no_names() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!(
        "{BUILD_LIBRARY} && gcc -O2 -Dexported=wrong -Dunexported=worse -fPIC -shared $W/names/library.c -o other.so"
    ));
    scratch.run(
        "rprof record sh -c './program; cat other.so > libwork.so; sleep 0.2; : > libwork.so'",
    );
    let folded = Recording::load(&scratch).folded();
    assert!(!folded.contains("wrong") && !folded.contains("worse"), "{folded}");
}
