//! `/tmp/perf-PID.map`: lines of a hexadecimal start and size, and a name.

use std::io::{BufRead, Read};

use super::Code;

/// Reading stops for good at a longer line.
const MAX_LINE: u64 = 1 << 20;

/// Reads the complete lines, and returns their length. The format has no times, so each piece of
/// code is taken to be there `since`. A last line without its end counts only if `is_final`.
pub(super) fn read(
    mut input: impl BufRead,
    since: u64,
    is_final: bool,
    code: &mut Vec<Code>,
) -> u64 {
    let (mut line, mut length) = (Vec::new(), 0);
    while let Ok(size @ 1..) = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
        if !line.ends_with(b"\n") && (!is_final || size as u64 == MAX_LINE) {
            break;
        }
        code.extend(parse(&String::from_utf8_lossy(&line), since));
        length += size as u64;
        line.clear();
    }
    length
}

fn parse(line: &str, since: u64) -> Option<Code> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once([' ', '\t'])?;
        Some((u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()?, rest))
    }
    let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
    let (size, name) = number(rest)?;
    let name = Some(name.trim()).filter(|name| !name.is_empty())?.into();
    Some(Code { addresses: start..start.checked_add(size)?, since, name, lines: Box::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &str, is_final: bool) -> (u64, Vec<String>) {
        let mut code = Vec::new();
        let length = read(text.as_bytes(), 0, is_final, &mut code);
        (length, code.iter().map(|it| format!("{:x?} {}", it.addresses, it.name)).collect())
    }

    #[test]
    fn lines_read_as_each_runtime_writes_them() {
        let text = "\u{feff}10 8 JS:*f a b.js:1\r\n\nnoise\n0x0020 0x0008 int A.ü()\n";
        assert_eq!(read_text(text, false).1, ["10..18 JS:*f a b.js:1", "20..28 int A.ü()"]);
    }

    #[test]
    fn a_partial_line_waits_until_the_end() {
        assert_eq!(read_text("10 8 f\n20 8 g", false), (7, vec!["10..18 f".into()]));
        assert_eq!(read_text("10 8 f\n20 8 g", true).1, ["10..18 f", "20..28 g"]);
    }
}
