//! Jitdump files and perf maps as they grow. This process stands in for the runtime.

use std::fs;
use std::io::{Seek, SeekFrom, Write};

use proptest::prelude::*;
use rprof_profile::Reuse;
use rprof_symbols::{Process, SymbolSource};
use tempfile::NamedTempFile;

use crate::Session;

const UNCLEAR: &str = "[old or new code]";

impl Session {
    fn reused(&self, reuses: &[Reuse]) -> Vec<(usize, &str)> {
        let function = |it: &Reuse| self.profile.locations[it.location].function;
        let symbol = |it| self.profile.functions[function(it)].symbol.as_deref().unwrap();
        reuses.iter().map(|it| (it.frame.index(), symbol(it))).collect()
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, time: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[kind | (16 + body.len() as u64) << 32, time]), body].concat()
}

fn header() -> Vec<u8> {
    words(&[0x4a69_5444 | 1 << 32, 40 | 62 << 32, 0, 0, 0])
}

fn load(time: u64, start: u64, size: u64, name: &str) -> Vec<u8> {
    record(0, time, &[&words(&[0, start, start, size, time]), name.as_bytes(), b"\0"].concat())
}

fn session_of(process: Process) -> Session {
    Session::new(SymbolSource::Jit { process })
}

fn dump_session() -> (Session, NamedTempFile) {
    // The perf map of this process has a test of its own, at addresses that these do not use.
    let (process, file) = (Process::capture(std::process::id()), NamedTempFile::new().unwrap());
    let mut session = session_of(process.clone());
    session.symbolizer.add_jitdump(&process, file.path());
    (session, file)
}

fn perf_map(pid: u32) -> NamedTempFile {
    let name = format!("perf-{pid}.map");
    tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in("/tmp").unwrap()
}

#[test]
fn a_perf_map_is_followed_as_it_grows_and_is_rewritten() {
    let mut map = perf_map(std::process::id());
    let mut session = session_of(Process::capture(std::process::id()));
    write!(map, "a0000 10 first\nb0000 10 sec").unwrap();
    session.name([0xa0004, 0xb0004, 0xc0004]);
    assert_eq!(session.symbols(), [Some("first"), None, None]);

    writeln!(map, "ond").unwrap();
    session.name([]);
    assert_eq!(session.symbols(), [Some("first"), Some("second"), None]);

    fs::write(&map, "c0000 10 third, with a long name\na0000 10 first\nb0000 10 successor\n")
        .unwrap();
    let reuses = session.name([]).reuses;
    assert_eq!(session.symbols()[2], Some("third, with a long name"));
    assert_eq!(session.reused(&reuses), [(1, UNCLEAR), (1, "successor")]);

    // Nothing tells when one gave way to the other.
    map.seek(SeekFrom::End(0)).unwrap();
    write!(map, "d0000 10 replaced\nd0000 10 last\n").unwrap();
    let reuses = session.name([0xd0004]).reuses;
    assert_eq!((session.symbols()[3], session.reused(&reuses)), (Some(UNCLEAR), vec![(3, "last")]));
}

#[test]
fn the_old_map_of_an_ended_process_is_read() {
    // No process can have this pid, which is above the kernel's limit.
    let pid = (1 << 23) + std::process::id();
    let mut map = perf_map(pid);
    write!(map, "10 10 old").unwrap();
    map.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut session = session_of(Process::ended(pid));
    session.name([0x10]);
    assert_eq!(session.symbols(), [Some("old")]);
}

#[test]
fn moved_code_keeps_its_name() {
    let (mut session, mut file) = dump_session();
    let moved = record(1, 2, &words(&[0, 0x200, 0x100, 0x200, 16, 1]));
    file.write_all(&[header(), load(1, 0x100, 16, "mover"), moved].concat()).unwrap();
    session.name([0x100, 0x20f, 0x210]);
    assert_eq!(session.symbols(), [Some("mover"), Some("mover"), None]);
}

