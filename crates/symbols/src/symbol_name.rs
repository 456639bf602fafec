//! What compilers, linkers and C libraries do to the name of a function.

/// Suffixes of the pieces and specialised copies of a function.
#[rustfmt::skip]
const PIECES: [&[u8]; 10] = [
    b"cold", b"warm", b"part", b"isra", b"constprop", b"localalias", b"specialized", b"argprom",
    // clang's -fbasic-block-sections and -fsplit-machine-functions.
    b"__part", b"eh",
];

/// Suffixes with which link-time optimisation keeps static functions of one name apart.
const PRIVATE: [&[u8]; 3] = [b"lto_priv", b"llvm", b"__uniq"];

/// A symbol, taken apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SymbolName<'a> {
    /// The function's own name.
    pub function: &'a [u8],
    /// Whether the symbol is a piece or a copy of the function, as `parse.cold` is.
    pub is_piece: bool,
    /// The number in a suffix such as `.lto_priv.1`.
    pub private: Option<u64>,
}

impl<'a> SymbolName<'a> {
    pub fn parse(symbol: &'a [u8]) -> Self {
        let mut parsed = Self { function: symbol, is_piece: false, private: None };
        while let Some((mut stem, mut suffix)) = split_suffix(parsed.function) {
            let mut number = None;
            if suffix.iter().all(u8::is_ascii_digit) {
                let digits = suffix.iter().map(|digit| u64::from(digit - b'0'));
                number = digits.reduce(|sum, digit| sum.wrapping_mul(10).wrapping_add(digit));
                (stem, suffix) = split_suffix(stem).unwrap_or_default();
            }
            if PIECES.contains(&suffix) {
                parsed.is_piece = true;
            } else if PRIVATE.contains(&suffix) && number.is_some() {
                parsed.private = number;
            } else {
                break;
            }
            parsed.function = stem;
        }
        parsed
    }
}

fn split_suffix(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let dot = memchr::memrchr(b'.', name).filter(|&dot| dot > 0)?;
    Some((&name[..dot], &name[dot + 1..]))
}

/// `memcpy` for `memcpy@@GLIBC_2.14`. Go has `@` in its names, but only before a path.
pub(crate) fn without_version(symbol: &[u8]) -> &[u8] {
    match memchr::memchr(b'@', symbol) {
        Some(at) if at > 0 && !symbol.contains(&b'/') => &symbol[..at],
        _ => symbol,
    }
}

/// Whether the name is a C++ or Rust symbol.
pub(crate) fn is_mangled(name: &[u8]) -> bool {
    name.starts_with(b"_Z") || name.starts_with(b"_R")
}

/// How many underscores mark the name as one for internal use.
pub(crate) fn underscores(name: &[u8]) -> usize {
    name.iter().take_while(|&&byte| byte == b'_').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_taken_off() {
        for (symbol, function, is_piece, private) in [
            ("parse", "parse", false, None),
            ("parse.cold", "parse", true, None),
            ("parse.cold.12", "parse", true, None),
            ("_Z1fv.constprop.0.isra.0.cold", "_Z1fv", true, None),
            ("parse.__part.3", "parse", true, None),
            ("_Z1fv.eh", "_Z1fv", true, None),
            ("__x86.get_pc_thunk.bx", "__x86.get_pc_thunk.bx", false, None),
            ("step.lto_priv.1.cold", "step", true, Some(1)),
            ("_ZN1a1bE.llvm.123", "_ZN1a1bE", false, Some(123)),
            ("main.work.func1.2", "main.work.func1.2", false, None),
            ("nested.0", "nested.0", false, None),
            (".cold", ".cold", false, None),
        ] {
            let expected = SymbolName { function: function.as_bytes(), is_piece, private };
            assert_eq!(SymbolName::parse(symbol.as_bytes()), expected, "{symbol}");
        }
    }

    #[test]
    fn versions_are_taken_off() {
        assert_eq!(without_version(b"memcpy@@GLIBC_2.14"), b"memcpy");
        assert_eq!(without_version(b"a.org/b@v1/c.F"), b"a.org/b@v1/c.F");
    }
}
