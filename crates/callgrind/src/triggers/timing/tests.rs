//! A program with one timed function, whose calls have no binary to be read from.

use rprof_address::LoadBias;
use rprof_profile::Root;
use rprof_sampler::live::probes::Need;
use rprof_sampler::{LibraryIndex, Task, UserState};
use rprof_unwind::{Registers, WordSize};

use super::*;

const ENTRY: u64 = 100;
const OWN_RET: u64 = 199;
const CALLEE_RET: u64 = 299;
const LONGJMP: u64 = 900;

const MILLISECOND: u64 = 1_000_000;

struct Run {
    timing: Timing,
    regions: Regions,
    time: u64,
}

impl Run {
    fn new(sites: FunctionSites) -> Run {
        let (name, patterns, entries) = ("f".into(), [0].into(), [ENTRY].into());
        let functions =
            vec![FunctionSites { name, patterns, entries, returns: [OWN_RET].into(), ..sites }];
        let (defined, used) = (vec![("longjmp", LinkAddress(LONGJMP))], ["longjmp"].into());
        let scan =
            SiteScan { functions, exits: NonLocalExits { defined, used }, ..SiteScan::default() };
        let rules = Rules { functions: vec![(Role::TimeCalls, "f".into())], ..Rules::default() };
        let (start, end) = (RuntimeAddress(0), RuntimeAddress(1000));
        let region = Region { start, end, bias: LoadBias::NONE, library: LibraryIndex(2) };
        let mut run = Run { timing: Timing::default(), regions: Regions::default(), time: 0 };
        run.regions.insert(region);
        run.timing.add(region, &scan, &rules);
        run
    }

    fn jumping(has_unknown_returns: bool) -> Run {
        let tail_returns = if has_unknown_returns { [].into() } else { [CALLEE_RET].into() };
        Run::new(FunctionSites {
            jumps_away: true,
            has_unknown_returns,
            tail_returns,
            ..Default::default()
        })
    }

    /// Of `probed`, only the own `ret` matters.
    fn hit_with(&mut self, ip: u64, top: u64, probed: &[u64]) {
        let (registers, stack) = (Registers::new(WordSize::Bits64, ip, 0x9000), &top.to_le_bytes());
        let user = &UserState { registers, stack, stopped_early: false, in_system_call: false };
        let chain = Callchain { root: Root::Unchecked, frames: &[], regions: &self.regions };
        self.time += 1000;
        let hit = Hit { time: self.time, task: Task { pid: 1, tid: 1 }, user, chain, caller: None };
        self.timing
            .hit(&hit, (ip == ENTRY).then_some("f"), &|it| probed.contains(&it.0).then_some(0));
    }

    fn hit(&mut self, ip: u64, top: u64) {
        self.hit_with(ip, top, &[OWN_RET]);
    }

    /// In the order in which they get registers.
    fn probed(&self) -> Vec<u64> {
        let mut groups = self.timing.groups(&self.regions, 1);
        groups.sort_by_key(|group| group.purpose);
        groups.iter().flat_map(|group| &group.probes).map(|probe| probe.address.0).collect()
    }
}

#[test]
fn a_plain_function_gets_return_addresses_only_for_want_of_its_own() {
    let mut run = Run::new(FunctionSites::default());
    run.hit(ENTRY, 850);
    assert_eq!((run.probed(), run.timing.is_stale), (vec![OWN_RET], false));
    run.hit_with(ENTRY, 850, &[]);
    assert_eq!(run.probed(), [OWN_RET, LONGJMP, 850]);
    run.hit(OWN_RET, 850);
    assert_eq!(run.probed(), [OWN_RET]);
}

#[test]
fn the_return_addresses_in_use_come_first_while_all_fit() {
    let mut run = Run::jumping(true);
    [860, 850, 860].into_iter().for_each(|site| run.hit(ENTRY, site));
    assert_eq!(run.probed(), [LONGJMP, 860, 850, OWN_RET]);
    run.hit(ENTRY, 870);
    assert_eq!(run.probed(), [OWN_RET, LONGJMP, 860, 850, 870]);

    // No uprobe may go where no instruction is known to begin.
    let requests = run.timing.groups(&run.regions, 1).into_iter().map(|it| it.into_request(true));
    let is_site = |address: u64| (850..=870).contains(&address);
    for request in requests.filter(|it| !it.probes.is_empty()) {
        assert_eq!(request.need == Need::Tentative, is_site(request.probes[0].address.0));
    }
}

#[test]
fn only_frequent_hits_of_other_calls_withdraw_a_probe() {
    let mut run = Run::jumping(true);
    run.hit(ENTRY, 850);
    for pause in [MILLISECOND, 0] {
        assert!(run.probed().contains(&850));
        for _ in 0..100 {
            run.time += pause;
            run.hit(850, 0);
        }
    }
    assert_eq!(run.probed(), [OWN_RET]);
}

#[test]
fn useful_hits_and_pauses_do_not_save_a_hot_probe() {
    let mut run = Run::jumping(true);
    for _ in 0..10 {
        run.hit(ENTRY, 850);
        (0..20).for_each(|_| run.hit(850, 0));
        run.time += MILLISECOND;
    }
    assert_eq!(run.probed(), [OWN_RET]);
}

#[test]
fn a_busy_return_address_takes_over_from_a_callees_return_until_it_is_withdrawn() {
    let mut run = Run::jumping(false);
    run.hit(ENTRY, 850);
    assert_eq!(run.probed(), [OWN_RET, CALLEE_RET, LONGJMP, 850]);
    for _ in 0..100 {
        [CALLEE_RET, 850, ENTRY].into_iter().for_each(|ip| run.hit(ip, 850));
    }
    assert_eq!(run.probed(), [LONGJMP, 850, OWN_RET]);
    (0..100).for_each(|_| run.hit(850, 0));
    assert_eq!(run.probed(), [OWN_RET, CALLEE_RET, LONGJMP]);
}

#[test]
fn frequent_exits_go_unprobed_with_what_needs_them() {
    let mut run = Run::jumping(true);
    run.hit(ENTRY, 850);
    (0..3000).for_each(|_| run.hit(LONGJMP, 0));
    assert_eq!((run.probed(), run.timing.has_hot_exits), (vec![OWN_RET], true));
}

#[test]
fn a_call_is_watched_since_its_exits_and_one_kind_of_end_have_been() {
    let since = |run: &Run, probes: &[(u64, u64)]| {
        let since = |at: RuntimeAddress| probes.iter().find(|it| it.0 == at.0).map(|it| it.1);
        run.timing.watched_since(&run.regions, (0, RuntimeAddress(850)), &since)
    };
    let (known, unknown) = (Run::jumping(false), Run::jumping(true));
    let all = [(LONGJMP, 1), (OWN_RET, 2), (CALLEE_RET, 3), (850, 4)];
    assert_eq!([since(&known, &all), since(&unknown, &all)], [Some(3), Some(4)]);
    assert_eq!([since(&known, &all[1..]), since(&unknown, &all[..3])], [None, None]);
}
