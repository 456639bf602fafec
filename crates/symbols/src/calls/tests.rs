use std::process::Command;
use std::sync::{Arc, LazyLock};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use rprof_profile::*;

use crate::{Binary, DebugFileLocator, SymbolSource, Symbolizer};

/// `entry` calls `first`, which jumps to `second`, which jumps to one of two folded functions.
const SOURCE: &str = "
    volatile int effect;
    static __attribute__((noinline)) void castor(void) { effect = 1; effect = 2; }
    static __attribute__((noinline)) void pollux(void) { effect = 1; effect = 2; }
    void second(void) { effect = 3; pollux(); }
    void first(void) { effect = 4; second(); }
    void entry(void) { castor(); first(); effect = 5; }";

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.c"), SOURCE).unwrap();
    let flags = "-O2 -g -fPIC -shared -nostartfiles -Wl,-z,noseparate-code,-z,norelro a.c";
    let status = Command::new("cc").args(flags.split(' ')).current_dir(&directory).status();
    assert!(status.unwrap().success());
    std::fs::read(directory.path().join("a.out")).unwrap()
});

/// A profile with a stack from each address of the library's code to each fourth one.
fn all_stacks(bytes: Vec<u8>, root: Root) -> Option<Profile> {
    let file = ElfFile64::<LittleEndian>::parse(&LIBRARY[..]).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let code = text.address()..text.address() + text.size();
    let library = LibraryId::new(0);
    let at = |kind| move |address| Frame { library, address, kind };
    let mut frames = Vec::from_iter(code.clone().chain([0, u64::MAX]).map(at(FrameKind::Return)));
    let callers = frames.len();
    frames.extend(code.step_by(4).map(at(FrameKind::Interrupted)));
    let mut stacks = StackInterner::default();
    for caller in 0..callers {
        let parent = stacks.intern(root.stack(), caller.into());
        (callers..frames.len()).for_each(|callee| _ = stacks.intern(parent, callee.into()));
    }
    let stacks = stacks.take_new();

    let binary = Arc::new(Binary::from_bytes(bytes).ok()?);
    let mut symbolizer =
        Symbolizer::new(DebugFileLocator { debuginfod: None, ..Default::default() }, 0);
    symbolizer.add_library(
        library,
        SymbolSource::Binary { binary, path: "/nowhere".into(), process: None },
    );
    let numbered = Vec::from_iter((0..).map(FrameId::new).zip(frames.clone()));
    let names = symbolizer.name_stacks(&numbered, &stacks, vec![vec![library]]);

    let mut profile = Profile::default();
    let libraries = Record::Libraries(vec![Library::new("", LibraryKind::Binary, None)]);
    for record in [libraries, Record::Frames(frames), Record::Stacks(stacks), Record::Names(names)]
    {
        profile.apply(record).unwrap();
    }
    profile.rewrite_stacks();
    Some(profile)
}

/// The restored frames of each stack that has any, innermost first.
fn restored(root: Root) -> std::collections::BTreeSet<Vec<String>> {
    let profile = all_stacks(LIBRARY.clone(), root).unwrap();
    let name = |frame| {
        let function = profile.locations_of(frame).last()?.function;
        let symbol = profile.functions[function].symbol.clone();
        symbol.filter(|_| profile.frames[frame].kind.is_tail_call())
    };
    let stacks = profile.stacks.iter();
    let names = stacks.map(|(id, _)| Vec::from_iter(profile.stacks.frames(id).filter_map(name)));
    names.filter(|names| !names.is_empty()).collect()
}

#[test]
fn a_stack_that_may_lack_frames_gets_only_the_function_that_was_called() {
    assert_eq!(Vec::from_iter(restored(Root::Whole)), [&["first"][..], &["second", "first"]]);
    assert_eq!(Vec::from_iter(restored(Root::Unchecked)), [["first"]]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(500))]

    #[test]
    fn damage_never_causes_a_panic(
        edits in prop::collection::vec(
            (any::<Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9usize),
            1..12,
        ),
    ) {
        let mut bytes = LIBRARY.clone();
        for (at, byte, count) in edits {
            let at = at.index(bytes.len() - count);
            bytes[at..at + count].fill(byte);
        }
        all_stacks(bytes, Root::Whole);
    }
}
