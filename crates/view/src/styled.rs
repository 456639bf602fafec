//! Lines of text with colours.

use std::io::{self, Write};

use crossterm::style::{ContentStyle, StyledContent, Stylize};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub type Span = StyledContent<String>;

/// How much styling the output takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Styling {
    None,
    /// Bold, dim and reverse.
    Attributes,
    Colours,
}

impl Styling {
    /// For a terminal, as the user's environment wants it.
    pub fn of_terminal() -> Self {
        let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        if no_colour { Self::Attributes } else { Self::Colours }
    }
}

/// Its text has to be [`plain`](rprof_text::plain) already.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<Span>);

impl From<Span> for Line {
    fn from(span: Span) -> Self {
        Self(vec![span])
    }
}

impl Line {
    pub fn push(&mut self, span: Span) {
        self.0.push(span);
    }

    pub fn append(&mut self, other: Line) {
        self.0.extend(other.0);
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|span| span.content().width()).sum()
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|span| span.content().as_str()).collect()
    }

    /// Cuts or pads it to exactly `width` columns.
    pub fn fit(mut self, width: usize) -> Self {
        let mut room = width;
        for span in &mut self.0 {
            let fits = |character: &char| {
                let left = room.checked_sub(character.width().unwrap_or(0));
                left.inspect(|&left| room = left).is_some()
            };
            *span = span.style().apply(span.content().chars().take_while(fits).collect());
        }
        self.push(" ".repeat(room).stylize());
        self
    }

    /// As the line under the cursor.
    pub fn reversed(&self) -> Self {
        self.text().reverse().into()
    }

    pub fn write(&self, out: &mut impl Write, styling: Styling) -> io::Result<()> {
        self.0.iter().try_for_each(|span| {
            let style = match styling {
                Styling::None => ContentStyle::new(),
                Styling::Attributes => {
                    ContentStyle { attributes: span.style().attributes, ..ContentStyle::new() }
                }
                Styling::Colours => *span.style(),
            };
            write!(out, "{}", style.apply(span.content()))
        })
    }
}
