//! Recordings that are put together here, for what a perf at hand cannot write.

use std::io::{Seek, Write};

use perf_event_open_sys::bindings::*;
use proptest::prelude::*;

use super::*;

const USER: u32 = PERF_RECORD_MISC_USER;
const KERNEL: u32 = PERF_RECORD_MISC_KERNEL;
const TEXT: u64 = 0xffff_ffff_8100_0000;
const FIELDS: u32 = PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_PERIOD
    | PERF_SAMPLE_CALLCHAIN;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u32, flags: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[u64::from(kind) | u64::from(flags) << 32 | (8 + body.len() as u64) << 48]), body]
        .concat()
}

fn task(pid: u64) -> u64 {
    pid << 32 | pid
}

/// A record with a name after `fields`, from the event with the id 1.
fn diagnostics(kind: u32, flags: u32, fields: &[u64], name: &str, time: u64) -> Vec<u8> {
    let mut name = name.as_bytes().to_vec();
    name.resize((name.len() + 1).next_multiple_of(8), 0);
    record(kind, flags, &[words(fields), name, words(&[fields[0], time, 1])].concat())
}

fn mapping(mode: u32, start: u64, path: &str, time: u64) -> Vec<u8> {
    diagnostics(PERF_RECORD_MMAP, mode, &[task(7), start, 0x1000, 0], path, time)
}

/// Its weight is its time.
fn sample(mode: u32, pid: u64, time: u64, ip: u64, chain: &[u64]) -> Vec<u8> {
    let body = [&[1, ip, task(pid), time, time, chain.len() as u64], chain].concat();
    record(PERF_RECORD_SAMPLE, mode, &words(&body))
}

fn round() -> Vec<u8> {
    record(68, 0, &[])
}

/// That of cycles, as a perf with attributes of this size writes it.
fn attr(size: usize) -> Vec<u8> {
    const STAMPS_ALL: u64 = 1 << 18;
    let mut attr = words(&[(size as u64) << 32, 0, 1, FIELDS.into(), 0, STAMPS_ALL]);
    attr.resize(size, 0);
    attr
}

fn pipe_form(records: &[u8]) -> Vec<u8> {
    let attr = record(64, 0, &[attr(200), words(&[1])].concat());
    [b"PERFILE2", &words(&[16])[..], &attr, records].concat()
}

/// With one feature: the host's name.
fn file_form(records: &[u8]) -> Vec<u8> {
    let (size, end) = (records.len() as u64, 192 + records.len() as u64);
    let header = words(&[104, 80, 112, 80, 192, size, 0, 0, 1 << 3, 0, 0, 0, 1]);
    let features = [&words(&[end + 16, 12])[..], b"\x08\0\0\0far\0\0\0\0\0"].concat();
    [b"PERFILE2", &header[..], &attr(64), &words(&[104, 8]), records, &features].concat()
}

/// One zstd stream, cut into records of a `kind` at places that suit nothing.
fn compressed(kind: u32, records: &[u8]) -> Vec<u8> {
    let piece = |bytes: &[u8]| match kind {
        81 => record(kind, 0, bytes),
        _ => record(kind, 0, &[&words(&[bytes.len() as u64]), bytes, &[0; 3]].concat()),
    };
    zstd::encode_all(records, 1).unwrap().chunks(29).flat_map(piece).collect()
}

fn load(bytes: &[u8]) -> Result<Loaded, Error> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let start = &bytes[..bytes.len().min(64)];
    file.seek(SeekFrom::Start(start.len() as u64)).unwrap();
    read(start, &file, &DebugFileLocator::default(), &mut |_, _| {})
}

/// Each sample as its weight, thread and libraries.
fn described(profile: &Profile) -> Vec<String> {
    let describe = |sample: rprof_profile::Sample| {
        let frames = profile.stacks.frames(sample.stack).map(|frame| profile.frames[frame]);
        let libraries = Vec::from_iter(frames.map(|it| profile.libraries[it.library].name()));
        format!("{} {} {}", sample.weight, profile.threads[sample.thread].name, libraries.join(" "))
    };
    profile.samples.iter().map(describe).collect()
}

