//! What ships beside the commands, and what every later version owes to this one.

use crate::support::{Scratch, workload};

#[test]
fn completions_and_man_pages_know_the_flags() {
    let scratch = Scratch::new();
    let complete = "eval \"$(rprof completions bash)\"; COMP_WORDS=(rprof convert --callg); \
                    COMP_CWORD=2; _rprof rprof --callg convert; echo $COMPREPLY";
    assert_eq!(scratch.run(&format!("bash -c '{complete}'")).stdout, "--callgrind\n");
    let page = scratch.run("rprof man pages && cat pages/rprof-record.1").stdout;
    assert!(page.contains(r"\-\-call\-graph"), "{page}");
}

/// `steps.c`, told `first 30 first 30 second 40 fork 20`, with two events, `--count-calls=first`
/// and `--dump-before=second`. The file must never change.
#[test]
fn a_recording_in_format_1_opens_whole() {
    let scratch = Scratch::new();
    scratch.run("cp $W/../fixtures/format-1.data rprof.data");
    let profile = scratch.recording().0;
    assert!(profile.status.finished);
    assert_eq!((profile.samples.len(), profile.status.duration), (137, 150_303_673));
    assert_eq!(profile.dumps().map(|(_, why)| why).collect::<Vec<_>>(), ["--dump-before=second"]);
    assert_eq!(profile.calls.iter().map(|calls| calls.count).sum::<u64>(), 2);
    assert_script(&scratch, "format-1");
}

/// An ordinary user's recording of a tail call, two folded functions and work in the kernel. The
/// file must never change.
#[test]
fn a_recording_in_format_2_opens_whole() {
    let scratch = Scratch::new();
    scratch.run("cp $W/../fixtures/format-2.data rprof.data");
    assert!(scratch.recording().0.status.finished);
    assert_script(&scratch, "format-2");
}

/// The last three of four switched files, joined. A wait lasts from each into the next, and generated
/// code is named only in the second. The file must never change.
#[test]
fn a_recording_of_segments_opens_whole() {
    let scratch = Scratch::new();
    scratch.run("cp $W/../fixtures/format-2-segments.data rprof.data");
    let profile = scratch.recording().0;
    assert!(profile.status.finished);
    assert_eq!(profile.waits.len(), 3);
    assert_script(&scratch, "format-2-segments");
}

#[test]
fn damage_to_one_segment_leaves_the_others() {
    let whole = std::fs::read(workload("../fixtures/format-2-segments.data")).unwrap();
    let starts = Vec::from_iter(memchr::memmem::find_iter(&whole, &whole[..12]));
    let weight = |file: &[u8]| {
        let loaded = rprof_profile::file::read(file).unwrap();
        (loaded.profile.samples.iter().map(|it| it.weight).sum::<u64>(), loaded.damage)
    };
    for (start, end) in [(starts[0], starts[1]), (starts[1], starts[2])] {
        let mut damaged = whole.clone();
        damaged[start + 40] ^= 1;
        let (left, damage) = weight(&damaged);
        assert_eq!(left, weight(&whole).0 - weight(&whole[start..end]).0);
        let [damage] = &damage[..] else { panic!("{damage:?}") };
        assert!(damage.to_string().ends_with("wrong); the rest of its segment is left out"));
    }
}

fn assert_script(scratch: &Scratch, fixture: &str) {
    let expected =
        std::fs::read_to_string(workload(&format!("../fixtures/{fixture}.txt"))).unwrap();
    let fields = "comm,pid,time,period,event,ip,sym,dso,srcline";
    let script = scratch.run(&format!("rprof script -F {fields}")).stdout;
    assert!(script.split_whitespace().eq(expected.split_whitespace()), "{script}");
}
