//! How costs and names are spelled, in every view.

use std::borrow::Cow;

use rprof_profile::Unit;
use rprof_profile::analysis::{Code, SymbolId, share};
use rprof_text::numbers::{grouped, precise_duration};
use rprof_text::shorten;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notation {
    pub scale: Scale,
    /// Whether template arguments and parameters are left out even where they fit.
    pub short_names: bool,
    /// Whether functions have their [readable names](Code::readable_name).
    pub readable_names: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// Shares of all that is selected.
    #[default]
    Relative,
    /// Shares of a branch's parent, or of the function whose lines or calls are shown.
    Parent,
    Absolute,
}

impl Scale {
    /// `whole` is what it would be a share of.
    pub(crate) fn cost(self, weight: u64, whole: u64, unit: Unit) -> String {
        match (self, unit, 100.0 * share(weight, whole)) {
            (Scale::Absolute, Unit::Nanoseconds, _) => precise_duration(weight as f64),
            (Scale::Absolute, Unit::Count, _) => grouped(weight),
            (_, _, ..0.05) => "<0.1%".to_owned(),
            (_, _, percent) => format!("{percent:.1}%"),
        }
    }

    /// The columns that any part of `total` takes.
    pub(crate) fn width(self, total: u64, unit: Unit) -> usize {
        let widest = if self == Scale::Absolute { "999.9 ms" } else { "100.0%" };
        self.cost(total, total, unit).len().max(widest.len())
    }
}

impl Notation {
    pub(crate) fn name<'c>(self, code: &'c Code, symbol: SymbolId) -> &'c str {
        if self.readable_names { code.readable_name(symbol) } else { code.name(symbol) }
    }

    /// The same without a C++ parameter list.
    pub(crate) fn bare_name<'c>(self, code: &'c Code, symbol: SymbolId) -> &'c str {
        let name = self.name(code, symbol);
        if name == code.name(symbol) { code.bare_name(symbol) } else { name }
    }

    /// A function's name followed by the notes that hold, within `room`.
    pub(crate) fn function(self, name: &str, notes: &[(bool, &str)], room: usize) -> String {
        let (name, notes) = self.parts(name, notes, room);
        name + &notes
    }

    pub(crate) fn parts(self, name: &str, notes: &[(bool, &str)], room: usize) -> (String, String) {
        let notes: Vec<&str> = notes.iter().filter(|(holds, _)| *holds).map(|&(_, n)| n).collect();
        let notes =
            if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
        let room = room.saturating_sub(notes.len()).max(room / 2);
        let name =
            if self.short_names { shorten::simplify(name, 0).into() } else { Cow::from(name) };
        (shorten::function(&name, room).into_owned(), notes)
    }
}