/// A whole machine of two CPUs, whose rings are emptied one after the other.
fn whole_machine() -> Vec<u8> {
    let deferred = [PERF_CONTEXT_KERNEL, TEXT, PERF_CONTEXT_USER_DEFERRED, 99];
    [
        mapping(KERNEL, TEXT, "[kernel.kallsyms]_text", 0),
        mapping(KERNEL, TEXT + 0x9000, "/lib/modules/snd-hda.ko.xz", 0),
        diagnostics(PERF_RECORD_COMM, USER, &[task(7)], "demo", 0),
        mapping(USER, 0x1000, "/nowhere/old", 0),
        sample(USER, 7, 10, 0x1008, &[]),
        sample(USER, 7, 30, 0x1008, &[]),
        sample(KERNEL, 0, 11, TEXT, &[]),
        round(),
        // It is older than a sample of the round before.
        mapping(USER, 0x1000, "/nowhere/new", 20),
        sample(KERNEL, 7, 40, TEXT, &deferred),
        record(PERF_RECORD_CALLCHAIN_DEFERRED, USER, &words(&[99, 1, 0x1008, task(7), 41, 1])),
        sample(PERF_RECORD_MISC_GUEST_USER, 7, 50, 0x1008, &[]),
        round(),
        record(PERF_RECORD_EXIT, USER, &words(&[task(7), task(7), 60, task(7), 60, 1])),
        sample(KERNEL, 7, 61, TEXT + 0x9000, &[]),
        record(PERF_RECORD_LOST, USER, &words(&[1, 5, task(7), 70, 1])),
    ]
    .concat()
}

fn every_form() -> [Vec<u8>; 4] {
    let records = whole_machine();
    let (old, new) = (compressed(81, &records), compressed(83, &records));
    [file_form(&records), pipe_form(&records), file_form(&old), pipe_form(&new)]
}

#[test]
fn every_form_gives_the_same_samples() {
    for (form, bytes) in every_form().iter().enumerate() {
        let Loaded { profile, damage } = load(bytes).unwrap();
        assert_eq!(
            described(&profile),
            [
                "10 demo old",
                "11 swapper [kernel]",
                "30 demo new",
                "40 demo [kernel] new",
                "50 demo [unknown]",
                "61 demo [snd_hda]"
            ]
        );
        assert!(damage.is_empty() && profile.status.finished);
        assert_eq!((profile.status.duration, profile.status.tallies[0].lost), (60, 5));
        assert_eq!(
            (&*profile.events[0].name, &*profile.run.host),
            ("cycles", ["far", ""][form % 2])
        );
    }
}

#[test]
fn records_are_put_in_order_across_large_rounds() {
    // Each ring has every other time, and the second lags a whole round behind the first.
    const COUNT: u64 = 12_000;
    let ring = |round: u64, odd| (round * COUNT..(round + 1) * COUNT).map(move |it| 2 * it + odd);
    let mut records = Vec::new();
    for number in 1..6 {
        let times = ring(number, 0).chain(ring(number - 1, 1));
        records.extend(times.flat_map(|time| sample(USER, 7, time, 0, &[])).chain(round()));
    }
    let samples = Vec::from(load(&pipe_form(&records)).unwrap().profile.samples);
    assert!(samples.len() as u64 == 10 * COUNT && samples.is_sorted_by_key(|sample| sample.weight));
}

#[test]
fn data_that_follows_a_record_is_stepped_over() {
    let trace = [record(71, 0, &words(&[24, 0, 0, 0, 0])), vec![0xff; 24]].concat();
    let formats = [record(66, 0, &words(&[16])), vec![0xff; 16]].concat();
    let loaded = load(&pipe_form(&[formats, trace, whole_machine()].concat())).unwrap();
    assert_eq!((loaded.profile.samples.len(), loaded.damage.len()), (6, 0));
}

#[test]
fn a_cut_or_damaged_file_keeps_what_precedes_the_fault_and_says_so() {
    let whole = file_form(&whole_machine());
    let cut = load(&whole[..whole.len() - 100]).unwrap().profile;
    assert_eq!((cut.samples.len(), cut.status.finished), (5, false));
    let Loaded { profile, damage } =
        load(&file_form(&[whole_machine(), vec![0; 8]].concat())).unwrap();
    assert!(profile.samples.len() == 6 && damage[0].contains("no record begins there"));
    assert!(matches!(load(&whole[..100]), Err(Error::Header(_))));
    assert!(matches!(load(b"2ELIFREP\0\0\0\0\0\0\0\x68"), Err(Error::Foreign(_))));
}

