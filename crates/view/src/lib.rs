//! Terminal views of an rprof profile.

pub mod annotate;
pub mod diff;
mod hot_lines;
pub mod interactive;
mod notation;
pub mod report;
mod rows;
mod styled;

pub use notation::{Notation, Scale};
use rprof_text::shorten;

/// The number of columns, if standard output is a terminal.
pub fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into())
}

/// Breaks `text` at spaces, and indents the lines after the first.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            None => lines.push(word.to_owned()),
            Some(line) if shorten::width(line) + shorten::width(word) < width => {
                line.extend([" ", word])
            }
            Some(_) => lines.push(format!("  {word}")),
        }
    }
    lines
}
