use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::chunk::{Header, Kind};
use super::codec::Codec;
use super::*;
use crate::*;

/// Raw choices, from which [`records`] makes a valid second of recording.
type Second = Vec<(Index, Index, u64, u32)>;

fn seconds() -> impl Strategy<Value = Vec<Second>> {
    let number = prop_oneof![0..300u64, any::<u64>()];
    vec(vec((any::<Index>(), any::<Index>(), number, any::<u32>()), 1..30), 1..4)
}

fn records(seconds: &[Second]) -> Vec<Record> {
    let event = |name: &str| Event {
        name: name.into(),
        unit: Unit::Count,
        rate: Rate::Frequency(999),
        user_only: false,
        cpus: None,
    };
    let thread = |tid| Thread { pid: 1, tid, name: "wörker\n".into(), process: "demo".into() };
    let library = |path| Library::new(path, LibraryKind::Binary, Some(BuildId(vec![1, 2])));
    let mut records = vec![
        Record::Run(Run { command: vec!["demo".into()], ..Run::default() }),
        Record::Events(vec![event("cycles"), event("instructions")]),
        Record::Threads(vec![thread(1), thread(2)]),
        Record::Libraries(vec![library("/a"), library("/b")]),
    ];
    let mut rows = 0;
    for second in seconds {
        let (mut frames, mut stacks, mut samples) = (vec![], vec![], vec![]);
        let (mut names, mut branches, mut branch_stacks) = (Names::default(), vec![], vec![]);
        for (a, b, number, small) in second.iter().copied() {
            let library = LibraryId::new(a.index(2));
            let kind = [FrameKind::Interrupted, FrameKind::Return][b.index(2)];
            frames.push(Frame { library, address: number, kind });
            let parent = StackId::new(a.index(Stacks::ROOTS + rows));
            stacks.push(Stack { parent, frame: FrameId::new(b.index(rows + 1)) });
            samples.push(Sample {
                time: number / 1000 * 1000,
                weight: number.rotate_left(small),
                count: small,
                stack: StackId::new(b.index(Stacks::ROOTS + rows + 1)),
                thread: ThreadId::new(a.index(2)),
                event: EventId::new(small as usize % 2),
                parallelism: small as u8 % 3,
                is_wait: false,
            });
            let file = (small % 3 > 0).then(|| FileId::new(a.index(rows + 1)));
            names.files.push(format!("/src/{number}.c"));
            let symbol = (small % 5 > 0).then(|| format!("f{small}"));
            let address = (small % 7 > 3).then_some(number);
            names.functions.push(Function { library, symbol, file, line: small / 2, address });
            names.locations.push(Location {
                function: FunctionId::new(b.index(rows + 1)),
                file,
                line: small,
                inlined_into: (rows > 0 && small % 2 == 0).then(|| LocationId::new(a.index(rows))),
            });
            names.frames.push((FrameId::new(rows), LocationId::new(a.index(rows + 1))));
            names.libraries.push((library, NameQuality::Symbols));
            let (caller, callee) = (FrameId::new(a.index(rows + 1)), FrameId::new(rows));
            let location = LocationId::new(b.index(rows + 1));
            let restored = |kind| (Frame { library, address: number % 3, kind }, location);
            let restored = [FrameKind::TailCall, FrameKind::UnplacedTailCall].map(restored);
            let restored = restored[..small as usize % 3].to_vec();
            names.tail_calls.push(TailCalls { caller, callee, frames: restored });
            names.twins.push(Twin { caller, callee, location });
            branches.push(TakenBranch {
                block_start: (small % 3 > 0).then(|| FrameId::new(b.index(rows + 1))),
                from: caller,
                to: callee,
                kind: *a.get(&BranchKind::ALL),
                prediction: *b.get(&Prediction::ALL),
            });
            branch_stacks.push(BranchStack {
                time: number / 1000 * 1000,
                weight: number,
                count: small.into(),
                thread: ThreadId::new(b.index(2)),
                event: EventId::new(a.index(2)),
                basis: *b.get(&Basis::ALL),
                branches: (0..small % 9)
                    .map(|it| [a, b][it as usize % 3 / 2].index(rows + 1).into())
                    .collect(),
            });
            rows += 1;
        }
        records.extend([Record::Frames(frames), Record::Stacks(stacks)]);
        let call = |&Sample { time, weight: count, stack, thread, .. }: &Sample| CallCount {
            time,
            count,
            stack,
            thread,
            costs: None,
        };
        records.push(Record::Calls(samples.iter().map(call).collect()));
        records.extend(times_of(&samples));
        records.extend([Record::Branches(branches), Record::BranchStacks(branch_stacks)]);
        records.extend([Record::Samples(samples), Record::Names(names)]);
    }
    records
}

