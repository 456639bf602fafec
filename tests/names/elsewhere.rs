//! Code that does not come from a whole ELF file that rprof may open.

use std::fs::File;

use rprof_profile::{Library, LibraryKind};
use rprof_symbols::{Binary, DebugFileLocator};
use rprof_unwind::Image;

use super::recording::{AS_NOBODY, Recording, attach, start_ready};
use crate::support::{Scratch, have, have_root, skip, wait_until};

/// Records a program that says "ready" and waits for a line: once launched, and once attached.
fn both_ways(scratch: &Scratch, command: &str, check: impl Fn(Recording)) {
    scratch.run(&format!("rprof record {command}"));
    check(Recording::load(scratch));
    scratch.run("rm rprof.data");
    check(Recording::attached(scratch, "rprof", start_ready(scratch, command)));
}

const IN_PROGRAM: &str = "-rdynamic -fno-ipa-icf $W/names/library.c";
const IN_LIBRARY: &str = "-Wl,--no-as-needed -L. -lwork -Wl,-rpath,$PWD";

fn check_moved(work: &str, flags: &str, memory: &str) {
    let scratch = Scratch::new();
    scratch.run(&format!(
        "gcc -O2 {flags} -fPIC -shared $W/names/library.c -o libwork.so \
         && gcc -O2 {flags} $W/names/moved_text.c {work} -o program"
    ));
    let check = |recording: Recording| {
        recording.assert_calls("main;work;unexported");
        assert!(
            recording.0.frames.iter().all(|it| recording.0.libraries[it.library].path != "[jit]")
        );
    };
    let command = format!("./program {memory}");
    // Only a process that still runs can show that its library was not replaced.
    let mut recorder = start_ready(&scratch, &format!("rprof record {command}"));
    if work == IN_LIBRARY {
        wait_until("the start is recorded", || {
            scratch.load("rprof.data").is_some_and(|it| it.profile.status.duration > 1_000_000_000)
        });
    }
    recorder.write_line("");
    recorder.finish();
    check(Recording::load(&scratch));
    scratch.run("rm rprof.data");
    check(Recording::attached(&scratch, "rprof", start_ready(&scratch, &command)));
}

table! { check_moved:
    text_in_anonymous_memory ["gcc"] IN_PROGRAM, "", "anonymous";
    text_in_a_memfd ["gcc"] IN_PROGRAM, "", "memfd";
    text_that_begins_with_the_elf_header ["gcc"] IN_PROGRAM, "-Wl,-z,noseparate-code", "anonymous";
    such_text_in_a_memfd ["gcc"] IN_PROGRAM, "-Wl,-z,noseparate-code", "memfd";
    text_that_shares_its_pages ["gcc", "ld.lld"] IN_PROGRAM, "-fuse-ld=lld", "anonymous";
    the_text_of_a_library ["gcc"] IN_LIBRARY, "", "anonymous";
}

#[test]
fn generated_code_gets_no_names_from_a_library_that_was_there() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(
        "gcc -O2 $W/names/plugins.c -o program && gcc -O2 -fPIC -shared $W/names/library.c -o plugin.so \
         && echo ./plugin.so generate | rprof record ./program",
    );
    let folded = Recording::load(&scratch).folded();
    assert!(folded.contains(";main;generate;") && !folded.contains("generate;work"), "{folded}");
}

fn check_embedded(outer: &str, flags: &str) {
    let scratch = Scratch::new();
    let build =
        format!("gcc -O2 -g {flags} -fPIC -shared -nostdlib -e work $W/names/freestanding.c");
    scratch.run(&format!(
        "gcc -O2 $W/names/embedded.c -o program && {build} -DLEAF=one -o 1 && {build} -DLEAF=two -o 2 \
         && {outer} > outer && truncate -s 64K outer 1 && cat outer 1 2 > archive"
    ));
    both_ways(&scratch, "./program archive 65536 131072", |recording| {
        recording.assert_calls("main;work;one");
        recording.assert_calls("main;work;two");
        assert_eq!(
            recording.0.libraries[recording.functions("two")[0].library].name(),
            "archive!0x20000"
        );
    });
}

table! { check_embedded:
    elf_files_in_an_archive ["gcc"] "echo PK", "";
    elf_files_without_build_ids_in_an_archive ["gcc"] "echo PK", "-Wl,--build-id=none";
    elf_files_at_the_end_of_a_program ["gcc"] "cat program", "";
}

fn check_private_mount(flags: &str) {
    if !have_root() {
        return;
    }
    if File::open("/dev/fuse").is_err() {
        return skip("there is no FUSE");
    }
    let scratch = Scratch::new();
    scratch.run(&format!(
        "mkdir files mounted && cd files && gcc -O2 -g {flags} $W/names/chain.c -o program \
         && objcopy --only-keep-debug program program.debug \
         && objcopy -S --add-gnu-debuglink program.debug program"
    ));
    // The capabilities stand in for a set-user-ID fusermount.
    let script = format!(
        "may=+sys_admin,+dac_override
         {AS_NOBODY} --inh-caps $may --ambient-caps $may bindfs --no-allow-other files mounted
         ls mounted && exit 1
         rprof record {AS_NOBODY} env mounted/program"
    );
    scratch.run(&format!(
        "timeout 30 unshare --mount --pid --mount-proc --kill-child sh -ec '{script}'"
    ));
    Recording::load(&scratch).assert_chain_with_lines("chain.c");
}

table! { check_private_mount:
    a_mount_that_only_its_owner_can_read ["gcc", "bindfs", "setpriv", "unshare"] "";
    such_a_mount_without_build_ids ["gcc", "bindfs", "setpriv", "unshare"] "-Wl,--build-id=none";
}

/// The target's user has put a link where the debug file is looked for.
fn check_debug_link(owner: u32, is_read: bool) {
    if !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!(
        "gcc -O2 -g $W/names/chain.c -o full && strip full -o program && mkdir -m 700 private \
         && mv full private/program.debug && chown -R {owner} private \
         && {AS_NOBODY} ln -s private .debug"
    ));
    let mut target = start_ready(&scratch, &format!("{AS_NOBODY} ./program wait"));
    let recorder = attach(&scratch, "rprof", target.pid());
    target.write_line("");
    recorder.finish();
    assert_eq!(Recording::load(&scratch).folded().contains(";leaf;"), is_read);
}

table! { check_debug_link:
    a_users_link_to_roots_debug_file_is_not_followed ["gcc", "setpriv"] 0, false;
    a_link_to_the_users_own_is ["gcc", "setpriv"] 65534, true;
}

#[test]
fn call_frames_come_from_a_debug_file_before_any_walk() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(
        "gcc -O2 -g -fno-asynchronous-unwind-tables $W/names/chain.c -o full && strip full -o program \
         && mkdir symbols && objcopy --only-keep-debug full symbols/program.debug",
    );
    let path = scratch.path("program");
    let id = Binary::from_file(&File::open(&path).unwrap()).unwrap().build_id().cloned();
    let library = Library::new(path.to_str().unwrap(), LibraryKind::Binary, id);
    let debug_dirs = vec![scratch.path("symbols")];
    let binary = DebugFileLocator { debug_dirs, ..Default::default() }.binary(&library).unwrap();
    scratch.run("rm -r symbols");
    assert!(binary.debug_frame().is_some());
}
