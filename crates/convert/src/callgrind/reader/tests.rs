use proptest::prelude::*;
use rprof_profile::analysis::*;

use super::*;
use crate::callgrind::{Exporter, Options};

/// Compression, jumps, inlined lines, namesakes, an inherited event and two parts.
const FILE: &str = "\
# callgrind format
version: 1
pid: 7
cmd: ./größe a
part: 1
desc: Trigger: dump
positions: instr line
event: Both = Ir + 2 * Dr : Weighted
events: Ir Dr
summary: 165 3

ob=(1) /my dir/app
fl=(1) /my dir/名.c
fn=(1) main
0x10 3 5 1
jcnd=1/2 +8 +1
* *
jfi=(2) inline.h
jump=1 +9 70
+1 *
fi=(2)
+0x10 +67 10
cob=(2) libc.so
cfi=(3) ???
cfn=(2) (anonymous namespace)::f(int)
calls=4 0x500 0
* * 100 2
fe=(1)
cfn=(2)
calls=0 +1 +1
-2 -66 50
fn=(2)
+1 * 50
ob=(2)
fl=(3)
fn=(2)
0x500 0 0x64 2
totals: 165 3

part: 2
events: Dr Ir
ob=(9)
ob=(1)
fl=(1)
fn=(1)
0x10 3 0 35
";

fn loaded(text: &str) -> Profile {
    let loaded = read(text.as_bytes()).unwrap();
    assert_eq!(loaded.warnings, [""; 0]);
    loaded.profile
}

/// `name self inclusive calls` for each function, in the first event.
fn functions(profile: &Profile, filter: &Filter) -> Vec<String> {
    let code = Code::new(profile, Inlining::Shown);
    let row = |row: &FlatRow| {
        let name = code.bare_name(row.key.symbol.unwrap());
        let (own, inclusive) = (row.own[0].weight, row.inclusive[0].weight);
        let cycle = row.cycle.map(|number| format!(" <{number}>")).unwrap_or_default();
        format!("{name} {own} {inclusive} {}{cycle}", row.calls.unwrap_or(0))
    };
    let flat = FlatProfile::new(&Selection::new(&code, filter), &[SortKey::Symbol]);
    flat.rows.iter().map(row).collect()
}

