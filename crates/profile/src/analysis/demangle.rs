//! Turns the symbols of C++ and Rust back into the names of the source.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cpp_demangle::error::Error;
use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};

/// A few hundred bytes of symbol can stand for gigabytes of name, so names end here.
const LONGEST_NAME: usize = 16 * 1024;

/// Limits on the nesting of a C++ symbol's grammar, and on the time for one that is deep.
const SHALLOW: u32 = 32;
const DEEP: u32 = 256;
const PATIENCE: Duration = Duration::from_secs(2);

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
pub(super) fn without_parameters(name: &str) -> &str {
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

/// cpp_demangle backtracks, so a made-up symbol takes it a time that is exponential in its nesting,
/// and it cannot be stopped. Few real symbols nest deeply: those get a thread that can be left behind.
fn cpp(symbol: &str, parameters: Parameters) -> Option<String> {
    static GAVE_UP: AtomicBool = AtomicBool::new(false);
    match cpp_within(SHALLOW, symbol, parameters) {
        Err(Error::TooMuchRecursion) if !GAVE_UP.load(Ordering::Relaxed) => {}
        outcome => return outcome.ok()?,
    }
    let (sender, receiver) = mpsc::channel();
    let symbol = symbol.to_owned();
    let work = move || sender.send(cpp_within(DEEP, &symbol, parameters));
    thread::Builder::new().stack_size(16 << 20).spawn(work).ok()?;
    let outcome = receiver.recv_timeout(PATIENCE);
    GAVE_UP.fetch_or(outcome == Err(RecvTimeoutError::Timeout), Ordering::Relaxed);
    outcome.ok()?.ok()?
}

fn cpp_within(depth: u32, symbol: &str, parameters: Parameters) -> Result<Option<String>, Error> {
    let limit = ParseOptions::default().recursion_limit(depth);
    // Where GCC's older mangling of a signature is not understood, the name before it still is.
    let (name, rest) = BorrowedSymbol::with_tail_and_options(symbol.as_bytes(), &limit)?;
    let options = DemangleOptions::new().no_return_type().hide_expression_literal_types();
    let options = options.recursion_limit(DEEP);
    let (options, ending) = match parameters {
        Parameters::Hidden => (options.no_params(), ""),
        Parameters::Shown if rest.is_empty() => (options, ""),
        Parameters::Shown => (options.no_params(), "(…)"),
    };
    // An empty parameter pack leaves its comma behind.
    let tidy = |name: String| name.replace(", >", ">") + ending;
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
        assert_eq!(pointer(100_000), None);
        assert_eq!(full(&format!("_R{}", "I".repeat(100_000))), None);
        for _ in 0..100 {
            assert_eq!(full(&format!("_Z1f{}", "SaI".repeat(40))), None);
        }
    }
}
