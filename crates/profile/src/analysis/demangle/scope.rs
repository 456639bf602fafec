//! Where a function is written: in which crate or namespace, and in which other function.

/// The crate, or the outermost namespace or class, of a mangled symbol. It is read off the start,
/// which is a hundred times faster than demangling. `None` if it is not there.
pub fn outermost_scope(symbol: &str) -> Option<&str> {
    if let Some(path) = symbol.strip_prefix("_R") {
        return crate_of_v0(path);
    }
    // A `Z` begins the function that a local name is in.
    let name = symbol.strip_prefix("_Z")?.trim_start_matches('Z');
    let nested = name.strip_prefix('N').map(|it| it.trim_start_matches(['r', 'V', 'K', 'R', 'O']));
    match nested.unwrap_or(name).as_bytes() {
        [b'S', b't' | b'a' | b'b' | b's' | b'i' | b'o' | b'd', ..] => Some("std"),
        // Rust's legacy mangling spells all of `<Type as Trait>` as one identifier.
        _ => identifier(nested?).filter(|scope| !scope.starts_with("_$")),
    }
}

/// For a method it is the crate that has the `impl`.
fn crate_of_v0(mut path: &str) -> Option<&str> {
    fn after_disambiguator(text: &str) -> Option<&str> {
        text.strip_prefix('s').map_or(Some(text), |rest| Some(rest.split_once('_')?.1))
    }
    loop {
        let (tag, rest) = path.split_at_checked(1)?;
        path = match tag {
            "I" => rest,
            "N" => rest.get(1..)?,
            "M" | "X" => after_disambiguator(rest)?,
            "C" => return identifier(after_disambiguator(rest)?),
            _ => return None,
        };
    }
}

/// A length, and so many bytes. Rust's v0 puts `_` between them if they begin with one.
fn identifier(text: &str) -> Option<&str> {
    let (length, rest) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
    let rest = if rest.starts_with("___") { &rest[1..] } else { rest };
    rest.get(..length.parse().ok()?)
}

/// Whether a mangled symbol is of the function by which `std::function`, `std::thread` or Qt calls
/// a lambda. Without debug information, that is all there is of a lambda that was inlined.
pub fn calls_lambda(symbol: &str) -> bool {
    ["9_M_invokeE", "6_M_runE", "4implEiPNS_15QSlotObjectBase"].iter().any(|it| symbol.contains(it))
}

/// The function in which the first lambda of a demangled C++ name is written, with any parameters.
pub fn lambda_owner(name: &str) -> Option<&str> {
    // The second is clang's.
    let end = ["::{lambda", "::$_"].iter().filter_map(|mark| name.find(mark)).min()?;
    let mut depth = 0;
    let begins_argument = |character| {
        depth += i32::from(matches!(character, '>' | ')'));
        depth -= i32::from(matches!(character, '<' | '('));
        depth < 0 || (depth == 0 && character == ',')
    };
    let start = name[..end].rfind(begins_argument).map_or(0, |at| at + 1);
    Some(name[start..end].trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scope_is_read_off_each_mangling() {
        for (symbol, scope) in [
            ("_ZNK2ns1C1mEi", Some("ns")),
            ("_ZNSt6vectorIiSaIiEE9push_backEOi", Some("std")),
            ("_ZSt4sortIPiEvT_S1_", Some("std")),
            ("_ZZN3app3runEvENKUlvE_clEv", Some("app")),
            ("_ZN4core3fmt5write17h0123456789abcdefE", Some("core")),
            ("_RINvNtCs1a_4core3ptr13drop_in_placeNtCs2b_3app1TEB4_", Some("core")),
            ("_RNvXs0_NtCs2b_3app2dbINtNtCs1a_5alloc3vec3VechENtB5_4Load4load", Some("app")),
            ("_RNvCs1a_7___rustc12___rust_alloc", Some("__rustc")),
            ("_ZN9_$LT$T$GT$1f17h0123456789abcdefE", None),
            ("_Z5parsePKc", None),
            ("_ZN99short", None),
            ("_RNé", None),
        ] {
            assert_eq!(outermost_scope(symbol), scope, "{symbol}");
        }
    }

    #[test]
    fn a_lambda_is_found_among_template_arguments() {
        for (name, owner) in [
            ("a::f(int, char)::{lambda()#1}::operator()", Some("a::f(int, char)")),
            ("std::_Function_handler<void (), main::$_0>::_M_invoke", Some("main")),
            ("run<B<int, int>::g()::{lambda(int)#2}>", Some("B<int, int>::g()")),
            ("a::f", None),
        ] {
            assert_eq!(lambda_owner(name), owner);
        }
    }
}
