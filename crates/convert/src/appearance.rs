//! What the pictures share: how a function looks, and how text stays text.

use std::borrow::Cow;
use std::fmt::{self, Write};

use rprof_profile::LibraryKind;
use rprof_profile::analysis::{Code, Selection, SymbolId, plain};
use rprof_text::{numbers, shorten};

/// The most characters in the label of a box.
const LABEL: usize = 64;

/// Hues that are easy to tell apart, from each other and from the kernel's.
const HUES: [u16; 10] = [42, 152, 205, 258, 350, 128, 88, 222, 178, 192];
const KERNEL_HUE: u16 = 24;

pub fn short_name(name: &str) -> Cow<'_, str> {
    shorten::function(name, LABEL)
}

/// One hue for each crate or namespace, and for the other functions of each library. Code that is
/// unknown has none.
pub fn hue(code: &Code, symbol: SymbolId) -> Option<u16> {
    let library = &code.profile().libraries[code.library(symbol)?];
    if library.kind == LibraryKind::Kernel {
        return Some(KERNEL_HUE);
    }
    code.function(symbol)?;
    let name = code.name(symbol).trim_start_matches(['<', '&']);
    let (word, rest) = name.split_at(name.find([':', '<', '(', ' ']).unwrap_or(name.len()));
    let family = if rest.starts_with("::") { word } else { library.name() };
    Some(HUES[hash(family) as usize % HUES.len()])
}

/// From 0 to 7. It sets a box apart from its neighbours of the same hue.
pub fn shade(name: &str) -> u8 {
    (hash(name) % 8) as u8
}

/// A function keeps its colour from one picture to the next, and one version of rprof to the next.
pub fn hash(text: &str) -> u32 {
    crc32fast::hash(text.as_bytes())
}

/// The command that was recorded.
pub fn title(selection: &Selection) -> String {
    plain(&selection.code().profile().run.command.join(" ")).into_owned()
}

/// Such as `3.1 s of cpu-clock`, for the first selected event.
pub fn total(selection: &Selection) -> String {
    let events = &selection.code().profile().events;
    let first = selection.events().first().zip(selection.total().first());
    first.map_or("No samples".to_owned(), |(&id, cost)| numbers::amount(cost.weight, &events[id]))
}

/// Prints as the content of an element or an attribute, in HTML or XML.
pub struct Markup<'t>(pub &'t str);

impl fmt::Display for Markup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plain(self.0).chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            // XML has no way to spell these.
            '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(character),
        })
    }
}
