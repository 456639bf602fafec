use std::fs;

use proptest::prelude::*;

use super::*;

/// A made-up sysfs: lines of a path under the folder of PMUs, and the file's contents.
fn machine(files: &str) -> (tempfile::TempDir, Machine) {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
        let path = match path.strip_prefix('/') {
            Some(path) => root.path().join(path),
            None => root.path().join("bus/event_source/devices").join(path),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{contents}\n")).unwrap();
    }
    let machine = Machine::at(root.path());
    (root, machine)
}

const INTEL: &str = include_str!("machines/intel.txt");
const HYBRID: &str = include_str!("machines/hybrid.txt");
const AMD: &str = include_str!("machines/amd.txt");
const SKYLAKE: &str = include_str!("machines/skylake.txt");

/// Each encoding as `TYPE:CONFIG[:CONFIG1][@FIRST CPU]`.
fn encoded(machine: &Machine, list: &str) -> String {
    let describe = |it: &Encoding| {
        let config1 = if it.config[1] > 0 { format!(":{:x}", it.config[1]) } else { String::new() };
        let cpus = it.cpus.as_ref().map(|cpus| format!("@{}", cpus[0])).unwrap_or_default();
        format!("{}:{:x}{config1}{cpus}", it.kind, it.config[0])
    };
    let spec = |spec: &EventSpec| Vec::from_iter(spec.encodings.iter().map(describe)).join("+");
    Vec::from_iter(machine.parse(list).unwrap().iter().map(spec)).join(" ")
}

#[test]
fn intel_events_are_encoded() {
    let (_root, intel) = machine(INTEL);
    for (list, expected) in [
        ("cycles,faults,LLC-store-misses,l1d-miss,r1a8", "0:0 1:2 3:10102 3:10000 4:1a8"),
        ("cpu/event=0xa8,umask=1,cmask=1,inv/u", "4:18001a8"),
        ("mem-loads,cpu/mem-loads,ldlat=30/P", "4:1cd:3 4:1cd:1e"),
        ("cpu/ldlat=30,MEM-LOADS/,cpu/r1a8/,cpu/cycles/", "4:1cd:1e 4:1a8 0:0"),
        ("imc/cas_count_read/", "14:304@0+15:304@0"),
        ("sched:sched_switch,sched:*wak*:k", "2:13c 2:13e 2:140"),
    ] {
        assert_eq!(encoded(&intel, list), expected, "{list}");
    }
    let [read] = &intel.parse("cas_count_read").unwrap()[..] else { panic!() };
    assert_eq!(read.scale, Some((6.103515625e-5, "MiB".to_owned())));
}

#[test]
fn a_hybrid_cpu_counts_on_both_types_of_core() {
    let (_root, hybrid) = machine(HYBRID);
    for (list, expected) in [
        ("cycles", "0:a00000000@4+0:400000000@0"),
        ("LLC-loads,r3c", "3:a00000002@4+3:400000002@0 10:3c@4+4:3c@0"),
        ("cpu_atom/cycles/,cpu_core/event=0xc0/", "0:a00000000@4 4:c0@0"),
        ("slots,task-clock", "4:400@0 1:1"),
    ] {
        assert_eq!(encoded(&hybrid, list), expected, "{list}");
    }
    assert!(hybrid.parse("cpu-cycles:u").unwrap()[0].is("cycles"));
}

#[test]
fn amd_has_a_field_in_two_pieces() {
    let (_root, amd) = machine(AMD);
    assert_eq!(encoded(&amd, "cpu/event=0x28f,umask=3/"), "4:20000038f");
    assert_eq!(encoded(&amd, "ibs_op//,ibs_op/cnt_ctl=1/p"), "11:0 11:80000");
}

/// Each event as `NAME=CONFIG`.
fn topdown(files: &str, purpose: Purpose) -> Result<String, NoTopdown> {
    let specs = machine(files).1.topdown(purpose, None)?;
    let describe = |it: &EventSpec| format!("{}={:x}", it.name, it.encodings[0].config[0]);
    Ok(Vec::from_iter(specs.iter().map(describe)).join(" ").replace("slots.", ""))
}

#[test]
fn topdown_on_amd_goes_by_the_model() {
    let on = |model| topdown(&AMD.replace("0002fam0019mod0011", model), Purpose::Counting);
    let others = "retiring=c1 fe-bound=1000001a0 be-bound=100001ea0 issued=7aa";
    for zen4 in ["0002fam0019mod0011", "0002fam0019mod0061", "0002fam0019mod00A0"] {
        assert_eq!(on(zen4), Ok(format!("total/6=76 {others}")));
    }
    assert_eq!(on("0002fam001Amod0044"), Ok(format!("total/8=76 {others}")));
    for other in ["0002fam0019mod0021", "0002fam0017mod0031", "0002fam001Bmod0000", "0000fam001A"] {
        assert_eq!(on(other), Err(NoTopdown::NoEvents("cpu".into())));
    }
}

