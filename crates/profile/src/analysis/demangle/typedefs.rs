//! The C++ library's types as a program spells them. A symbol has the templates behind those names.

/// The inline namespaces and the tag by which libstdc++ and libc++ version their ABI.
const VERSIONS: [(&str, &str); 3] =
    [("std::__cxx11::", "std::"), ("std::__1::", "std::"), ("[abi:cxx11]", "")];

/// What follows `basic_string`, `basic_ostream` and the like in a typedef without `basic_`.
const ARGUMENTS: [&str; 2] =
    ["<char, std::char_traits<char>, std::allocator<char> >", "<char, std::char_traits<char> >"];

/// `None` if that changes nothing.
pub fn with_typedefs(name: &str) -> Option<String> {
    if !name.contains("std::basic_") && !VERSIONS.iter().any(|(it, _)| name.contains(it)) {
        return None;
    }
    let name = VERSIONS.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
    let mut pieces = name.split("std::basic_");
    let mut spelled = pieces.next()?.to_owned();
    for piece in pieces {
        let (class, rest) = piece.split_at(piece.find('<').unwrap_or(piece.len()));
        match ARGUMENTS.iter().find_map(|arguments| rest.strip_prefix(arguments)) {
            // The space only kept two `>` apart.
            Some(rest) => {
                let rest = rest.strip_prefix(' ').filter(|it| it.starts_with('>')).unwrap_or(rest);
                spelled.extend(["std::", class, rest]);
            }
            None => spelled.extend(["std::basic_", piece]),
        }
    }
    Some(spelled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_templates_of_char_have_typedefs() {
        let string = "basic_string<char, std::char_traits<char>, std::allocator<char> >";
        for (name, spelled) in [
            (format!("f[abi:cxx11](std::__cxx11::{string} const&)"), "f(std::string const&)"),
            (
                format!("std::__1::list<std::__1::{string} >::sort()"),
                "std::list<std::string>::sort()",
            ),
            (format!("std::{string}::~basic_string()"), "std::string::~basic_string()"),
            (
                "std::basic_istream<char, std::char_traits<char> >::get()".into(),
                "std::istream::get()",
            ),
            ("std::basic_regex<char>::assign()".into(), "std::basic_regex<char>::assign()"),
        ] {
            assert_eq!(with_typedefs(&name).unwrap(), spelled);
        }
        assert_eq!(with_typedefs("std::vector<int>::size()"), None);
    }
}
