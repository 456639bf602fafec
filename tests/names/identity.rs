//! When two pieces of code are one function, and when they are two.

use std::collections::BTreeSet;

use super::recording::Recording;
use crate::support::have;

fn check_pieces(flags: &str) {
    let compile = format!("gcc -O2 -fipa-cp-clone {flags}");
    let recording = Recording::of(&format!(
        "cp $W/names/spin.h . && cp $W/names/pieces.c one.c && cp one.c two.c \
         && {compile} -c -DOTHER two.c && {compile} one.c two.o -o program \
         && nm program | grep -q split.cold && nm program | grep -q special.constprop"
    ));
    recording.assert_calls("main;split;unusual");
    recording.assert_calls("main;special");
    let count = |symbol| recording.functions(symbol).len();
    assert_eq!(["split", "special", "both_ways", "twin"].map(count), [1, 1, 1, 2]);
    let twins = recording.functions("twin");
    assert_ne!(twins[0], twins[1]);
}

table! { check_pieces:
    pieces_and_namesakes_with_dwarf ["gcc"] "-g";
    pieces_and_namesakes_with_symbols ["gcc"] "";
    pieces_and_namesakes_with_lto ["gcc"] "-flto";
}

#[test]
fn functions_without_a_linkage_name_are_qualified() {
    if !have(&["g++"]) {
        return;
    }
    let recording = Recording::of("g++ -O2 -g $W/names/scopes.cc -o program");
    recording.assert_calls("main;app::(anonymous namespace)::Hidden::run");
    recording.assert_calls("main;main::{lambda at line 27}::operator()");
    recording.assert_calls("main;main::{lambda at line 28}::operator()");
    assert_eq!(recording.functions("app::step").len(), 2, "{}", recording.folded());

    let constructors =
        recording.0.locations.iter().filter(|it| recording.name(it).contains("Widget"));
    let copies: BTreeSet<_> =
        constructors.map(|it| (it.function, it.inlined_into.is_some())).collect();
    let function = copies.first().unwrap().0;
    assert_eq!(copies, [(function, false), (function, true)].into());
}
