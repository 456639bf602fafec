//! The library as a program uses it.

use rprof_api::{Error, Filter, FormatError, LoadOptions, Mismatch, Profile, Recording};
use rprof_profile::testing::{self, PERIOD};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/format-1.data");

fn recording() -> Recording {
    let stacks = "main;parse;memcpy@libc.so 10 \n main;eval;eval 60 \n main;eval;memcpy@libc.so 30
                  calls main;eval 7 \n event page-faults \n main;parse 5";
    testing::profile(stacks).into()
}

fn open(contents: &[u8]) -> Result<Recording, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    Recording::open(&file)
}

#[test]
fn functions_come_by_self_cost_and_recursion_counts_once() {
    let functions = recording().functions();
    let shares = functions.iter().map(|it| (&*it.name, it.self_share, it.inclusive_share));
    let expected =
        [("eval", 0.6, 0.9), ("memcpy", 0.4, 0.4), ("main", 0.0, 1.0), ("parse", 0.0, 0.1)];
    assert_eq!(Vec::from_iter(shares), expected);
    assert_eq!((&*functions[1].library, functions[1].self_cost), ("libc.so", 40 * PERIOD));
}

#[test]
fn callers_and_callees_have_costs_and_any_counts() {
    let callers = recording().callers("mem*").unwrap();
    assert!(callers.iter().map(|it| (&*it.name, it.share)).eq([("eval", 0.3), ("parse", 0.1)]));
    let callees = recording().callees("main").unwrap();
    assert!(
        callees.iter().map(|it| (&*it.name, it.calls)).eq([("eval", Some(7)), ("parse", None)])
    );
    assert!(matches!(recording().callers("absent"), Err(Error::NoSuchFunction(_))));
}

#[test]
fn a_filter_picks_the_event_and_a_wrong_one_changes_nothing() {
    let mut recording = recording();
    let of_event = |name: &str| Filter { events: vec![name.into()], ..Filter::default() };
    recording.select(of_event("page-faults")).unwrap();
    assert!(matches!(recording.select(of_event("cycles")), Err(Error::Filter(Mismatch::Event(_)))));
    assert_eq!((&*recording.event().unwrap().name, recording.total()), ("page-faults", 5 * PERIOD));
}

#[test]
fn an_empty_profile_has_empty_answers() {
    let recording = Recording::from(Profile::default());
    assert_eq!((recording.event(), recording.total(), recording.functions()), (None, 0, vec![]));
}

#[test]
fn a_callgrind_file_gives_its_exact_costs() {
    let file = b"events: Ir\nfn=main\n1 10\ncfn=f\ncalls=3 5\n2 30\nfn=f\n5 30\n";
    let callers = open(file).unwrap().callers("f").unwrap();
    assert_eq!((&*callers[0].name, callers[0].cost, callers[0].calls), ("main", 30, Some(3)));
}

#[test]
fn damage_is_a_warning_and_other_failures_are_told_apart() {
    let whole = std::fs::read(FIXTURE).unwrap();
    let cut = open(&whole[..whole.len() - 1]).unwrap();
    assert!(cut.total() > 0 && cut.warnings()[0].contains("is damaged"));

    assert!(matches!(open(b""), Err(Error::Read { source: FormatError::Empty, .. })));
    assert!(matches!(open(b"a poem\n"), Err(Error::Read { source: FormatError::Unknown, .. })));
    assert!(matches!(open(b"PERFILE2"), Err(Error::Read { source: FormatError::PerfData(_), .. })));
    assert!(matches!(Recording::open(format!("{FIXTURE}.absent")), Err(Error::Open { .. })));
    let third =
        Recording::open_with(FIXTURE, &LoadOptions { parts: vec![3], ..Default::default() });
    assert!(matches!(third, Err(Error::NoSuchPart { part: 3, last: 2 })));
}
