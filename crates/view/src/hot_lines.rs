//! One of the hottest lines, as the text and the interactive report lay it out.

use crossterm::style::Stylize;
use rprof_profile::analysis::{Code, HotLine};
use rprof_text::hot_lines::{Describer, Description};
use rprof_text::shorten;

use crate::Notation;
use crate::styled::Line;

pub const TITLE: &str = "Your hottest lines, with the libraries that they call";

/// The most lines that [`lay_out`] gives.
pub const HEIGHT: usize = 3;

/// The function and its place, and under them what is known of the text and the callee. All of it
/// stands beside the costs, within `room`.
pub fn lay_out(
    code: &Code,
    describer: &Describer,
    line: &HotLine,
    notation: Notation,
    room: usize,
) -> Vec<Line> {
    const INDENT: &str = "  ";
    let Description { place, text, spent_on } = describer.describe(line);
    let room = room.max(2 * INDENT.len() + 2);
    let place = place.map(|place| format!("{INDENT}{}", shorten::elide(&place, room / 2, 0)));
    let place = place.unwrap_or_default();
    let name = notation.bare_name(code, line.symbol);
    let name = notation.function(name, &[], room - shorten::width(&place));
    let mut first = Line::from(name.bold());
    first.push(place.dark_cyan());
    let room = room - INDENT.len();
    let indented = |text: String| format!("{INDENT}{}", shorten::elide(&text, room, room - 1));
    let text = text.map(|text| indented(text).stylize());
    let spent_on = spent_on.map(|text| indented(text).dim());
    [first].into_iter().chain([text, spent_on].into_iter().flatten().map(Line::from)).collect()
}
