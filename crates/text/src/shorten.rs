//! Fits long C++ and Rust names into a column, giving up first what says least.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// In the columns of a terminal.
pub fn width(text: &str) -> usize {
    text.width()
}

/// `name` in at most `room` columns.
pub fn function(name: &str, room: usize) -> Cow<'_, str> {
    if width(name) <= room {
        return name.into();
    }
    let mut shorter = String::new();
    for depth in [usize::MAX, 2, 1, 0] {
        shorter = simplify(name, depth);
        if width(&shorter) <= room {
            break;
        }
    }
    // The end has the function's own name, and the start only its modules.
    elide(&shorter, room, room / 4).into_owned().into()
}

/// `name` without any template arguments or parameters, for a sentence.
pub fn brief(name: &str) -> String {
    let name = simplify(name, 0).replace("::<…>", "").replace("<…>", "").replace("(…)", "");
    name.trim_end_matches(" const").to_owned()
}

/// The last folder and the name, since a name such as `mod.rs` says little alone.
pub fn path(path: &str) -> &str {
    path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// `name` for a box of a flame graph. Scopes go from the front until it fits, since the last part
/// says most, but a short name such as `run` says nothing without its class.
pub fn for_box(name: &str, room: usize) -> String {
    const TELLING: usize = 9;
    let name = simplify(name, 0).replace("::<…>", "");
    let is_outside =
        |at: &usize| name[..*at].matches('<').count() == name[..*at].matches('>').count();
    let starts = name.match_indices("::").map(|(at, _)| at + 2).filter(is_outside);
    let mut rest = &*name;
    for start in starts.take_while(|start| name.len() - start >= TELLING) {
        if width(rest) > room {
            rest = &name[start..];
        }
    }
    if room < 3 { String::new() } else { elide(rest, room, room - 1).into_owned() }
}

/// `text` in at most `room` columns, of which `head` are from its start and the rest from its end.
pub fn elide(text: &str, room: usize, head: usize) -> Cow<'_, str> {
    if width(text) <= room {
        return text.into();
    }
    let start = &text[..fitting(text.chars(), head)];
    let end = &text[text.len() - fitting(text.chars().rev(), room.saturating_sub(head + 1))..];
    format!("{start}…{end}").into()
}

/// The bytes of as many of `characters` as fit.
fn fitting(characters: impl Iterator<Item = char>, mut room: usize) -> usize {
    let fits = |character: &char| {
        room.checked_sub(character.width().unwrap_or(1)).map(|left| room = left).is_some()
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}

/// Drops the modules of names within brackets, and argument lists nested deeper than `deepest`.
pub fn simplify(name: &str, deepest: usize) -> String {
    let mut text = String::new();
    // For each open bracket, whether it began a list of arguments.
    let mut open: Vec<bool> = Vec::new();
    let mut depth = 0;
    let (mut previous, mut rest) = ("", name);
    while let Some(token) = next_token(rest) {
        rest = &rest[token.len()..];
        let was_hidden = depth > deepest;
        match token {
            "<" | "(" => {
                // Not so in `<T as Trait>::f` or `ns::(anonymous namespace)::f`.
                let is_list = previous.starts_with(|c| is_word(c) || matches!(c, '>' | ')'))
                    || (token == "<" && previous == ":" && !rest.starts_with("impl "));
                open.push(is_list);
                depth += usize::from(is_list);
            }
            ">" | ")" => depth -= usize::from(open.pop() == Some(true)),
            _ => {}
        }
        let is_module = token.starts_with(is_word)
            && rest.strip_prefix("::").is_some_and(|rest| rest.starts_with(is_word));
        match (was_hidden, depth > deepest) {
            (true, true) => {}
            (false, true) if rest.starts_with(')') => text += token,
            (false, true) => text.extend([token, "…"]),
            _ if is_module && !open.is_empty() => rest = &rest["::".len()..],
            _ => text += token,
        }
        previous = token;
    }
    text
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// A word, an arrow, a C++ operator's name, or else one character.
fn next_token(text: &str) -> Option<&str> {
    const OPERATORS: [&str; 12] =
        ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"];
    let length = match &text[..text.find(|c| !is_word(c)).unwrap_or(text.len())] {
        word @ "operator" => {
            let sign = OPERATORS.iter().find(|&sign| text[word.len()..].starts_with(sign));
            word.len() + sign.map_or(0, |sign| sign.len())
        }
        "" if text.starts_with("->") => 2,
        "" => text.chars().next()?.len_utf8(),
        word => word.len(),
    };
    Some(&text[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpp_name_loses_its_details_step_by_step() {
        let name = "std::vector<std::pair<int, std::string>, std::allocator<int> >::push_back(std::pair<int, std::string> const&)";
        assert_eq!(function(name, 200), name);
        assert_eq!(
            [90, 80, 40, 20].map(|room| function(name, room)),
            [
                "std::vector<pair<int, string>, allocator<int> >::push_back(pair<int, string> const&)",
                "std::vector<pair<…>, allocator<…> >::push_back(pair<…> const&)",
                "std::vector<…>::push_back(…)",
                "std::…::push_back(…)",
            ]
        );
    }

    #[test]
    fn brackets_that_hold_no_arguments_stay() {
        for (name, short) in [
            (
                "<alloc::vec::Vec<T> as core::iter::Extend<fn() -> u8>>::extend::<a::B>",
                "<Vec<…> as Extend<…>>::extend::<…>",
            ),
            (
                "core::fmt::<impl core::fmt::Debug for u8>::fmt",
                "core::fmt::<impl Debug for u8>::fmt",
            ),
            ("a::(anonymous namespace)::f()", "a::(anonymous namespace)::f()"),
            ("A<int>::operator<<(int)", "A<…>::operator<<(…)"),
            ("A<int>::operator()(int) const", "A<…>::operator()(…) const"),
            (")>><(", ")>><…"),
        ] {
            assert_eq!(simplify(name, 0), short);
        }
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        assert_eq!(elide("名前の長い関数", 8, 3), "名…関数");
    }

    #[test]
    fn never_takes_more_than_its_room() {
        for room in 1..30 {
            assert!(width(&function("größe::<名前<ü>, (a, b)>::ünd_so_weiter", room)) <= room);
        }
    }
}
