//! Our attributes against those that `perf record -vv` prints, which takes no PMU.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rprof_sampler::live::BranchFilter;
use rprof_sampler::spec::{EventSpec, Machine, Purpose};

use crate::support::{Scratch, have, have_root};

type Fields = BTreeMap<String, u64>;

fn ours(machine: &Machine, event: &str) -> Fields {
    let spec = &machine.parse(event).unwrap()[0];
    let attr = spec.attr(&spec.encodings[0]);
    let mut fields = vec![
        ("type", attr.type_.into()),
        ("config", attr.config),
        ("config1", attr.config1),
        ("config2", attr.config2),
        ("bp_type", attr.bp_type.into()),
        ("exclude_user", attr.exclude_user()),
        ("exclude_kernel", attr.exclude_kernel()),
        ("exclude_hv", attr.exclude_hv()),
        ("exclude_idle", attr.exclude_idle()),
        ("exclude_host", attr.exclude_host()),
        ("precise_ip", attr.precise_ip()),
        ("pinned", attr.pinned()),
        ("exclusive", attr.exclusive()),
    ];
    // What perf does of its own accord has changed between its versions.
    if spec.modifiers.choose_guests() {
        fields.push(("exclude_guest", attr.exclude_guest()));
    }
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The first attribute that perf tries. It leaves out the fields that are 0.
fn perfs(scratch: &Scratch, way: &str, event: &str) -> Fields {
    let line = format!("{way} perf record -vv -NB -e '{event}' true");
    let log = scratch.try_run(&line).stderr;
    let attrs = log.split("perf_event_attr:\n").skip(1);
    let attr = attrs.into_iter().find(|attr| attr.contains("sample_type"));
    let lines = attr.unwrap_or_else(|| panic!("{log}")).lines();
    let field = |line: &str| {
        // `{ bp_addr, config1 }   0x10` or `type   4 (cpu)`.
        let line = line.rsplit_once(", ").map_or(line, |(_, last)| last).replace('}', "");
        let mut words = line.split_whitespace();
        let (name, value) = (words.next()?.to_owned(), words.next()?);
        let (digits, radix) = value.strip_prefix("0x").map_or((value, 10), |digits| (digits, 16));
        Some((name, u64::from_str_radix(digits, radix).ok()?))
    };
    lines.take_while(|line| !line.starts_with('-')).filter_map(field).collect()
}

fn compare(scratch: &Scratch, sysfs: &Path, events: &str) {
    let (machine, way) = (Machine::at(sysfs), format!("SYSFS_PATH='{}'", sysfs.display()));
    for event in events.split_whitespace() {
        assert_same(ours(&machine, event), perfs(scratch, &way, event), event);
    }
}

fn assert_same(ours: Fields, perfs: Fields, event: &str) {
    let perfs = ours.keys().map(|name| (name.clone(), perfs.get(name).copied().unwrap_or(0)));
    assert_eq!(ours, perfs.collect(), "{event}");
}

/// Lays out one of the sampler's made-up machines, with this machine's CPUs.
fn made_up(scratch: &Scratch, name: &str) -> std::path::PathBuf {
    let list =
        format!("{}/crates/sampler/src/spec/machines/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    let list = fs::read_to_string(list).unwrap();
    for (path, contents) in list.lines().filter_map(|line| line.split_once(' ')) {
        if !path.starts_with('/') {
            let path = scratch.path(name).join("bus/event_source/devices").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{contents}\n")).unwrap();
        }
    }
    scratch.run(&format!("mkdir {name}/devices && ln -s /sys/devices/system {name}/devices/"));
    scratch.path(name)
}

#[test]
fn generic_events_and_modifiers_are_as_in_perf() {
    if !have(&["perf"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    let events = "cycles:ppp instructions:u branch-misses:kD ref-cycles:uhI idle-cycles-backend:G \
                  cache-misses:He faults cs L1-dcache-load-misses LLC-prefetches iTLB-load-misses \
                  node-stores l1d-miss branch-loads r1a8:uk {cycles:p,instructions}:u \
                  mem:0x1000 mem:0x1000/2:w:u mem:4096:x";
    compare(&scratch, &made_up(&scratch, "intel"), events);
}

#[test]
fn terms_and_named_events_are_as_in_perf() {
    if !have(&["perf"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    let events = "cpu/event=0xa8,umask=1,cmask=1,inv/u cpu/mem-loads/pp cpu/mem-loads,ldlat=31/ \
                  cpu/event=0xb7,umask=1,offcore_rsp=0x3fbfc00001/ cpu/config=0x1234,config2=7/";
    compare(&scratch, &made_up(&scratch, "intel"), events);
    compare(&scratch, &made_up(&scratch, "amd"), "cpu/event=0x28f,umask=3/k ibs_op/cnt_ctl=1/");
}

/// The events that are sampled, against those of perf's tables for each model.
#[test]
fn topdown_events_are_as_in_perf() {
    if !have(&["perf"]) {
        return;
    }
    let skylake = "cpu_clk_unhalted.thread_p,uops_retired.retire_slots,idq_uops_not_delivered.core,\
                   uops_issued.any,int_misc.recovery_cycles";
    let icelake =
        "topdown.slots,uops_retired.slots,idq_uops_not_delivered.core,topdown.backend_bound_slots";
    let gracemont = "topdown_retiring.all,topdown_bad_speculation.all,topdown_fe_bound.all,topdown_be_bound.all";
    for (name, model, events) in [
        ("skylake", "5E-3", skylake),
        ("skylake", "55-7", skylake),
        ("icelake", "6A-6", icelake),
        ("icelake", "8C-1", icelake),
        ("icelake", "8F-8", icelake),
        ("hybrid", "97-2", &format!("{gracemont},{icelake}")),
    ] {
        let scratch = Scratch::new();
        let machine = Machine::at(&made_up(&scratch, name));
        let way = format!("SYSFS_PATH=$PWD/{name} PERF_CPUID=GenuineIntel-6-{model}");
        let log = scratch.try_run(&format!("{way} perf stat -vv -e {events} true")).stderr;
        let terms = log.lines().filter_map(|line| Some(line.split_once(" -> ")?.1));
        let perfs = terms.flat_map(|terms| machine.parse(terms).unwrap());
        // The kernel adds a counter mask of 1 to the recovery cycles, which changes nothing.
        let code = |it: EventSpec| (it.encodings[0].kind, it.encodings[0].config[0] & !(1 << 24));
        let ours = machine.topdown(Purpose::Sampling, None).unwrap().into_iter();
        assert_eq!(Vec::from_iter(ours.map(code)), Vec::from_iter(perfs.map(code)), "{log}");
    }
}

#[test]
fn branch_filters_are_as_in_perf() {
    if !have(&["perf"]) || !have_root() {
        return;
    }
    // By their bits, as perf prints them.
    let names = "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND \
                 CALL_STACK IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE";
    let scratch = Scratch::new();
    let lists = "any,u,save_type any_call,k,hv ANY_RET,ind_call cond,ind_jmp,call \
                 abort_tx,in_tx,no_tx";
    let filters = lists.split(' ').map(|list| (format!("-j {list}"), list.parse().unwrap()));
    for (flag, filter) in filters.chain([("-b".to_owned(), BranchFilter::ANY)]) {
        let spec = rprof_sampler::spec::generic("cycles");
        let mut attr = spec.attr(&spec.encodings[0]);
        filter.ask(&mut attr);
        let log = scratch.try_run(&format!("perf record -vv -NB -e cycles {flag} true")).stderr;
        let field = |name| log.lines().find_map(|it| it.trim().strip_prefix(name)).expect(&log);
        let bit = |name| names.split(' ').position(|it| it == name).expect(name);
        let perfs: u64 = field("branch_sample_type").trim().split('|').map(|it| 1 << bit(it)).sum();
        assert_eq!((attr.sample_type, attr.branch_sample_type), (1 << 11, perfs), "{flag}");
        assert!(field("sample_type").contains("BRANCH_STACK"));
    }
}

#[test]
fn a_tracepoint_is_as_in_perf() {
    let scratch = Scratch::new();
    if !have(&["perf"]) || !have_root() {
        return;
    }
    let Some(way) = super::with_tracepoints(&scratch) else { return };
    // This process may not see the file system, so it gets a copy of the part that it needs.
    let id = "kernel/tracing/events/syscalls/sys_enter_getppid/id";
    scratch.run(&format!(
        "cd /sys && {way} cp --parents {id} \"$OLDPWD\" && chmod -R u+w \"$OLDPWD\""
    ));
    let event = "syscalls:sys_enter_getppid";
    assert_same(ours(&Machine::at(&scratch.path("")), event), perfs(&scratch, way, event), event);
}