#[test]
fn code_that_an_unwritten_record_has_replaced_loses_its_name_from_the_last_record_on() {
    let (mut session, mut file) = dump_session();
    let mut code = vec![1_u8; 192];
    let starts = [0, 64, 128].map(|offset| code.as_ptr() as u64 + offset);
    let load = |(time, start)| {
        let fields = words(&[0, start, start, 64, time]);
        record(0, time, &[&fields[..], b"old\0", &[1; 64]].concat())
    };
    file.write_all(&header()).unwrap();
    (1..).zip(starts).for_each(|it| file.write_all(&load(it)).unwrap());
    session.name(starts);
    // The second has only a pointer patched.
    code[64..72].fill(2);
    code[..64].fill(2);
    std::hint::black_box(&code);
    assert!(session.symbolizer.end_segment().reuses.is_empty());

    file.write_all(&load((9, starts[2]))[..20]).unwrap();
    let reuses = session.symbolizer.end_segment().reuses;
    assert!(reuses.iter().map(|it| (it.frame.index(), it.time)).eq([(0, 3)]));
}

#[test]
fn lines_wait_for_their_code_and_a_long_name_is_whole() {
    let (mut session, mut file) = dump_session();
    let lines =
        |start, line| record(2, 1, &[&words(&[start, 1, start, line])[..], b"a.js\0"].concat());
    let long = "n".repeat(10_000);
    let loads = [load(2, 0x100, 16, &long), load(3, 0x200, 16, "other")].concat();
    file.write_all(&[header(), lines(0x100, 7), lines(0x200, 9), loads].concat()).unwrap();
    let names = session.name([0x104, 0x204]);
    assert_eq!(session.symbols(), [Some(&*long), Some("other")]);
    assert!(names.locations.iter().map(|location| location.line).eq([7, 9]));
}

#[test]
fn code_with_times_of_day_is_dated_by_when_it_was_read() {
    let (mut session, mut file) = dump_session();
    let today = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    file.write_all(&[header(), load(today, 0x100, 16, "old")].concat()).unwrap();
    session.name([0x100]);
    file.write_all(&load(today + 1, 0x100, 16, "new")).unwrap();
    let reuses = session.name([]).reuses;
    assert_eq!(session.reused(&reuses), [(0, UNCLEAR), (0, "new")]);
    assert!(reuses.iter().all(|reuse| (1..today / 2).contains(&reuse.time)), "{reuses:?}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    #[test]
    fn each_address_has_its_whole_history_however_the_file_arrives(
        pieces in prop::collection::vec((0..200u64, 0..70u64), 0..30),
        steps in prop::collection::vec((0..400usize, 0..250u64), 1..12),
    ) {
        let timed = || (1..).zip(&pieces);
        let loads = timed().flat_map(|(time, &(start, size))| load(time, start, size, &time.to_string()));
        let bytes: Vec<u8> = header().into_iter().chain(loads).collect();
        let (mut session, mut file) = dump_session();
        let (mut rest, mut reuses) = (&bytes[..], Vec::new());
        for &(length, address) in &steps {
            file.write_all(rest.split_off(..length.min(rest.len())).unwrap()).unwrap();
            reuses.extend(session.name([address]).reuses);
        }
        file.write_all(rest).unwrap();
        reuses.extend(session.name([]).reuses);

        for (frame, &(_, address)) in steps.iter().enumerate() {
            let covering = timed().filter(|&(_, &(start, size))| (start..start + size).contains(&address));
            let expected: Vec<u64> = covering.map(|(time, _)| time).collect();
            let first = session.symbols()[frame].map(|name| name.parse().unwrap());
            let later = reuses.iter().filter(|reuse| reuse.frame == frame).map(|reuse| reuse.time);
            prop_assert_eq!(first.into_iter().chain(later).collect::<Vec<u64>>(), expected);
        }
    }

    #[test]
    fn a_damaged_jitdump_never_causes_a_panic(
        records in prop::collection::vec((0..5u64, any::<u64>(), prop::collection::vec(prop_oneof![0..64u64, any::<u64>()], 0..9)), 0..9),
        tail in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let (mut session, mut file) = dump_session();
        let records = records.iter().flat_map(|(kind, time, body)| record(*kind, *time, &words(body)));
        file.write_all(&header().into_iter().chain(records).chain(tail).collect::<Vec<_>>()).unwrap();
        session.name((0..64).chain([u64::MAX]));
    }
}