fn exported(profile: &Profile) -> String {
    let code = Code::new(profile, Inlining::Shown);
    let selection = Selection::new(&code, &Filter::default());
    let mut out = Vec::new();
    Exporter::new(&selection, &Options::new(1), &|_| None).merged().write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn reads_all_of_the_format() {
    let mut profile = loaded(FILE);
    let f = "(anonymous namespace)::f";
    let all = [format!("{f} 100 100 4"), "main 50 200 0".to_owned(), format!("{f} 50 50 0")];
    assert_eq!(functions(&profile, &Filter::default()), all);
    let again = functions(&loaded(&exported(&profile)), &Filter::default());
    assert_eq!(again[..2], [&format!("{f}(int) [libc.so] 100 100 4"), &*all[1]]);
    let both = Filter { events: vec!["Both".into()], ..Filter::default() };
    assert_eq!(functions(&profile, &both)[1], "main 52 206 0");
    let text = exported(&profile);
    assert!(text.contains("\n0x1f 4 0 0 0\n") && text.contains("inline.h\n0x21 70 10 0 10\n"));

    assert_eq!(Vec::from_iter(profile.dumps()), [(0, "dump")]);
    profile.keep_parts(|part| part == 2);
    assert_eq!(functions(&profile, &Filter::default()), ["main 35 35 0"]);
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let spaced = format!("\n{}", FILE.replace('\n', " \n\n"));
    for text in [&FILE.replace('\n', "\r\n"), &format!("\u{feff}{FILE}"), &spaced, FILE.trim_end()]
    {
        assert_eq!(loaded(text), loaded(FILE));
    }
}

#[test]
fn xdebug_compresses_and_appends() {
    let run = "\n==== NEW PROFILING FILE ======\nversion: 1\npart: 1\nevents: Time\nfl=(1) w.php\n\
               fn=(1) f\n2 30\nfn=(2) {main}\n1 70\ncfn=(1)\ncalls=1 0 0\n5 30\nsummary: 100\n";
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(run.as_bytes(), Default::default())
        .read_to_end(&mut gzip)
        .unwrap();
    for profile in [loaded(&run.repeat(2)), read(&gzip.repeat(2)[..]).unwrap().profile] {
        assert_eq!(functions(&profile, &Filter::default()), ["{main} 140 200 0", "f 60 60 2"]);
    }
    let cut = read(&gzip.repeat(2)[..gzip.len() + 12]).unwrap();
    assert!(cut.warnings[0].contains("cut short"));
    assert_eq!(functions(&cut.profile, &Filter::default()), ["{main} 70 100 0", "f 30 30 1"]);
}

#[test]
fn negative_costs_are_an_event_of_their_own() {
    let text = "events: Ir Dr\nfn=f\n1 -22 1\nfn=g\n+1 5 2\nsummary: -17 3\n";
    let Loaded { profile, warnings } = read(text.as_bytes()).unwrap();
    assert_eq!(
        warnings,
        ["Ir has only its positive costs; `-e IrNegative` shows the negative ones"]
    );
    let of = |event: &str| {
        functions(&profile, &Filter { events: vec![event.into()], ..Filter::default() })
    };
    assert_eq!([of("Ir"), of("IrNegative")], [["g 5 5 0"], ["f 22 22 0"]]);
    assert_eq!(of("Dr"), ["g 2 2 0", "f 1 1 0"]);
}

#[test]
fn a_callee_is_found_however_little_is_said_of_it() {
    for text in [
        "fi=a.py\nfn=f\n1 90\nfi=b.py\nfn=main\n1 10\ncfn=f\ncfi=a.py\ncalls=1 1\n1 90",
        "ob=app\nfl=b.c\nfn=main\n1 10\ncfl=a.c\ncfn=f\ncalls=1 1\n1 90\nob=lib\nfl=a.c\nfn=f\n1 90",
        "fl=b.c\nfn=main\n1 10\ncfn=f\ncalls=1 1\n1 90\nfl=a.c\nfn=f\n1 90",
        "fn=main\n1 10\ncfn=f [1/2]\ncalls=1 1\n1 90\nfn=f\ncfn=f [2/2]\ncalls=0 1\n1 90\nfn=f\n1 90",
    ] {
        let profile = loaded(&format!("events: A\n{text}\n"));
        assert_eq!(
            functions(&profile, &Filter::default()),
            ["f 90 90 1", "main 10 100 0"],
            "{text}"
        );
    }
    let namesakes = loaded("events: A\nfi=a.py\nfn=f\n1 2\nfi=b.py\nfn=f\n1 1\n");
    assert_eq!(functions(&namesakes, &Filter::default()), ["f 2 2 0", "f 1 1 0"]);
}

#[test]
fn no_function_costs_more_than_the_whole() {
    let profile = loaded("events: A\nfn=f\n1 5\ncfn=g\ncalls=1 1\n1 900\nfn=g\n1 4\n");
    assert_eq!(functions(&profile, &Filter::default()), ["f 5 9 0", "g 4 9 1"]);
}

#[test]
fn a_cycle_counts_nothing_twice() {
    // main > a > b > a > b > a, each with a cost of 1.
    let graph = |inner: &str| {
        let call = |callee: &str, cost| format!("cfn={callee}\ncalls=1 0\n0 {cost}\n");
        let (a2, b2) = (&format!("a{inner}"), &format!("b{inner}"));
        let frames = ["main", "a", "b", a2, b2, a2];
        let frame = |at: usize| {
            let callee = frames.get(at + 1).map(|callee| call(callee, 5 - at));
            format!("fn={}\n0 1\n{}", frames[at], callee.unwrap_or_default())
        };
        loaded(&format!("events: Ir\n{}", (0..6).map(frame).collect::<String>()))
    };
    let (detected, ignored) =
        (Filter::default(), Filter { cycles: Cycles::Ignored, ..Filter::default() });
    assert_eq!(functions(&graph(""), &detected), ["a 3 3 3 <1>", "b 2 2 2 <1>", "main 1 6 0"]);
    assert_eq!(functions(&graph(""), &ignored), ["a 3 9 3", "b 2 6 2", "main 1 6 0"]);
    let levelled = ["a'2 2 2 2 <1>", "main 1 6 0", "a 1 5 1", "b 1 4 1", "b'2 1 1 1 <1>"];
    assert_eq!(functions(&graph("'2"), &detected), levelled);

    let profile = graph("");
    let code = Code::new(&profile, Inlining::Shown);
    let stacks = Selection::new(&code, &detected).tree();
    let a = stacks.exact().unwrap().cycles[0].members[0];
    let callers = Neighbours::of(&stacks, a).callers.into_iter();
    let callers = callers.map(|it| (code.name(it.symbol), it.costs[0].weight, it.calls));
    assert_eq!(Vec::from_iter(callers), [("main", 5, Some(1)), ("b", 0, Some(2))]);
}

#[test]
fn each_of_several_files_has_its_own_header() {
    let first = "summary: 5\npositions: instr line\nevents: A\nfn=f\n0x10 1 5\n";
    let profile = loaded(&format!("{first}version: 1\nevent: B = 0x10 A\nevents: A\nfn=g\n1 7\n"));
    assert_eq!(functions(&profile, &Filter::default()), ["g 7 7 0", "f 5 5 0"]);
    let inherited = Filter { events: vec!["B".into()], ..Filter::default() };
    assert_eq!(functions(&profile, &inherited), ["g 112 112 0"]);
}

#[test]
fn a_small_file_cannot_take_much_memory() {
    let each = |count, text: fn(usize) -> String| (0..count).map(text).collect::<String>();
    let inherited = each(30, |n| format!("event: B{n} = A\n"));
    let (events, name) = (each(128, |n| format!(" A{n}")), "x".repeat(100_000));
    for text in [
        format!("events: A\n{inherited}fn=f\n{}", "1 1\n".repeat(100_000)),
        format!("events:{events}\nfn=f\n{}", "part: 1\n1 1\n".repeat(100_000)),
        format!("events: A\nfn=(1) {name}\n{}", each(9999, |n| format!("fl={n}\nfn=(1)\n1 1\n"))),
    ] {
        let error = read(text.as_bytes()).err();
        assert!(matches!(error, Some(Error::Line { fault: Fault::TooMuchGrowth, .. })));
    }
}

#[test]
fn a_name_also_means_the_inner_calls_of_its_function() {
    let profile = loaded("events: A\nfn=f(int)\n1 1\nfn=f(int)'2\n1 2\nfn=g\n1 4\n");
    let filter = Filter { symbols: vec!["f".into()], ..Filter::default() };
    assert_eq!(functions(&profile, &filter), ["f(int)'2 2 2 0", "f 1 1 0"]);
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (text, message) in [
        ("# notes\nhello", "it is not a Callgrind file"),
        ("title: notes", "it is not a Callgrind file"),
        ("# callgrind format\nversion: 2", "line 2: it is in format version 2"),
        ("events: A\nfn=(3)", "line 2: no name has the number 3"),
        ("events: A\nfn=f\n1 2 3", "line 3: there are more costs"),
        ("events: A\nfn=f\n1 2.5", "line 3: `2.5` is not a number"),
        ("events: A\n1 2", "line 2: `fn=` must come before"),
        ("events: A\nfn=f\ncfn=g\ncalls=1 0\nfn=g", "line 5: a line of costs must follow"),
        ("events: A\nevent: B = C\nfn=f\n1 2", "line 4: no event is called `C`"),
        ("events: A\n\x1b[2J", r"line 2: `\u{1b}[2J` is not part"),
    ] {
        let error = read(format!("{text}\n").as_bytes()).err().unwrap().to_string();
        assert!(error.starts_with(message), "{error}");
    }
    let cut = read(&FILE.as_bytes()[..FILE.find("lls=0").unwrap()]).unwrap().warnings;
    assert!(cut[0].contains("ends inside line 30") && cut[1].contains("add up to 15, but"));
}

proptest! {
    #[test]
    fn damage_causes_no_panic(
        edits in prop::collection::vec((0..FILE.len(), 0..4u8, any::<u8>()), 1..5)
    ) {
        let mut bytes = FILE.as_bytes().to_vec();
        for (at, kind, byte) in edits {
            let at = at.min(bytes.len() - 1);
            let line = at..at + bytes[at..].iter().position(|&it| it == b'\n').unwrap_or(0);
            match kind {
                0 => bytes[at] = byte,
                1 => bytes[at] = b"0123456789\n ()*-+"[usize::from(byte) % 17],
                2 => drop(bytes.drain(line)),
                _ => drop(bytes.splice(line, *b" 18446744073709551615")),
            }
        }
        if let Ok(Loaded { profile, .. }) = read(&bytes[..]) {
            functions(&profile, &Filter::default());
            exported(&profile);
        }
    }

    /// The calls need not add up, and may form any cycles.
    #[test]
    fn any_graph_keeps_its_self_costs(
        lines in prop::collection::vec((0..8u8, prop::option::of(0..8u8), 1..100_000u64), 1..60),
    ) {
        let line = |&(function, callee, cost): &(u8, Option<u8>, u64)| {
            let call = callee.map(|callee| format!("cfn=f{callee}\ncalls=1 0\n"));
            format!("fn=f{function}\n{}{} {cost}\n", call.unwrap_or_default(), cost % 5)
        };
        let profile = loaded(&format!("events: Ir\n{}", lines.iter().map(line).collect::<String>()));
        let rows = functions(&profile, &Filter::default());
        for &(function, ..) in &lines {
            let own: u64 = lines.iter().filter(|it| (it.0, it.1) == (function, None)).map(|it| it.2).sum();
            let start = format!("f{function} {own} ");
            prop_assert!(rows.iter().any(|row| row.starts_with(&start)), "{rows:?}");
        }
    }

    /// The stacks are estimated, but without cycles each function gets its very cost back.
    #[test]
    fn an_export_reads_back_with_the_same_costs(
        stacks in prop::collection::vec((prop::collection::vec(0..6u8, 1..7), 1..1000u32), 1..12),
        is_acyclic: bool,
    ) {
        let line = |(mut frames, count): (Vec<u8>, u32)| {
            if is_acyclic {
                frames.sort();
                frames.dedup();
            }
            format!("main{} {count}\n", frames.iter().map(|n| format!(";f{n}")).collect::<String>())
        };
        let recording = rprof_profile::testing::profile(&stacks.into_iter().map(line).collect::<String>());
        let graph = loaded(&exported(&recording));
        let inclusive = |profile, filter: &Filter| {
            let rows = functions(profile, filter).into_iter().filter(|row| !row.contains('\''));
            let rows = rows.map(|row| {
                let words: Vec<&str> = row.split(' ').collect();
                (words[0].to_owned(), words[2].parse::<u64>().unwrap() / 1000)
            });
            rows.collect::<std::collections::BTreeMap<_, _>>()
        };
        let expected = inclusive(&recording, &Filter::default());
        prop_assert_eq!(&inclusive(&graph, &Filter::default()), &expected);
        let estimated = inclusive(&graph, &Filter { libraries: vec!["*".into()], ..Filter::default() });
        prop_assert!(!is_acyclic || estimated == expected, "{estimated:?}");
    }
}
