//! Names with wildcards.

use std::fmt;

/// Matches a whole name, by Callgrind's rules: `*` is any text and `?` any character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Pattern {
    pub(super) fn between(&self, before: &str, after: &str) -> Self {
        Self(format!("{before}{}{after}", self.0))
    }

    pub fn matches(&self, name: &str) -> bool {
        let (mut pattern, mut name) = (self.0.chars(), name.chars());
        // Only the latest star ever has to take more, so there is one place to go back to.
        let mut after_star = None;
        loop {
            let wanted = pattern.next();
            if wanted == Some('*') {
                after_star = Some((pattern.clone(), name.clone()));
                continue;
            }
            match (wanted, name.next()) {
                (None, None) => return true,
                (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
                _ => {
                    let Some((rest, untaken)) = &mut after_star else { return false };
                    if untaken.next().is_none() {
                        return false;
                    }
                    (pattern, name) = (rest.clone(), untaken.clone());
                }
            }
        }
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::plain(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn matches_whole_names() {
        let matches = |pattern, name| Pattern::from(pattern).matches(name);
        assert!(matches("foo", "foo") && matches("f?ö", "fäö") && matches("*", ""));
        assert!(matches("ns::*m(*)", "ns::C::m::m(int)") && matches("*ab", "aaab"));
        assert!(!matches("fo", "foo") && !matches("oo", "foo") && !matches("*a?", "ba"));
    }
}
