//! Replays scripted events, and checks exactly what the recorder makes of them.

mod files;
mod segments;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER};
use rprof_address::{FileOffset, RuntimeAddress};
use rprof_profile::{Profile, Thread, Truncation};
use rprof_symbols::FileIdentity;
use rprof_unwind::{Reg, Registers, StackFrame, WordSize};

use super::*;
use crate::{Mapping, WalkedStack};

const PARENT: Task = Task { pid: 10, tid: 10 };
const WORKER: Task = Task { pid: 10, tid: 11 };
const CHILD: Task = Task { pid: 20, tid: 20 };
const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// A machine on which no file can be read, and on which every process has these mappings.
#[derive(Default)]
struct Machine(Vec<Mapping>);

impl Host for Machine {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::unknown()
    }

    fn mappings(&mut self, _: Task) -> Vec<Mapping> {
        self.0.clone()
    }
}

struct Replay {
    recorder: Recorder,
    machine: Machine,
    profile: Profile,
}

fn mapping(path: &str, start: u64) -> Mapping {
    let identity = FileIdentity::Inode { major: 0, minor: 0, inode: 0 };
    Mapping {
        start: RuntimeAddress(start),
        end: RuntimeAddress(start + 0x1000),
        offset: FileOffset(0),
        path: path.into(),
        identity,
    }
}

impl Replay {
    /// Begins with `PARENT`, which has just become `/bin/demo` at 0x1000.
    fn new(unwinding: Unwinding) -> Replay {
        let mut profile = Profile::default();
        profile.events.push(rprof_profile::testing::profile("main 1").events[0].clone());
        let recorder = Recorder::new(unwinding, 1, 0);
        let mut replay = Replay { recorder, machine: Machine::default(), profile };
        replay.exec(PARENT, "demo");
        replay
    }

    fn observe(&mut self, task: Task, payload: Payload) {
        let perf_record = PerfRecord { time: 0, task, event: EventId::new(0), payload };
        self.recorder.observe(perf_record, &mut self.machine);
    }

    fn exec(&mut self, task: Task, name: &str) {
        self.observe(task, Payload::Comm { name: name.into(), exec: true });
        self.observe(task, Payload::Mmap(mapping(&format!("/bin/{name}"), 0x1000)));
    }

    /// Takes a sample with the kernel's own chain, and describes what was recorded.
    fn chain(&mut self, task: Task, chain: &[u64]) -> String {
        let chain: Vec<_> = chain.iter().map(|word| word.to_le_bytes()).collect();
        self.sample(task, RawSample { chain: &chain, ..RawSample::default() }).1
    }

    fn sample(&mut self, task: Task, sample: RawSample) -> (Root, String) {
        self.observe(task, Payload::Sample(sample));
        for record in self.recorder.flush().records {
            self.profile.apply(record).unwrap();
        }
        let profile = &self.profile;
        let sample = profile.samples.iter().last().unwrap();
        let frames = profile.stacks.frames(sample.stack).map(|id| profile.frames[id]);
        let frames =
            frames.map(|it| format!(" {}+{:x}", profile.libraries[it.library].name(), it.address));
        let Thread { process, name, .. } = &profile.threads[sample.thread];
        (
            profile.stacks.root(sample.stack),
            format!("{process}/{name}:{}", frames.collect::<String>()),
        )
    }
}

#[test]
fn a_child_has_its_parents_code_until_it_execs() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    replay.observe(CHILD, Payload::Fork { parent: PARENT });
    assert_eq!(replay.chain(CHILD, &[0x1010, 0x1020]), "demo/demo: demo+10 demo+20");
    replay.exec(CHILD, "other");
    assert_eq!(replay.chain(CHILD, &[0x1010, 0x1020]), "other/other: other+10 other+20");
    assert_eq!(replay.chain(PARENT, &[0x1010]), "demo/demo: demo+10");
}

#[test]
fn a_new_mapping_takes_over_its_addresses() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    for name in ["first", "second", "first"] {
        replay.observe(PARENT, Payload::Mmap(mapping(name, 0x5000)));
        assert_eq!(replay.chain(PARENT, &[0x5008, 0x1020]), format!("demo/demo: {name}+8 demo+20"));
    }
    assert_eq!(replay.profile.libraries.len(), 3);
    let samples = Vec::from_iter(&replay.profile.samples);
    assert_eq!(samples[0].stack, samples[2].stack);
}

