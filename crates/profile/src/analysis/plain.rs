//! Names come from the target, which may have put anything in them.

use std::borrow::Cow;

/// Spells out the characters that would end a line, command a terminal or reorder text.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

fn is_active(character: char) -> bool {
    // Unicode's line and paragraph separators, and its controls for the direction of text.
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn spells_out_controls_and_keeps_the_rest() {
        assert_eq!(plain("a\n\x1b[2J\u{9b}\u{202e}"), r"a\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(plain("größe<'a, \"名\">"), "größe<'a, \"名\">");
    }
}
