//! The hottest lines, and the stacks that they are read from.

use proptest::prelude::*;
use proptest::sample::select;

use super::function::with_header;
use super::*;
use crate::LibraryKind;

fn lines(profile: &Profile) -> Vec<String> {
    with_stacks(profile, |stacks| {
        let name = |symbol| stacks.code().readable_name(symbol);
        let spell = |line: &HotLine| {
            let callees = line
                .spent_on
                .iter()
                .map(|it| format!(" {}={}", name(it.0), it.1 / testing::PERIOD));
            let (number, samples) = (line.source.line, line.costs[0].samples);
            format!("{}:{number} {samples}{}", name(line.symbol), callees.collect::<String>())
        };
        Overview::of(stacks.clone()).lines.iter().map(spell).collect()
    })
}

/// The folded stacks that have samples.
fn folded(profile: &Profile) -> Vec<String> {
    with_stacks(profile, |stacks| {
        let stacks = &Overview::of(stacks.clone()).paths;
        let paths =
            paths_of(CallTree { stacks, direction: Direction::TopDown, fold_recursion: false });
        paths
            .iter()
            .filter(|(_, [own, _])| *own > 0)
            .map(|(path, [own, _])| format!("{path} {own}"))
            .collect()
    })
}

fn set_kind(profile: &mut Profile, name: &str, kind: LibraryKind) {
    profile.libraries.iter_mut().find(|library| library.name() == name).unwrap().kind = kind;
}

/// Gives the functions `f0`, `f1` and so on these names.
fn rename(profile: &mut Profile, names: &[&str]) {
    for symbol in profile.functions.iter_mut().filter_map(|function| function.symbol.as_mut()) {
        if let Some(number) = symbol.strip_prefix('f').and_then(|it| it.parse::<usize>().ok()) {
            *symbol = names[number].to_owned();
        }
    }
}

#[test]
fn a_line_pays_for_the_libraries_that_it_calls() {
    let profile = with_header(
        "main:1;f:5;+std_find:90;+std_eq:91;memcmp@libc.so 50
         main:1;f:5;+std_find:90;+std_next:92 10
         main:1;f:5;+std_find:90;+closure:5 5
         main:1;f:6 16 \n main:1;f:6;malloc@libc.so 4
         main:2;qsort@libc.so;compare:9 8 \n main:2;qsort@libc.so;merge@libc.so 7",
    );
    let expected =
        ["f:5 65 std_find=60 memcmp=50", "f:6 20", "compare:9 8", "main:2 7 qsort=7 merge=7"];
    assert_eq!(lines(&profile), expected);
}

#[test]
fn a_line_of_a_header_is_not_taken_for_the_users() {
    let mut profile = with_header("f:5 1 \n f:90 2 \n f:91 2");
    let header = Some(profile.files.last_idx());
    profile.locations.iter_mut().skip(1).for_each(|location| location.file = header);
    assert_eq!(lines(&profile), ["f:0 4", "f:5 1"]);
}

#[test]
fn cost_without_the_project_keeps_its_rows() {
    let mut profile = with_header(
        "main 40 \n std_start;std_run;std_park;poll@libc.so 30 \n ...;memcpy@libc.so 20
         [lost]@lost 6 \n ...;memcpy@libc.so;f:3 3 \n 1",
    );
    set_kind(&mut profile, "lost", LibraryKind::Unsampled);
    let expected = [
        "main:1 40",
        "[outside the project]:0 30 std_park=30 poll=30",
        "[truncated]:0 20 memcpy=20",
        "[lost]:1 6",
        "f:3 3",
        "[unknown]:0 1",
    ];
    assert_eq!(lines(&profile), expected);
}

#[test]
fn plumbing_is_folded_and_the_project_never() {
    let (start, print) =
        ("std_start;clone3@libc.so;std_thread;+std_call;+worker", "std_print;std_flush");
    let kernel = "entry_SYSCALL_64@k.so;sys_write@k.so;vfs@k.so;copy@k.so;+rep";
    let profile = with_header(&format!(
        "{start};std_map;+closure;+std_get;step 1
         {start};{print};write@libc.so;+retry;{kernel} 2"
    ));
    assert_eq!(
        folded(&profile),
        ["worker;closure;step 1", "worker;std_print;write;sys_write;copy 2"]
    );
}

#[test]
fn without_a_project_only_inlined_functions_are_folded() {
    let profile = with_header("std_main;a@libc.so;+b;c@libc.so;+d 999 \n main 1");
    assert_eq!(lines(&profile), [""; 0]);
    assert_eq!(folded(&profile), ["main 1", "std_main;a;c 999"]);
}

