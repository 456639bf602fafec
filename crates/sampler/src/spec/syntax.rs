//! Takes lists, groups and terms apart. It knows no event.

use super::Error;

/// One event of a list.
#[derive(Debug, PartialEq, Eq)]
pub struct Item<'a> {
    pub text: &'a str,
    pub group_modifiers: &'a str,
    pub follows: bool,
}

pub fn items(list: &str) -> Result<Vec<Item<'_>>, Error> {
    let malformed = |reason| Error::malformed(list, reason);
    let (mut items, mut rest) = (Vec::new(), list);
    loop {
        let text = take_event(&mut rest);
        // What stands before a brace is the name of the group, which nothing shows.
        if let Some(inside) = rest.strip_prefix('{') {
            rest = inside;
            let mut members = vec![take_event(&mut rest)];
            while let Some(more) = rest.strip_prefix(',') {
                rest = more;
                members.push(take_event(&mut rest));
            }
            rest = rest.strip_prefix('}').ok_or_else(|| malformed("a group lacks its }"))?;
            let group_modifiers = match take_event(&mut rest) {
                "" => "",
                after => after.strip_prefix(':').ok_or_else(|| malformed("a comma is missing"))?,
            };
            let member = |(index, text)| Item { text, group_modifiers, follows: index > 0 };
            items.extend(members.into_iter().enumerate().map(member));
        } else {
            items.push(Item { text, group_modifiers: "", follows: false });
        }
        match rest.strip_prefix(',') {
            Some(more) => rest = more,
            None if !rest.is_empty() => return Err(malformed("a brace is out of place")),
            None if items.iter().any(|item| item.text.is_empty()) => {
                return Err(malformed("an event is missing"));
            }
            None => return Ok(items),
        }
    }
}

/// Takes all up to the next comma or brace that is not between an event's slashes.
fn take_event<'a>(rest: &mut &'a str) -> &'a str {
    // The slash of a breakpoint stands alone.
    let has_terms = !rest.trim_start().starts_with("mem:");
    let mut in_terms = false;
    let end = rest.find(|character| {
        in_terms ^= has_terms && character == '/';
        !in_terms && matches!(character, ',' | '{' | '}')
    });
    let (event, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after;
    event.trim()
}

/// `key` or `key=value`.
pub type Term<'a> = (&'a str, Option<&'a str>);

pub fn terms(list: &str) -> impl Iterator<Item = Term<'_>> {
    let terms = list.split(',').map(str::trim).filter(|term| !term.is_empty());
    terms.map(|term| match term.split_once('=') {
        Some((key, value)) => (key.trim(), Some(value.trim().trim_matches('\''))),
        None => (term, None),
    })
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The code in `r1a8` or `r0x1a8`.
pub fn raw_code(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}
