//! Scripts of samples and hits, in a program whose function N has the addresses from N00 to N99.

use rprof_address::{FileOffset, LinkAddress, LoadBias, RuntimeAddress};
use rprof_profile::{EventId, Root, Truncation, Unwinding, testing};
use rprof_sampler::{
    Backing, Hit, Host, LibraryIndex, Mapping, Payload, PerfRecord, RawFrame, RawSample, Recorder,
    Region, UserState,
};
use rprof_symbols::FileIdentity;
use rprof_symbols::sites::{FunctionSites, Request, RequestSite};
use rprof_unwind::{Registers, WordSize};

use super::*;
use crate::controller::TriggerController;
use crate::rules::Interval;

const MAIN: Task = Task { pid: 1, tid: 1 };
const TOGGLE: u64 = 910;

struct Program;

impl Host for Program {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::unknown()
    }
}

/// Rule N is about function N + 1.
fn scan(rules: &Rules) -> SiteScan {
    let function = |rule: usize| {
        let start = 100 * (rule as u64 + 1);
        FunctionSites {
            name: format!("f{}", rule + 1),
            patterns: [rule].into(),
            entries: [start].into(),
            code: Vec::from_iter(Some(start..start + 100)),
            returns: [start + 99].into(),
            jumps_away: true,
            ..FunctionSites::default()
        }
    };
    SiteScan {
        functions: (0..rules.functions.len()).map(function).collect(),
        requests: vec![RequestSite {
            address: LinkAddress(TOGGLE),
            request: Request::ToggleCollect,
        }],
        ..SiteScan::default()
    }
}

fn mapping() -> Mapping {
    let identity = FileIdentity::Inode { major: 0, minor: 0, inode: 0 };
    Mapping {
        start: RuntimeAddress(0),
        end: RuntimeAddress(1000),
        offset: FileOffset(0),
        path: "/bin/demo".into(),
        identity,
    }
}

fn triggers(rules: Rules) -> Triggers {
    let mut triggers = Triggers::new(rules);
    triggers.set_first_event(&testing::profile("main 1").events[0]);
    triggers
}

struct Run(Triggers, Regions);

impl Run {
    fn new(roles: &[Role], starts_uncollected: bool) -> Run {
        let functions = roles.iter().map(|&role| (role, "f".into())).collect();
        let rules =
            Rules { functions, starts_uncollected, client_requests: true, ..Rules::default() };
        let mut run = Run(triggers(rules), Regions::default());
        let region = Region {
            start: RuntimeAddress(0),
            end: RuntimeAddress(1000),
            bias: LoadBias::NONE,
            library: LibraryIndex(2),
        };
        run.1.insert(region);
        run.map(mapping(), region);
        run
    }

    fn map(&mut self, mapping: Mapping, region: Region) {
        self.0
            .mapped(&NewMapping { task: MAIN, mapping, region, binary: None, is_new: true }, scan);
    }

    /// Stacks are outermost first.
    fn admits(&mut self, task: Task, root: Root, stack: &[u64]) -> bool {
        let chain = Callchain { root, frames: &frames(stack), regions: &self.1 };
        self.0.admits(task, &RawSample::default(), chain)
    }

    fn hit(&mut self, stack: &[u64]) -> Vec<String> {
        let (ip, sp) = (stack[stack.len() - 1], 0x9000 - 16 * stack.len() as u64);
        let registers = Registers::new(WordSize::Bits64, ip, sp);
        let copy = stack.iter().rev().skip(1).flat_map(|it| u128::from(*it).to_le_bytes());
        let copy = &Vec::from_iter(copy);
        let user =
            &UserState { registers, stack: copy, stopped_early: false, in_system_call: false };
        let chain = Callchain { root: Root::Whole, frames: &frames(stack), regions: &self.1 };
        self.0.hit(&Hit { time: 0, task: MAIN, user, chain, caller: None }, &|_| None);
        self.dumps()
    }

    fn dumps(&mut self) -> Vec<String> {
        let trigger =
            |(_, action)| if let Action::Dump { trigger } = action { Some(trigger) } else { None };
        self.0.boundaries.drain(..).filter_map(trigger).collect()
    }
}

fn frames(stack: &[u64]) -> Vec<RawFrame> {
    let kinds = [FrameKind::Interrupted].into_iter().chain(std::iter::repeat(FrameKind::Return));
    let frame =
        |(&address, kind)| RawFrame { address: RuntimeAddress(address), kind, in_kernel: false };
    stack.iter().rev().zip(kinds).map(frame).collect()
}

#[test]
fn only_the_outermost_call_dumps_however_it_ends() {
    let (mut run, none) = (Run::new(&[Role::DumpAfter], false), [""; 0]);
    for stack in [&[850, 100][..], &[850, 150, 100], &[850, 150, 199]] {
        assert_eq!(run.hit(stack), none);
    }
    assert_eq!(run.hit(&[850, 199]), ["--dump-after=f1"]);

    // It is left by longjmp, and called again from deeper down before any sample.
    assert_eq!(run.hit(&[850, 100]), none);
    assert_eq!(run.hit(&[860, 750, 100]), ["--dump-after=f1"]);
    // A truncated stack proves nothing, and one that it has jumped away from still returns for it.
    run.admits(MAIN, Root::Truncated(Truncation::TooDeep), &[650]);
    run.admits(MAIN, Root::Whole, &[860, 750, 650]);
    assert_eq!(run.dumps(), none);
    run.admits(MAIN, Root::Whole, &[860, 760]);
    assert_eq!(run.dumps(), ["--dump-after=f1"]);
}