#[test]
fn python_functions_take_the_place_of_the_interpreter() {
    let run = "_PyEval_EvalFrameDefault@python3;PyObject_Vectorcall@python3";
    let mut profile = testing::profile(&format!(
        "pymain@python3;f0@jit;{run};f1@jit;{run};list_contains@python3;compare@python3 6
         pymain@python3;f0@jit;{run};f2@jit;{run};f3@jit;{run};join@python3;memcpy@libc.so 3
         pymain@python3;init@python3 1"
    ));
    set_kind(&mut profile, "jit", LibraryKind::Jit);
    profile.locations.iter_mut().for_each(|it| (it.file, it.line) = (None, 0));
    let names = [
        "py::<module>:/me/job.py",
        "py::Index.add:/me/job.py",
        "py::dumps:/lib/python3.12/json/__init__.py",
        "py::encode:/lib/python3.12/json/encoder.py",
    ];
    rename(&mut profile, &names);
    let expected = [
        "Index.add (job.py):0 6 list_contains=6",
        "<module> (job.py):0 3 dumps (json/__init__.py)=3 memcpy=3",
        "[outside the project]:0 1 init=1",
    ];
    assert_eq!(lines(&profile), expected);
    with_stacks(&profile, |stacks| {
        let [libraries, functions] = Overview::with_tables(stacks.clone()).1;
        let (library, function) = (&libraries.rows[0], &functions.rows[0]);
        assert_eq!(profile.libraries[library.key.library.unwrap()].name(), "python3");
        assert_eq!(stacks.code().name(function.key.symbol.unwrap()), names[1]);
        assert_eq!([library.own[0].samples, function.own[0].samples], [7, 6]);
    });
}

#[test]
fn closures_and_async_functions_have_readable_names() {
    let names = [
        ("<Task as core::future::Future>::poll", ""),
        ("app::serve::{{closure}}", "app::serve (async)"),
        ("app::read::{closure#0}", "app::read (async)"),
        ("app::read::{closure#0}::{closure#1}", "app::read (closure)"),
        ("<PollFn<F> as core::future::Future>::poll", ""),
        ("app::select::{{closure}}", "app::select (closure)"),
        ("app::write::{{closure}}", "app::write (async)"),
        ("app::get", ""),
        ("app::get::{{closure}}", "app::get (closure)"),
        ("{async_fn#0}<u8>", "async (app.c)"),
        ("_ZZN3app3runEiENKUlvE_clEv", "app::run (lambda)"),
        ("std::sort<main::{lambda()#1}>()", ""),
        ("__memmove_avx_unaligned_erms", "memmove"),
        (
            "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE6appendEPKc",
            "std::string::append(char const*)",
        ),
    ];
    let library = |n| if [0, 4, 11, 12].contains(&n) { "libc.so" } else { "app" };
    let frames = Vec::from_iter((0..names.len()).map(|n| format!("f{n}@{}", library(n))));
    let mut profile = testing::profile(&format!("{} 1", frames.join(";")));
    rename(&mut profile, &names.map(|it| it.0));
    let code = Code::new(&profile, Inlining::Shown);
    let symbols = profile.frames.indices().map(|frame| code.sites_at(frame)[0].symbol);
    for (symbol, (name, readable)) in symbols.clone().zip(names) {
        assert_eq!(code.readable_name(symbol), if readable.is_empty() { name } else { readable });
    }
    let narrowed = Code::of_project(&profile, Inlining::Shown, Some(&Project::Guessed));
    assert_eq!(narrowed.readable_name(symbols.clone().nth(1).unwrap()), names[1].1);
    let meant = |name: &str| {
        Vec::from_iter(code.meant_by(&name.into(), symbols.clone()).iter().map(|&it| code.name(it)))
    };
    assert_eq!(meant("serve"), [names[1].0]);
    assert_eq!(meant("std::string::append").len(), 1);
    assert_eq!(meant("app::get"), [names[7].0]);
    assert_eq!(meant("app::get (closure)"), [names[8].0]);
}

fn mixed_profiles() -> impl Strategy<Value = Profile> {
    let frames = ["a:1", "a:2", "b", "+c", "+a", "std_d", "+std_e", "f@libc.so", "?@libz.so"];
    let stack =
        (select(&["", "...;"][..]), prop::collection::vec(select(frames.to_vec()), 0..12), 1..9);
    prop::collection::vec(stack, 0..12).prop_map(|stacks| {
        let lines = stacks
            .iter()
            .map(|(root, frames, count)| format!("{root}{} {count}\n", frames.join(";")));
        with_header(&format!("main 9\n{}", lines.collect::<String>()))
    })
}

proptest! {
    #[test]
    fn folding_loses_no_cost_and_keeps_the_totals_of_the_project(profile in mixed_profiles()) {
        let code = Code::new(&profile, Inlining::Shown);
        let stacks = Selection::new(&code, &Filter::default()).tree();
        let (Overview { lines, paths }, [_, table]) = Overview::with_tables(stacks.clone());
        let functions = stacks.fold_system_inlining();
        prop_assert_eq!(table, FlatProfile::of_tree(&functions, &[SortKey::Library, SortKey::Symbol]));
        let totals = |tree| {
            let rows = FlatProfile::of_tree(tree, &[SortKey::Symbol]).rows.into_iter();
            let totals = rows.map(|row| (row.key.symbol.unwrap(), row.inclusive));
            BTreeMap::from_iter(totals.filter(|(symbol, _)| !code.is_system(*symbol)))
        };
        for tree in [&functions, &paths] {
            prop_assert_eq!((tree.total(), totals(tree)), (stacks.total(), totals(&stacks)));
        }
        for lines in [lines, HotLine::of_all_code(&stacks)] {
            let sum: u64 = lines.iter().map(|line| line.costs[0].weight).sum();
            prop_assert_eq!(sum, stacks.total()[0].weight);
        }
    }
}