/// A process, a stretch of activity, a wait and a timed call for each sample.
fn times_of(samples: &[Sample]) -> [Record; 4] {
    let ticks = |number: u64| number % (1 << 50) * 1000 / 4000 * 1000;
    let process = |it: &Sample| Process {
        pid: it.count % 4,
        start: it.time % 3,
        end: Some(it.weight),
        command: vec![it.weight.to_string()],
        directory: it.count.to_string(),
    };
    let activity = |it: &Sample| {
        let [start, duration, blocked, runnable, running] =
            [it.time, it.weight, it.count.into(), it.time >> 9, it.weight >> 9].map(ticks);
        Activity { start, duration, blocked, runnable, running }
    };
    let wait = |&Sample { time, weight, count, stack, thread, .. }: &Sample| Wait {
        start: ticks(weight),
        end: time,
        thread,
        kind: WaitKind::ALL[count as usize % WaitKind::ALL.len()],
        futex: weight * u64::from(count % 2),
        waker: (count % 3 > 0).then(|| Waker { time: ticks(time), thread, stack }),
    };
    let call = |&Sample { time, weight, stack, thread, .. }: &Sample| TimedCall {
        start: time,
        duration: ticks(weight),
        stack,
        thread,
    };
    [
        Record::Processes(samples.iter().map(process).collect()),
        Record::Activity(samples.iter().map(activity).collect()),
        Record::Waits(samples.iter().map(wait).collect()),
        Record::TimedCalls(samples.iter().map(call).collect()),
    ]
}

/// The file, and where each chunk ends.
fn write(records: &[Record]) -> (Vec<u8>, Vec<usize>) {
    let file = |records: &[Record]| {
        let mut writer = Writer::new(Vec::new()).unwrap();
        records.iter().for_each(|record| writer.write(record).unwrap());
        writer.into_inner()
    };
    (file(records), (0..=records.len()).map(|count| file(&records[..count]).len()).collect())
}

