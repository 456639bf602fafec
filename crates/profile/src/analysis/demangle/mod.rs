//! Turns the symbols of C++ and Rust back into the names of the source.

mod deep;
mod scope;
mod simplify;
mod typedefs;

use std::fmt::{self, Write};

use cpp_demangle::error::Error;
use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};

pub(super) use self::scope::{calls_lambda, lambda_owner, outermost_scope};
pub use self::typedefs::with_typedefs;

/// A few hundred bytes of symbol can stand for gigabytes of name, so names end here.
const LONGEST_NAME: usize = 16 * 1024;

/// Limits on the nesting of a C++ symbol's grammar.
const SHALLOW: u32 = 32;
const DEEP: u32 = 256;

/// Whether a C++ name has its parameter list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameters {
    Shown,
    Hidden,
}

/// The name that `symbol` stands for, or `None` if it is not mangled in a known way.
pub fn demangle(symbol: &str, parameters: Parameters) -> Option<String> {
    // Both libraries also accept other forms, such as `f` for `float`.
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let (mangled, suffix) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    // cpp_demangle asserts things that a made-up symbol can break.
    let name = std::panic::catch_unwind(|| rust(mangled).or_else(|| cpp(mangled, parameters)));
    Some(name.ok()?? + suffix)
}

/// The part of a demangled C++ name before its parameter list, or all of another name.
pub(crate) fn without_parameters(name: &str) -> &str {
    let signature = name.trim_end_matches(['&', ' ']).trim_end_matches(" const");
    let mut depth = 0;
    let opens_list = |character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    };
    match signature.rfind(opens_list) {
        Some(start @ 1..) if signature.ends_with(')') => &name[..start],
        _ => name,
    }
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    // The alternate form has no hashes.
    Bounded::collect(|out| write!(out, "{name:#}"))
}

/// A C++ name, and whether all of its symbol was understood.
struct Demangled {
    name: String,
    is_whole: bool,
}

/// Where a signature is not understood, as with GCC's older manglings, the name before it still is.
fn cpp(symbol: &str, parameters: Parameters) -> Option<String> {
    // `simplify` restores the first parameter of a constructor that is a template.
    let may_lack_one = ["C1I", "C2I", "C4I", "C1B", "C2B"].iter().any(|it| symbol.contains(it));
    let direct = match cpp_demangle(symbol, parameters) {
        Some(Demangled { name, is_whole: true }) if !may_lack_one => return Some(name),
        direct => direct,
    };
    let whole = |symbol: &str, shown| cpp_demangle(symbol, shown).filter(|it| it.is_whole);
    let simplified = simplify::simplify(symbol);
    let better = simplified.as_ref().and_then(|it| whole(it.whole.as_ref()?, parameters));
    let name = match better.or(direct) {
        Some(Demangled { name, is_whole: true }) => return Some(name),
        partial => simplified.and_then(|it| whole(&it.name, Parameters::Hidden)).or(partial)?.name,
    };
    Some(name + if parameters == Parameters::Shown { "(…)" } else { "" })
}

/// cpp_demangle backtracks, so a made-up symbol takes it a time that is exponential in its nesting,
/// and it cannot be stopped. Few real symbols nest deeply: those go to a thread that can be left behind.
fn cpp_demangle(symbol: &str, parameters: Parameters) -> Option<Demangled> {
    let outcome = match cpp_within(SHALLOW, symbol, parameters) {
        Err(Error::TooMuchRecursion) => deep::demangle(symbol, parameters)?,
        outcome => outcome,
    };
    outcome.map_err(|error| log::debug!("cpp_demangle cannot parse {symbol:?}: {error}")).ok()?
}

fn cpp_within(
    depth: u32,
    symbol: &str,
    parameters: Parameters,
) -> Result<Option<Demangled>, Error> {
    let limit = ParseOptions::default().recursion_limit(depth);
    let (name, rest) = BorrowedSymbol::with_tail_and_options(symbol.as_bytes(), &limit)?;
    let options = DemangleOptions::new().no_return_type().hide_expression_literal_types();
    let options = options.recursion_limit(DEEP);
    let is_whole = rest.is_empty();
    let options =
        if is_whole && parameters == Parameters::Shown { options } else { options.no_params() };
    // An empty parameter pack leaves its comma behind.
    let tidy = |name: String| Demangled { name: name.replace(", >", ">"), is_whole };
    Ok(Bounded::collect(|out| name.structured_demangle(out, &options)).map(tidy))
}

/// Text that stops its writer once it is too long.
struct Bounded(String);