#[test]
fn samples_keep_the_name_that_their_thread_had() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    replay.observe(WORKER, Payload::Fork { parent: PARENT });
    assert_eq!(replay.chain(WORKER, &[0x1000]), "demo/demo: demo+0");
    replay.observe(WORKER, Payload::Comm { name: "worker".into(), exec: false });
    replay.observe(PARENT, Payload::Exit);
    assert_eq!(replay.chain(WORKER, &[0x1000]), "demo/worker: demo+0");
    assert_eq!(replay.profile.threads.len(), 2);
}

#[test]
fn a_reused_pid_inherits_nothing_from_its_last_owner() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    replay.exec(CHILD, "other");
    replay.observe(CHILD, Payload::Mmap(mapping("plugin", 0x5000)));
    replay.observe(CHILD, Payload::Exit);
    replay.observe(CHILD, Payload::Fork { parent: PARENT });
    assert_eq!(replay.chain(CHILD, &[0x5000, 0x1000]), "demo/demo: [unknown]+5000 demo+0");
}

#[test]
fn mappings_are_read_again_after_a_loss() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    replay.machine.0.push(mapping("missed", 0x5000));
    assert_eq!(replay.chain(PARENT, &[0x5000]), "demo/demo: [unknown]+5000");
    replay.observe(PARENT, Payload::Lost(3));
    assert_eq!(replay.chain(PARENT, &[0x5000]), "demo/demo: missed+0");
    assert_eq!(replay.recorder.tallies[0].lost, 3);
}

#[test]
fn a_chain_loses_its_markers_and_ends_at_its_first_nonsense() {
    let mut replay = Replay::new(Unwinding::FramePointer);
    let chain = [PERF_CONTEXT_KERNEL, KERNEL, PERF_CONTEXT_USER, 0x1010, 0x1020, 77, 0x1030];
    assert_eq!(
        replay.chain(PARENT, &chain),
        format!("demo/demo: [kernel]+{KERNEL:x} demo+10 demo+20")
    );
}

fn in_kernel(stack: &[u8], stopped_early: bool, in_system_call: bool) -> RawSample<'_> {
    let mut registers = Registers::new(WordSize::Bits64, 0x1010, 0x7000_0000);
    registers.set(Reg::Bp, 0);
    let user = UserState { registers, stack, stopped_early, in_system_call };
    RawSample {
        ip: RuntimeAddress(KERNEL),
        in_kernel: true,
        user: Some(user),
        ..RawSample::default()
    }
}

#[test]
fn another_threads_walk_counts_only_while_the_code_is_the_same() {
    let mut replay = Replay::new(Unwinding::Auto);
    let frames = &[0x1010, 0x1020].map(|address| StackFrame { address, after_call: false, sp: 0 });
    let generation = replay.recorder.regions(PARENT.pid).unwrap().generation;
    let walked = Some(WalkedStack { generation, frames });
    let sample = RawSample { walked, ..in_kernel(&[0; 64], false, true) };
    let (root, stack) = replay.sample(PARENT, sample.clone());
    assert!(root == Root::Whole && stack.ends_with(" demo+10 demo+20"), "{stack}");
    replay.exec(PARENT, "other");
    let (root, stack) = replay.sample(PARENT, sample);
    assert!(root != Root::Whole && stack.ends_with(" other+10"), "{stack}");
}

#[test]
fn an_empty_copy_is_whole_only_once_the_program_is_gone() {
    let mut replay = Replay::new(Unwinding::Auto);
    let kernel_only = format!("demo/demo: [kernel]+{KERNEL:x}");
    assert_ne!(replay.sample(PARENT, in_kernel(&[], true, true)).0, Root::Whole);
    let unknown_caller = replay.sample(PARENT, in_kernel(&[0; 64], true, true));
    assert_eq!(
        unknown_caller,
        (Root::Truncated(Truncation::NoUnwindInfo), kernel_only.clone() + " demo+10")
    );
    replay.observe(PARENT, Payload::Comm { name: "demo".into(), exec: true });
    assert_eq!(replay.sample(PARENT, in_kernel(&[], true, true)), (Root::Whole, kernel_only));
}
