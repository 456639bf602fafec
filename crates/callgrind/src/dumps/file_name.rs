//! Valgrind's patterns for the names of files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty")]
    Empty,
    #[error("%q{{ has no }}")]
    Unclosed,
    #[error("{0:?} is not set")]
    Unset(OsString),
    #[error("only p, q{{VAR}}, n or % may follow a %")]
    Unknown,
}

/// The pieces between which the pid goes.
#[derive(Clone, Debug)]
pub struct FileName(Vec<OsString>);

impl FileName {
    pub fn parse(pattern: &OsStr) -> Result<FileName, Error> {
        let (mut pieces, mut piece, mut rest) = (Vec::new(), OsString::new(), pattern.as_bytes());
        if rest.is_empty() {
            return Err(Error::Empty);
        }
        while !rest.is_empty() {
            let (text, after): (&[u8], _) = match rest {
                [b'%', b'p', after @ ..] => {
                    pieces.push(std::mem::take(&mut piece));
                    (b"", after)
                }
                [b'%', b'q', b'{', after @ ..] => {
                    let end = after.iter().position(|&it| it == b'}').ok_or(Error::Unclosed)?;
                    let name = OsStr::from_bytes(&after[..end]);
                    piece.push(std::env::var_os(name).ok_or_else(|| Error::Unset(name.into()))?);
                    (b"", &after[end + 1..])
                }
                // It numbers the files of one process, which has only one such name.
                [b'%', b'n', after @ ..] => (b"1", after),
                [b'%', b'%', after @ ..] => (b"%", after),
                [b'%', ..] => return Err(Error::Unknown),
                _ => rest.split_at(1),
            };
            piece.push(OsStr::from_bytes(text));
            rest = after;
        }
        pieces.push(piece);
        Ok(FileName(pieces))
    }

    pub fn has_pid(&self) -> bool {
        self.0.len() > 1
    }

    pub fn path(&self, pid: u32) -> PathBuf {
        let path = PathBuf::from(self.0.join(pid.to_string().as_ref()));
        // Elsewhere in rprof this is standard output, which here belongs to the program.
        if path.as_os_str() == "-" { "./-".into() } else { path }
    }

    /// Qt Creator calls its files `callgrind.out.f1` and so on.
    pub fn is_qt_creators(&self) -> bool {
        let path = self.path(0);
        let number =
            path.file_name().and_then(|name| name.to_str()?.strip_prefix("callgrind.out.f"));
        !self.has_pid() && number.is_some_and(|number| number.parse::<u64>().is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(pattern: &str) -> Option<PathBuf> {
        Some(FileName::parse(pattern.as_ref()).ok()?.path(42))
    }

    #[test]
    fn a_name_is_expanded_as_valgrind_does() {
        assert_eq!(path("%p/100%%p.%n.%p").unwrap().as_os_str(), "42/100%p.1.42");
        assert_eq!(path("%q{PATH}").unwrap().as_os_str(), std::env::var_os("PATH").unwrap());
        assert!(
            ["", "a%", "%x", "%q", "%q{PATH", "%q{ unset }"].iter().all(|it| path(it).is_none())
        );
    }

    #[test]
    fn no_short_pattern_panics() {
        let alphabet = ["%", "p", "q", "{", "}", "=", "é"];
        for number in 0..alphabet.len().pow(5) {
            let letters =
                (0..5).map(|place| alphabet[number / alphabet.len().pow(place) % alphabet.len()]);
            let pattern: String = letters.collect();
            assert!(pattern.contains('%') || path(&pattern) == Some(pattern.into()));
        }
    }
}