#[test]
fn no_damage_is_fatal_or_makes_samples_up() {
    let forms = every_form();
    let byte = prop_oneof![Just(0), Just(0xff), Just(0x80), any::<u8>()];
    let edits = proptest::collection::vec((any::<prop::sample::Index>(), byte, 1..9_usize), 1..6);
    proptest!(ProptestConfig::with_cases(1500), |(form in 0..4_usize, edits in edits, cut in 0..3000_usize)| {
        let mut bytes = forms[form].clone();
        for (place, byte, count) in edits {
            let place = place.index(bytes.len());
            bytes[place..].iter_mut().take(count).for_each(|old| *old = byte);
        }
        bytes.truncate(cut);
        if let Ok(loaded) = load(&bytes) {
            prop_assert!(loaded.profile.samples.len() <= 17);
        }
    });
}

#[test]
fn any_record_is_decoded_or_refused_under_any_layout() {
    let word = || prop_oneof![0..4_u64, 0..64_u64, any::<u64>()];
    let body = proptest::collection::vec(word(), 0..60);
    proptest!(ProptestConfig::with_cases(1500), |(fields: [u32; 4], kind in 1..24_u32, flags: u16, body in body)| {
        let [sample_type, read_format, branch_sample_type, register_mask] = fields.map(u64::from);
        let layout = crate::decode::Layout {
            sample_type, read_format, branch_sample_type, register_mask,
            stamps_all: true, ..Default::default()
        };
        for kind in [kind, PERF_RECORD_SAMPLE] {
            let bytes = record(kind, flags.into(), &words(&body));
            let record = crate::decode::Raw(&bytes);
            let decoded = layout.decode(record, 0_usize.into());
            prop_assert!(decoded.is_none() || layout.stamp(record).is_some());
            prop_assert!(layout.counts(record).map_or(0, Iterator::count) <= body.len());
        }
    });
}

/// A recording of one sample with these entries of `from`, `to` and flags, the latest first.
fn with_branches(filter: u32, entries: &[[u64; 3]]) -> Profile {
    let mut attr = attr(80);
    attr[24..32].copy_from_slice(&words(&[(FIELDS | PERF_SAMPLE_BRANCH_STACK).into()]));
    attr[72..].copy_from_slice(&words(&[filter.into()]));
    let body = [&[1, 0x1008, task(7), 600, 600, 0, entries.len() as u64], entries.as_flattened()];
    let records = [
        [&b"PERFILE2"[..], &words(&[16])].concat(),
        record(64, 0, &[attr, words(&[1])].concat()),
        mapping(USER, 0x1000, "/nowhere/demo", 0),
        record(PERF_RECORD_SAMPLE, USER, &words(&body.concat())),
    ];
    load(&records.concat()).unwrap().profile
}

#[test]
fn without_the_code_a_branch_is_what_its_record_says() {
    use rprof_profile::{Basis, BranchKind, BranchStack, Prediction};

    let flags = |kind: u32, cycles: u64, bits| u64::from(kind) << 20 | cycles << 4 | bits;
    let entries = [
        [0x1030, 0x1000, flags(PERF_BR_COND, 30, 1)],
        // It comes before the target of the one before, so some are missing between them.
        [0x1010, 0x1020, flags(PERF_BR_IND_CALL, 10, 2)],
        [TEXT, 0x1018, flags(PERF_BR_UNKNOWN, 0, 0)],
        [0; 3],
    ];
    let profile = with_branches(PERF_SAMPLE_BRANCH_ANY, &entries);
    let BranchStack { weight, basis, branches, .. } = &profile.branch_stacks[0];
    assert_eq!((*weight, *basis), (600 / (3 * 20) * BranchStack::ONCE, Basis::Cycles));
    let branches = branches.iter().map(|&id| profile.branches[id]);
    let described = branches.map(|it| (it.block_start.is_some(), it.kind, it.prediction));
    let expected = [
        (true, BranchKind::Conditional, Prediction::Mispredicted),
        (false, BranchKind::Call, Prediction::Predicted),
        (false, BranchKind::Unknown, Prediction::Unknown),
    ];
    assert_eq!(Vec::from_iter(described), expected);

    let of_kernel = with_branches(PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_KERNEL, &entries);
    assert_eq!(of_kernel.branch_stacks[0].basis, Basis::None);
}

#[test]
fn damaged_branch_records_never_panic() {
    let word = || prop_oneof![0xff0..0x1040_u64, any::<u64>()];
    let entries = proptest::collection::vec([word(), word(), word()], 0..20);
    proptest!(ProptestConfig::with_cases(200), |(filter in 0..1_u32 << 17, entries in entries)| {
        let profile = with_branches(filter, &entries);
        prop_assert_eq!(profile.samples.len(), 1);
        prop_assert!(profile.branches.len() <= entries.len());
    });
}
