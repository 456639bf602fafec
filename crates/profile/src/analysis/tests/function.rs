//! What is shown of one function, and of one project.

use super::*;

fn symbol(code: &Code, name: &str) -> SymbolId {
    (0..code.symbol_count()).map(SymbolId::new).find(|&id| code.name(id) == name).unwrap()
}

fn spell(code: &Code, links: &[Link]) -> String {
    let link = |link: &Link| {
        let mark = if link.inlined { "+" } else { "" };
        let calls = link.calls.map(|count| format!("x{count}")).unwrap_or_default();
        format!("{mark}{}={}{calls}", code.name(link.symbol), link.costs[0].samples)
    };
    links.iter().map(link).collect::<Vec<_>>().join(" ")
}

/// The functions whose names begin with `std` are from a system header.
pub fn with_header(stacks: &str) -> Profile {
    let mut profile = testing::profile(stacks);
    profile.libraries[0].path = "/opt/app".to_owned();
    let header = Some(profile.files.push("/usr/include/c++/12/vector".to_owned()));
    for location in &mut profile.locations {
        let function = &mut profile.functions[location.function];
        if function.symbol.as_ref().unwrap().starts_with("std") {
            (function.file, location.file) = (header, header);
        }
    }
    profile
}

#[test]
fn a_call_counts_once_in_a_stack() {
    let profile = testing::profile("main;f;f;f;+g 5 \n main;h;f;g 3 \n main;f 1 \n calls h;f 70");
    with_stacks(&profile, |stacks| {
        let code = stacks.code();
        let Neighbours { callers, callees } = Neighbours::of(stacks, symbol(code, "f"));
        assert_eq!(spell(code, &callers), "main=6 f=5 h=3x70");
        assert_eq!(spell(code, &callees), "g=8 f=5");
        let path = stacks.hottest_path_to(symbol(code, "g"));
        assert_eq!(path, ["main", "f", "f", "f", "g"].map(|name| symbol(code, name)));
    });
}

#[test]
fn inlined_library_code_is_charged_to_the_users_line() {
    let profile = with_header(
        "f:1 1 \n f:2;+std_push:90;+std_copy:91 2 \n f:2;+std_push:92;std_grow:93 4
         f:3;+helper:7;+std_push:90 8 \n f:4;f:4;f:1 16",
    );
    with_stacks(&profile, |stacks| {
        let code = stacks.code();
        let lines =
            Annotation::of(stacks, symbol(code, "f")).lines.into_iter().map(|(at, spot)| {
                let (own, total) = (spot.own[0].samples, spot.total[0].samples);
                format!("{}: {own} {total} {}", at.line, spell(code, &spot.calls))
            });
        let expected = ["1: 17 17 ", "2: 2 6 std_grow=4", "3: 0 8 +helper=8", "4: 0 16 f=16"];
        assert_eq!(Vec::from_iter(lines), expected);

        let rows = FlatProfile::of_tree(stacks, &[SortKey::SourceLine]).rows;
        let own = rows.iter().map(|row| (row.key.source.unwrap().line, row.own[0].samples));
        assert_eq!(Vec::from_iter(own.take(4)), [(1, 17), (7, 8), (93, 4), (2, 2)]);
    });
}

#[test]
fn a_project_pays_for_what_it_calls() {
    let profile = with_header(
        "main;+std_sort;qsort@libc.so;compare 1 \n main;+std_sort;qsort@libc.so 2
         main;std_grow;?@libc.so 4 \n idle@libc.so 8 \n ...;idle@libc.so 16",
    );
    let rows = |project| {
        let code = Code::of_project(&profile, Inlining::Shown, Some(&project));
        let flat = FlatProfile::new(&Selection::new(&code, &Filter::default()), &[SortKey::Symbol]);
        let row = |row: &FlatRow| {
            let (own, total) = (row.own[0].samples, row.inclusive[0].samples);
            format!("{} {own} {total}", code.name(row.key.symbol.unwrap()))
        };
        flat.rows.iter().map(row).collect::<Vec<_>>()
    };
    let guessed = ["[truncated] 16 16", "[outside the project] 8 8", "main 6 7", "compare 1 1"];
    assert_eq!(rows(Project::Guessed), guessed);
    assert_eq!(
        rows(Project::Under("/usr/include".to_owned()))[2..],
        ["std_grow 4 4", "std_sort 3 3"]
    );
}