#[test]
fn a_return_address_is_probed_until_other_calls_make_it_hot() {
    let mut run = Run::new(&[Role::DumpAfter], false);
    let is_probed = |run: &Run| {
        let requests = run.0.probe_requests(MAIN.pid, &run.1);
        requests.iter().flat_map(|it| &it.probes).any(|probe| probe.address.0 == 850)
    };
    for _ in 0..2 {
        run.hit(&[850, 100]);
        assert!(!is_probed(&run) && run.0.watch_open_calls() && is_probed(&run));
        assert_eq!(run.hit(&[850]), ["--dump-after=f1"]);
        assert!(is_probed(&run));
        assert!((0..100).all(|_| run.hit(&[850]).is_empty()));
    }
    assert!(!is_probed(&run) && run.admits(MAIN, Root::Whole, &[850]));
}

#[test]
fn a_call_outlasts_an_earlier_one_that_ended_unseen() {
    let mut run = Run::new(&[Role::ToggleCollect; 2], true);
    run.hit(&[850, 100]);
    run.hit(&[860, 750, 200]);
    assert!(run.admits(MAIN, Root::Whole, &[860, 750, 650]));
    assert!(!run.admits(MAIN, Root::Whole, &[850, 650]));
}

#[test]
fn past_the_limit_nothing_dumps_and_only_other_probes_stay() {
    let mut run = Run::new(&[Role::DumpBefore, Role::CountCalls], false);
    run.0.rules.max_dumps = Some(2);
    assert_eq!([0; 4].map(|_| run.hit(&[850, 100]).len()), [1, 1, 0, 0]);
    let is_limit = |it: &Discovery| matches!(it, Discovery::DumpLimit(_));
    let said = Vec::from_iter(run.0.take_discoveries().into_iter().filter(is_limit));
    assert_eq!(said, [Discovery::DumpLimit(2)]);
    let names = run.0.probe_requests(MAIN.pid, &run.1).into_iter().map(|it| it.name);
    assert_eq!(Vec::from_iter(names), ["f2", "CALLGRIND_TOGGLE_COLLECT"]);
    assert!(run.admits(MAIN, Root::Whole, &[850, 100]));
}

#[test]
fn only_a_region_with_probes_asks_for_them() {
    let mut run = Run::new(&[Role::CountCalls], false);
    run.0.take_discoveries();
    let asks = [100, 200].map(|from: u64| {
        let bias = LoadBias::new(RuntimeAddress(5000), LinkAddress(from));
        let region = Region {
            start: RuntimeAddress(5000),
            end: RuntimeAddress(5100),
            bias,
            library: LibraryIndex(2),
        };
        run.map(mapping(), region);
        run.0.take_discoveries().len()
    });
    assert_eq!(asks, [1, 0]);
}

#[test]
fn collection_goes_by_the_stack_and_the_threads_own_toggles() {
    let mut run = Run::new(&[Role::ToggleCollect; 2], true);
    // The last is a call at the very end of the first function, which returns to the second.
    let stacks: [&[u64]; 5] = [&[850], &[150, 150], &[150, 250], &[250, 850], &[150, 200, 850]];
    let expected = [false, true, false, true, true];
    assert_eq!(stacks.map(|stack| run.admits(MAIN, Root::Whole, stack)), expected);
    assert!(run.admits(MAIN, Root::Truncated(Truncation::TooDeep), &[850]));

    run.hit(&[TOGGLE]);
    let (thread, child) = (Task { pid: 1, tid: 2 }, Task { pid: 3, tid: 3 });
    [thread, child].into_iter().for_each(|task| run.0.forked(task, MAIN));
    assert_eq!(
        [MAIN, thread, child].map(|it| run.admits(it, Root::Whole, &[850])),
        [true, false, true]
    );
}

#[test]
fn the_time_of_a_trap_is_not_the_programs() {
    let mut run = Run::new(&[Role::CountCalls], false);
    let area = Mapping {
        start: RuntimeAddress(0x7000),
        end: RuntimeAddress(0x8000),
        path: "[uprobes]".into(),
        ..mapping()
    };
    run.map(area, run.1.at(RuntimeAddress(0)).unwrap());
    let admitted = [100, 120, 0x7080].map(|ip| run.admits(MAIN, Root::Whole, &[850, ip]));
    assert_eq!(admitted, [false, true, false]);
}

#[test]
fn an_interval_ends_with_the_sample_that_fills_it_and_idle_zeroing_is_not_written() {
    let triggers = triggers(Rules { dump_every: Some(Interval::Events(10)), ..Rules::default() });
    let mut recorder =
        Recorder::with_hooks(TriggerController::new(triggers, None), Unwinding::None, 1, 0);
    for (time, weight) in (0..).zip([4, 5, 1, 30, 9]) {
        let payload = Payload::Sample(RawSample { weight, ..RawSample::default() });
        recorder.observe(
            PerfRecord { time, task: MAIN, event: EventId::new(0), payload },
            &mut Program,
        );
    }
    (5..9).for_each(|time| recorder.end_part(time, Scope::All, Action::Zero));
    let times: Vec<u64> = recorder.take_ended().iter().map(|(_, boundary)| boundary.time).collect();
    assert_eq!(times, [2, 3, 5]);
}
