//! Files are closed soon after their last use, and their names are kept.

use std::fs;

use super::recording::{AS_NOBODY, Recording, attach, start_ready};
use crate::support::{Running, Scratch, have, have_root, wait_until};

const PLUGIN: &str = "gcc -O2 -g -fPIC -shared $W/names/library.c";

/// What a process has mapped or open.
fn held_by(process: &Running) -> String {
    let pid = process.pid();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let opened = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    let opened: String = opened.map(|path| format!("{}\n", path.display())).collect();
    opened + &fs::read_to_string(format!("/proc/{pid}/maps")).unwrap()
}

fn check_dlclose(user: &str, flags: &str) {
    if !user.is_empty() && !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!(
        "gcc -O2 $W/names/plugins.c -o program && {PLUGIN} {flags} -o plugin.so && cp $(command -v rprof) . \
         && objcopy --only-keep-debug plugin.so plugin.dbg && objcopy -S --add-gnu-debuglink plugin.dbg plugin.so"
    ));
    let mut target = start_ready(&scratch, &format!("{user} ./program"));
    let recorder = attach(&scratch, &format!("{user} ./rprof"), target.pid());
    for _ in 0..2 {
        let samples = || {
            let loaded = scratch.load("rprof.data");
            loaded.map_or(0, |it| {
                crate::support::Recording(it.profile).samples_in("unexported").count()
            })
        };
        let before = samples();
        target.write_line("./plugin.so");
        assert_eq!(target.read_line(), "ready");
        wait_until("the plugin has named samples", || samples() > before);
        wait_until("its files are closed", || !held_by(&recorder).contains("/plugin."));
    }
    target.finish();
    recorder.finish();
    let recording = Recording::load(&scratch);
    recording.assert_calls("main;work;unexported");
    assert_eq!(recording.0.libraries.iter().filter(|it| it.name() == "plugin.so").count(), 1);
    assert_eq!(recording.functions("unexported").len(), 1);
}

table! { check_dlclose:
    after_dlclose ["gcc"] "", "";
    after_dlclose_without_a_build_id ["gcc"] "", "-Wl,--build-id=none";
    after_dlclose_as_an_ordinary_user ["gcc", "setpriv"] AS_NOBODY, "";
}

#[test]
fn programs_that_were_built_run_and_deleted() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    let script = "for name in one two three; do gcc -O2 -g -DLEAF=$name $W/names/chain.c -o passing \
        && ./passing && read line && rm passing; done; echo deleted; read line";
    let mut recorder = scratch.start(&format!("rprof record sh -c '{script}'"));
    for name in ["one", "two", "three"] {
        scratch.wait_for_samples_in(name);
        recorder.write_line("");
    }
    assert_eq!(recorder.read_line(), "deleted");
    wait_until("they are closed", || !held_by(&recorder).contains("/passing"));
}

#[test]
fn a_library_that_is_mapped_stays_open_however_long_it_rests() {
    if !have(&["gcc", "setpriv"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("{} && cp $(command -v rprof) .", super::symbols::BUILD_LIBRARY));
    // Once the other program is closed, so would the library be.
    let script = "cp /bin/sleep other; ./other 0.2 && echo ready; ./program wait";
    let mut recorder = scratch.start(&format!("{AS_NOBODY} ./rprof record sh -c '{script}'"));
    assert_eq!([recorder.read_line(), recorder.read_line()], ["ready"; 2]);
    wait_until("the library is open", || held_by(&recorder).contains("/libwork.so"));
    scratch.run("rm libwork.so");
    wait_until("the other is closed", || !held_by(&recorder).contains("/other"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    recorder.write_line("");
    recorder.finish();
    Recording::load(&scratch).assert_calls("main;work;unexported");
}

#[test]
fn the_target_can_unmount() {
    if !have(&["gcc", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("mkdir mounted && gcc -O2 -g $W/names/chain.c -o program");
    let script = "mount -t tmpfs none mounted && cp program mounted && mounted/program \
        && until grep -q leaf folded; do rprof convert --folded -o - > folded; sleep 0.1; done \
        && until umount mounted; do sleep 0.1; done";
    scratch.run(&format!("timeout 100 unshare --mount rprof record sh -c '{script}'"));
    Recording::load(&scratch).assert_chain_with_lines("chain.c");
}

#[test]
fn a_mount_namespace_ends_with_its_processes_though_others_share_its_libraries() {
    if !have(&["gcc", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(super::symbols::BUILD_LIBRARY);
    let script = "unshare --mount ./program wait; ./program wait";
    let mut recorder = scratch.start(&format!("rprof record sh -c '{script}'"));
    assert_eq!(recorder.read_line(), "ready");
    wait_until("the namespace is held", || held_by(&recorder).contains("mnt:["));
    recorder.write_line("");
    assert_eq!(recorder.read_line(), "ready");
    wait_until("it is not", || !held_by(&recorder).contains("mnt:["));
    recorder.write_line("");
    recorder.finish();
    let recording = scratch.recording();
    let pids = recording.samples_in("unexported").map(|it| recording.0.threads[it.thread].pid);
    assert_eq!(std::collections::BTreeSet::from_iter(pids).len(), 2);
}
