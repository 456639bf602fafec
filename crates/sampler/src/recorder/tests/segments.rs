//! Wherever segments end, the recording reads as it would in one.

use std::collections::BTreeMap;

use proptest::prelude::*;
use rprof_profile::{Run, Segment, Status, file};

use super::*;
use crate::{Switch, Wakee};

const TASKS: [Task; 3] = [PARENT, WORKER, CHILD];

/// What to do, on which task, with which return addresses, and whether a segment ends afterwards.
type Step = (u8, usize, Vec<u64>, bool);

fn record(steps: &[Step], has_segments: bool) -> Profile {
    let mut replay = Replay::new(Unwinding::FramePointer);
    replay.observe(WORKER, Payload::Fork { parent: PARENT });
    let Replay { mut recorder, mut machine, profile } = replay;
    let (mut bytes, mut run) = (Vec::new(), Run::default());
    for (time, (action, task, addresses, ends)) in (1000..).step_by(1000).zip(steps) {
        let chain = Vec::from_iter(addresses.iter().map(|address| address.to_le_bytes()));
        let (task, sample) =
            (TASKS[*task], RawSample { chain: &chain, weight: time, ..RawSample::default() });
        let wakee = Wakee::Thread { tid: PARENT.tid, in_softirq: false };
        let program = mapping(&format!("/bin/{}", addresses[0] % 3), 0x1000);
        let payloads = match action {
            0 => vec![Payload::Switch(Switch::Leaving(sample)), Payload::Switch(Switch::Blocked)],
            1 => vec![Payload::Switch(Switch::Resumed)],
            2 => vec![Payload::Wakeup(wakee, sample)],
            3 => vec![Payload::Comm { name: format!("{time}"), exec: false }],
            4 => vec![Payload::Mmap(program)],
            5 if task == CHILD => vec![Payload::Exit],
            _ => vec![Payload::Sample(sample)],
        };
        let is_blocked = recorder.waits.blocked(task).is_some();
        for payload in payloads.into_iter().filter(|_| is_blocked == (*action == 1)) {
            recorder
                .observe(PerfRecord { time, task, event: EventId::new(0), payload }, &mut machine);
        }
        let is_last = time as usize == 1000 * steps.len();
        if is_last || *ends && has_segments {
            recorder.waits.unexplained(time);
            recorder.end_segment();
            let earlier = Status { duration: time, ..Status::default() };
            let mut writer = file::Writer::new(&mut bytes).unwrap();
            let first = [Record::Run(run.clone()), Record::Events(profile.events.raw.clone())];
            for record in first.into_iter().chain(recorder.flush().records) {
                writer.write(&record).unwrap();
            }
            recorder.begin_segment(true, |_| ());
            run.segment = Some(Segment { number: run.segment_number() + 1, earlier }.into());
        }
    }
    let loaded = file::read(&bytes[..]).unwrap();
    assert_eq!(loaded.damage, []);
    loaded.profile
}

/// The weight of each thread and stack, and the waits, without any id.
fn described(profile: &Profile) -> (BTreeMap<String, u64>, Vec<String>) {
    let place = |thread: ThreadId, stack| {
        let frames = profile.stacks.frames(stack).map(|id| profile.frames[id]);
        let frames =
            Vec::from_iter(frames.map(|it| (&profile.libraries[it.library].path, it.address)));
        format!("{:?} {:?} {frames:x?}", profile.threads[thread], profile.stacks.root(stack))
    };
    let mut weights = BTreeMap::new();
    for sample in &profile.samples {
        *weights.entry(place(sample.thread, sample.stack)).or_default() += sample.weight;
    }
    let mut waits = Vec::from_iter(profile.waits.iter().map(|wait| {
        let waker = wait.waker.map(|it| (it.time, place(it.thread, it.stack)));
        format!("{:?} {}..{} {waker:?}", profile.threads[wait.thread], wait.start, wait.end)
    }));
    waits.sort_unstable();
    (weights, waits)
}

proptest! {
    #[test]
    fn segments_change_no_sample_and_no_wait(
        steps in prop::collection::vec(
            (0..9u8, 0..3usize, prop::collection::vec(0x1001..0x1006u64, 1..4), prop::bool::weighted(0.2)),
            1..50,
        )
    ) {
        let [whole, joined] = [false, true].map(|has_segments| record(&steps, has_segments));
        prop_assert_eq!(described(&whole), described(&joined));
        prop_assert_eq!(whole.stacks.id_count(), joined.stacks.id_count());
    }
}