impl Bounded {
    fn collect(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut text = Self(String::new());
        match write(&mut text) {
            Ok(()) => Some(text.0),
            Err(_) => (text.0.len() > LONGEST_NAME).then(|| text.0 + "…"),
        }
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() > LONGEST_NAME {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn full(symbol: &str) -> Option<String> {
        demangle(symbol, Parameters::Shown)
    }

    #[test]
    fn knows_cpp_and_both_rust_schemes() {
        for (symbol, name) in [
            ("_ZN2ns1C1mEi", "ns::C::m(int)"),
            ("_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            ("_ZN1AIiJEE1fEv", "A<int>::f()"),
            ("_ZN1AC4Ev", "A::A()"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
        ] {
            assert_eq!(full(symbol).as_deref(), Some(name));
        }
        assert_eq!(demangle("_ZN2ns1C1mEi", Parameters::Hidden).as_deref(), Some("ns::C::m"));
    }

    /// In the manglings of clang 18 and later.
    const RECENT: [(&str, &str); 15] = [
        ("_Z11constrainedITkNSt3__18integralEiEvT_", "constrained<int>(int)"),
        ("_ZN1A1mIiEEvT_QrQS1__Xplfp_Li1EE", "A::m<int>(int)"),
        ("_ZN1BIiE4convITkNSt3__114convertible_toIT_EElEEvS4_", "B<int>::conv<long>(long)"),
        ("_Z4packITpTk5SmallJicEEvDpT_", "pack<int, char>(int, char)"),
        ("_Z3tt2ITtTyTyE3AnyEvv", "tt2<Any>()"),
        ("_Z6cvalueITnDk5SmallLi3EEvv", "cvalue<3>()"),
        ("_Z3retIiEDk5SmallT_", "ret<int>(int)"),
        ("_ZF4pal2ITk4LikeIT_EiEv1BIiES1_", "pal2<int>(B<int>, int)"),
        ("_ZN1BIiEC2IiEET_c", "B<int>::B<int>(int, char)"),
        ("_ZThn8_N1A1fITk5SmalliEEvT_", "non-virtual thunk to A::f<int>(int)"),
        ("_Z1fITk5SmalliEvT_.cold", "f<int>(int) [clone .cold]"),
        ("_ZW3mod1fNS_1AES0_", "f(A, A)"),
        (
            "_Z5aliasIiEvT_Qaantsr3stdE12is_pointer_vIS0_ErqXnw_S0_ilLi1EEXtlS0_EXsclcvS0__EE",
            "alias<int>(int)",
        ),
        (
            "_ZZ4uservENKUlTk5SmallT_T0_E_clIiiEEDaS_S0_Q4LikeIS_S_E",
            "user()::{lambda(auto:1, auto:2)#1}::operator()<int, int>(int, int) const",
        ),
        (
            "_Z3inlI1VQrQT__TNS1_10value_typeEXcldtfL0p_4sizeENR8integralQ5SmallIS2_EEEvS1_S2_PS1_",
            "inl<V>(V, V::value_type, V*)",
        ),
    ];

    #[test]
    fn constraints_are_left_out_and_substitutions_still_count_them() {
        for (symbol, name) in RECENT {
            assert_eq!(full(symbol).as_deref(), Some(name));
        }
        assert_eq!(
            demangle(RECENT[2].0, Parameters::Hidden).as_deref(),
            Some("B<int>::conv<long>")
        );
    }

    proptest! {
        #[test]
        fn no_damage_makes_simplifying_panic(
            which in 0..RECENT.len(),
            at: prop::sample::Index,
            junk in "[A-Za-z0-9_é]{0,4}",
            cut in 0..4_usize,
        ) {
            let (start, end) = RECENT[which].0.split_at(at.index(RECENT[which].0.len()));
            let symbol = format!("{start}{junk}{}", end.get(cut..).unwrap_or_default());
            prop_assert!(simplify::simplify(&symbol).is_none_or(|it| it.name.starts_with("_Z")));
        }
    }

    #[test]
    fn a_demangled_name_can_lose_its_parameters() {
        let names = ["A::operator()(void (*)(int)) const", "(below main)", "f(int)'2", "größe"];
        let expected = ["A::operator()", "(below main)", "f(int)'2", "größe"];
        assert_eq!(names.map(without_parameters), expected);
    }

    #[test]
    fn leaves_other_symbols_alone() {
        for symbol in ["f", "main", "RC4", "_Z", "_Zebra", "_R", ""] {
            assert_eq!(full(symbol), None, "{symbol}");
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut_off() {
        let mut symbol = "_Z1f1AIiiE".to_owned();
        for previous in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars() {
            write!(symbol, "S_IS{previous}_S{previous}_E").unwrap();
        }
        let name = full(&symbol).unwrap();
        assert!(name.ends_with('…') && name.len() < 2 * LONGEST_NAME);
    }

    #[test]
    fn a_signature_that_is_not_understood_leaves_the_name() {
        let symbol = "_ZN2wi3negIiEENS_6traitsIT_XsrNS_3intIS2_EE4kindEE4typeE!";
        assert_eq!(full(symbol).as_deref(), Some("wi::neg<int>(…)"));
    }

    /// One test, since giving up lasts for the whole process.
    #[test]
    fn deep_symbols_neither_overflow_the_stack_nor_hang() {
        let pointer = |depth| full(&format!("_Z1f{}i", "P".repeat(depth)));
        assert_eq!(pointer(100), Some(format!("f(int{})", "*".repeat(100))));
        assert_eq!(pointer(100_000).as_deref(), Some("f(…)"));
        assert_eq!(full(&format!("_R{}", "I".repeat(100_000))), None);
        for _ in 0..100 {
            assert_eq!(full(&format!("_Z1f{}", "SaI".repeat(40))).as_deref(), Some("f(…)"));
        }
    }
}