#[test]
fn topdown_takes_every_event_on_every_type_of_core() {
    let without =
        |files: &str, start| topdown(&files.replace(start, "gone/file"), Purpose::Counting);
    let lacking = |pmu: &str| Err(NoTopdown::NoEvents(pmu.into()));
    // Silvermont, where bad speculation would always read 0.
    assert_eq!(without(SKYLAKE, "cpu/events/topdown-recovery"), lacking("cpu"));
    assert_eq!(without(HYBRID, "cpu_atom/events/"), lacking("cpu_atom"));
    assert_eq!(without(AMD, "cpu/type"), Err(NoTopdown::NoCounters));
}

#[test]
fn groups_hand_their_modifiers_to_their_members() {
    let list = "faults, g{cycles:p,cpu/event=1,umask=2/}:u,mem:0x10/8:w,cs/period=9,name=x/";
    let specs = machine(INTEL).1.parse(list).unwrap();
    let names: Vec<_> = specs.iter().map(|spec| (spec.name.as_str(), spec.follows)).collect();
    assert_eq!(
        names,
        [
            ("faults", false),
            ("cycles:pu", false),
            ("cpu/event=1,umask=2/u", true),
            ("mem:0x10/8:w", false),
            ("x", false)
        ]
    );
    let attr = specs[1].attr(&specs[1].encodings[0]);
    assert_eq!((attr.precise_ip(), attr.exclude_kernel(), attr.exclude_user()), (1, 1, 0));
    assert_eq!(specs[4].rate, Some(Rate::Period(9)));
}

#[test]
fn mistakes_are_named() {
    let (_root, intel) = machine(INTEL);
    for (list, expected) in [
        ("cylces:u", r#"did you mean "cycles"?"#),
        ("L1-dcache-load-mises", r#"did you mean "L1-dcache-load-misses"?"#),
        ("mem-laods", r#"did you mean "mem-loads"?"#),
        ("sched_switch", r#"did you mean "sched:sched_switch"?"#),
        ("sched:sched_swich", r#"did you mean "sched:sched_switch"?"#),
        ("cpu/umsak=1/", r#"did you mean "umask"?"#),
        ("cpi/event=1/", r#"did you mean "cpu"?"#),
        ("mem_load_retired.l3_miss", "give its code"),
        ("iTLB-stores", "no event named"),
        ("cpu/umask=256/", "umask takes a number from 0 to 0xff"),
        ("cpu/event=1", "must end with a /"),
        ("cycles:z", "'z' is no modifier"),
        ("cycles:pppp", "highest precision"),
        ("cycles/umask=1/", "takes the terms name, period and freq"),
        ("cycles/period=0/", "from 1 up"),
        ("{cycles,{cs}}", "lacks its }"),
        ("cycles,,cs", "an event is missing"),
        ("cycles}", "out of place"),
        ("mem:0x10/3", "the length is"),
    ] {
        let message = intel.parse(list).unwrap_err().to_string();
        assert!(message.contains(expected), "{list}: {message}");
    }
    assert!(matches!(machine(AMD).1.parse("sched:sched_switch"), Err(Error::NoTracing(_))));
}

#[test]
fn every_listed_name_is_understood() {
    for files in [INTEL, HYBRID, AMD] {
        let (_root, machine) = machine(files);
        for name in machine.list().iter().flat_map(|listed| &listed.names) {
            assert_eq!(&machine.parse(name).unwrap()[0].name, name);
        }
    }
    for name in generic::names().filter(|name| !name.ends_with("_time")) {
        let (kind, config) = generic::find(&name).unwrap();
        assert_eq!(generic::find(&name_of(kind, config)), Some((kind, config)));
    }
}

#[test]
fn any_text_is_read_or_refused() {
    let (_root, intel) = machine(INTEL);
    let word = "cycles|cpu|mem|sched|event|umask|period|name|config1|mem-loads|l1d|miss|r1|0x|\
                [0-9]{1,22}|[ukpP]|[-,,{}//::=*' ]|[-,,{}//::=*' ]|\\PC";
    let config = ProptestConfig::with_cases(2000);
    proptest!(config.clone(), |(words in proptest::collection::vec(word, 0..10))| {
        // What an event is called reads as the same event.
        for spec in intel.parse(&words.concat()).unwrap_or_default() {
            if !words.contains(&"name".to_owned()) {
                prop_assert_eq!(&intel.parse(&spec.name).unwrap()[0].encodings, &spec.encodings);
            }
        }
    });
    let (_root, amd) = machine(AMD);
    proptest!(config, |(event in 0..1_u64 << 12, umask in 0..256_u64)| {
        let specs = amd.parse(&format!("{{cs,cpu/umask={umask},event={event:#x}/}}:k")).unwrap();
        prop_assert_eq!(specs[1].encodings[0].config[0], event >> 8 << 32 | umask << 8 | event & 255);
    });
}
