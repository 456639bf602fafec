//! Reads the files of Callgrind, Cachegrind and other tools, by the Callgrind Format Specification.

mod assembly;
mod callees;
mod events;
mod parser;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use rprof_profile::Profile;

use self::parser::Parser;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Far above the longest C++ name.
const LONGEST_LINE: u64 = 16 << 20;

/// Inherited events and compressed names let a few bytes stand for many. What is kept of a real
/// file takes up to ten times its size.
const MOST_GROWTH: usize = 32;
const ALLOWANCE: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a Callgrind file")]
    NotCallgrind,
    #[error("line {line}: {fault}")]
    Line { line: u64, fault: Fault },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is in format version {0}, and only version 1 is defined")]
    Version(u64),
    #[error("`{0}` is not a number")]
    Number(String),
    #[error("`{0}` is not part of the Callgrind format")]
    Syntax(String),
    #[error("no name has the number {0}")]
    UndefinedName(u64),
    #[error("no event is called `{0}`")]
    UndefinedEvent(String),
    #[error("there are more costs than `events:` has names")]
    TooManyCosts,
    #[error(
        "there are more than {} events, or {} inherited ones",
        events::MOST,
        events::MOST_INHERITED
    )]
    TooManyEvents,
    #[error("the line is longer than 16 MiB")]
    TooLong,
    #[error("its events and names expand to more than {MOST_GROWTH} times its size")]
    TooMuchGrowth,
    #[error("`{0}` must come before this line")]
    Missing(&'static str),
    #[error("a line of costs must follow `calls=`")]
    CallWithoutCost,
}

impl Fault {
    /// The start of `text`, for a message.
    fn quote(text: &str) -> String {
        rprof_profile::analysis::plain(&text.chars().take(40).collect::<String>()).into_owned()
    }
}

pub struct Loaded {
    pub profile: Profile,
    /// Signs that a part of the file is missing, or is not shown as it stands.
    pub warnings: Vec<String>,
}

/// Several files one after the other are read as the parts of one. Xdebug compresses its files.
pub fn read(mut input: impl BufRead) -> Result<Loaded, Error> {
    match input.fill_buf()?.starts_with(&GZIP) {
        true => read_text(BufReader::new(MultiGzDecoder::new(input))),
        false => read_text(input),
    }
}

fn read_text(mut input: impl BufRead) -> Result<Loaded, Error> {
    let mut parser = Parser::default();
    let mut warnings = Vec::new();
    let (mut bytes, mut allowed) = (Vec::new(), ALLOWANCE);
    for line in 1.. {
        bytes.clear();
        let length = match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes) {
            Err(error)
                if error.kind() == io::ErrorKind::UnexpectedEof && parser.is_recognised() =>
            {
                warnings.push(format!("the compressed file is cut short at line {line}"));
                break;
            }
            length => length? as u64,
        };
        let text = String::from_utf8_lossy(&bytes);
        allowed = allowed.saturating_add(MOST_GROWTH * bytes.len());
        let outcome = match length {
            0 => break,
            LONGEST_LINE => Err(Fault::TooLong),
            _ => parser.line(text.trim_start_matches('\u{feff}').trim_ascii()),
        };
        match outcome {
            Ok(()) if parser.kept_bytes() > allowed => {
                return Err(Error::Line { line, fault: Fault::TooMuchGrowth });
            }
            Ok(()) => {}
            Err(fault) if !parser.is_recognised() => {
                log::debug!("the input is no Callgrind file: {fault}");
                return Err(Error::NotCallgrind);
            }
            Err(_) if length < LONGEST_LINE && !text.ends_with('\n') => {
                warnings.push(format!("the file ends inside line {line}, which is left out"));
            }
            Err(fault) => return Err(Error::Line { line, fault }),
        }
    }
    let file = parser.finish().ok_or(Error::NotCallgrind)?;
    warnings.extend(file.warnings());
    Ok(Loaded { profile: file.into_profile(), warnings })
}

/// Decimal, or hexadecimal after `0x`.
fn number(text: &str) -> Result<u64, Fault> {
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| Fault::Number(Fault::quote(text)))
}