fn apply<'a>(records: impl IntoIterator<Item = &'a Record>) -> Profile {
    let mut profile = Profile::default();
    let mut records: Vec<_> = records.into_iter().collect();
    // They are in the chunk of the next stacks.
    records.pop_if(|last| matches!(last, Record::Frames(_)));
    records.into_iter().for_each(|record| profile.apply(record.clone()).unwrap());
    profile.rewrite_stacks();
    profile
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn what_is_written_is_read(seconds in seconds()) {
        let records = records(&seconds);
        let loaded = read(&write(&records).0[..]).unwrap();
        prop_assert_eq!(loaded.damage, []);
        prop_assert_eq!(loaded.profile, apply(&records));
    }

    #[test]
    fn a_cut_file_keeps_every_whole_chunk(seconds in seconds(), cut: Index) {
        let records = records(&seconds);
        let (file, ends) = write(&records);
        let length = ends[0] + cut.index(file.len() - ends[0]);
        let whole = ends.partition_point(|&end| end <= length) - 1;
        let loaded = read(&file[..length]).unwrap();
        prop_assert_eq!(loaded.profile, apply(&records[..whole]));
        prop_assert_eq!(loaded.damage.is_empty(), ends.contains(&length));
    }

    #[test]
    fn a_changed_byte_is_noticed_and_invents_nothing(
        seconds in seconds(), place: Index, flip in 1..=u8::MAX
    ) {
        let records = records(&seconds);
        let (mut file, ends) = write(&records);
        let place = ends[0] + place.index(file.len() - ends[0]);
        file[place] ^= flip;
        let hit = ends.partition_point(|&end| end <= place) - 1;
        let loaded = read(&file[..]).unwrap();
        prop_assert_eq!(loaded.damage[0].offset, ends[hit] as u64);
        let stopped = loaded.damage.iter().any(|damage| damage.loss == Loss::RestOfFile);
        let later = if stopped { &[][..] } else { &records[hit + 1..] };
        prop_assert_eq!(loaded.profile, apply(records[..hit].iter().chain(later)));
    }

    #[test]
    fn nonsense_with_a_right_checksum_never_panics(
        seconds in seconds(), kind in 1..=12u8, columns in vec(vec(any::<u8>(), 0..12), 13)
    ) {
        let records = records(&seconds);
        let (mut codec, mut profile) = (Codec::default(), apply(&records));
        // A codec keeps a history for one direction only.
        let mut writers = Codec::default();
        for (kind, columns) in records.iter().flat_map(|record| writers.encode(record)) {
            let mut payload = Vec::new();
            super::compression::write_columns(&mut payload, &columns).unwrap();
            codec.decode(kind, &payload).unwrap();
        }
        let payload: Vec<u8> =
            columns.iter().flat_map(|bytes| [&[bytes.len() as u8][..], bytes].concat()).collect();
        for record in codec.decode(Kind::from_code(kind).unwrap(), &payload).unwrap_or_default() {
            let before = profile.clone();
            prop_assert!(profile.apply(record).is_ok() || profile == before);
        }
    }
}

#[test]
fn chunks_of_a_later_kind_are_skipped() {
    let status = Record::Status(Status { duration: 7, ..Status::default() });
    let (file, ends) = write(std::slice::from_ref(&status));
    let unknown = [Header::of(200, b"later").to_bytes(), b"later".to_vec()].concat();
    let loaded = read(&[&file[..ends[0]], &unknown, &file[ends[0]..]].concat()[..]).unwrap();
    assert_eq!((loaded.profile.status.duration, loaded.damage), (7, vec![]));
}

#[test]
fn other_files_and_later_formats_are_told_apart() {
    assert!(matches!(read(&b""[..]), Err(Error::NotARecording)));
    assert!(matches!(read(&b"PERFILE2 and more"[..]), Err(Error::NotARecording)));
    assert!(matches!(read(&b"RPROF\r\n\x1a\x03\0\0\0"[..]), Err(Error::UnknownVersion(3))));
}

#[test]
fn frames_are_kept_for_names_even_without_stacks() {
    let library = LibraryId::new(0);
    let records = [
        Record::Libraries(vec![Library::new("/a", LibraryKind::Binary, None)]),
        Record::Frames(vec![Frame { library, address: 7, kind: FrameKind::Return }]),
        Record::Names(Names::default()),
    ];
    assert_eq!(read(&write(&records).0[..]).unwrap().profile, apply(&records));
}

#[test]
fn a_chunk_that_expands_past_the_limit_is_refused() {
    let zeros = std::io::Read::take(std::io::repeat(0), chunk::MAX_SIZE as u64 + 1);
    let payload = zstd::encode_all(zeros, 1).unwrap();
    let file = [write(&[]).0, Header::of(Kind::Samples as u8, &payload).to_bytes(), payload];
    assert_eq!(read(&file.concat()[..]).unwrap().damage[0].cause, "it is too large");
}
