//! How symbols are spelled, and which of them a name means.

use std::borrow::Cow;

use super::{Code, Symbol, SymbolId};
use crate::analysis::demangle::{Parameters, demangle, without_parameters};
use crate::analysis::{Pattern, outer_name, plain};
use crate::{Function, LibraryId, LibraryKind};

impl<'p> Code<'p> {
    /// The full name, such as `ns::C::m(int)`, `libz.so.1+0x2f40` or `[unknown in libz.so.1]`.
    pub fn name(&self, symbol: SymbolId) -> &str {
        self.names[symbol].get_or_init(|| self.spell(symbol, Parameters::Shown))
    }

    /// The name without a C++ parameter list.
    pub fn bare_name(&self, symbol: SymbolId) -> &str {
        self.bare_names[symbol].get_or_init(|| self.spell(symbol, Parameters::Hidden))
    }

    /// Empty for a pseudo-frame.
    pub fn library_name(&self, symbol: SymbolId) -> &'p str {
        self.library(symbol).map_or("", |id| self.profile.libraries[id].name())
    }

    /// Whether `pattern` matches the full name, the bare name or the mangled symbol. In a call
    /// graph, the name of a function also matches its inner calls, such as `f(int)'2`.
    pub fn matches(&self, symbol: SymbolId, pattern: &Pattern) -> bool {
        let mangled = self.function(symbol).and_then(|function| function.symbol.as_deref());
        let outer = self.profile.graph.as_ref().and_then(|_| outer_name(self.name(symbol)));
        mangled.is_some_and(|mangled| pattern.matches(mangled))
            || outer
                .is_some_and(|it| pattern.matches(it) || pattern.matches(without_parameters(it)))
            || pattern.matches(self.name(symbol))
            || pattern.matches(self.bare_name(symbol))
            || self.twins(symbol).into_iter().flatten().any(|twin| {
                let spellings =
                    [Parameters::Shown, Parameters::Hidden].map(|it| readable(twin, it));
                pattern.matches(twin) || spellings.iter().any(|name| pattern.matches(name))
            })
    }

    /// The symbols of the functions that share this one's code, if several were folded into it.
    fn twins(&self, symbol: SymbolId) -> Option<impl Iterator<Item = &'p str>> {
        let function = self.function(symbol).filter(|_| self.profile.graph.is_none())?;
        let symbols = function.symbol.as_deref()?;
        // A runtime may call its generated code anything.
        let is_shared = symbols.contains(Function::TWIN_SEPARATOR)
            && self.profile.libraries[function.library].kind != LibraryKind::Jit;
        is_shared.then(|| symbols.split(Function::TWIN_SEPARATOR))
    }

    /// Those of `symbols` that a user means by `name`. If it matches none as it is, it may lack
    /// its scope or its template arguments, or be a [readable name](Self::readable_name).
    pub fn meant_by(
        &self,
        name: &Pattern,
        symbols: impl Iterator<Item = SymbolId> + Clone,
    ) -> Vec<SymbolId> {
        let forms = [("", ""), ("*::", ""), ("", "<*>"), ("*::", "<*>"), ("*::", "::<*>")];
        let tests = [Self::matches, Self::matches_readable_name];
        let attempts = tests.into_iter().flat_map(|test| forms.map(|form| (test, form)));
        let mut found = attempts.map(|(test, (before, after))| {
            let pattern = name.between(before, after);
            Vec::from_iter(symbols.clone().filter(|&symbol| test(self, symbol, &pattern)))
        });
        found.find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn matches_readable_name(&self, symbol: SymbolId, pattern: &Pattern) -> bool {
        let readable = self.readable_name(symbol);
        let bare = self.source_name(symbol).map_or_else(|| without_parameters(readable), |it| it.0);
        pattern.matches(bare) || pattern.matches(readable)
    }

    fn spell(&self, symbol: SymbolId, parameters: Parameters) -> Box<str> {
        if let Some(twins) = self.twins(symbol) {
            let names: Vec<_> = twins.map(|twin| readable(twin, parameters)).collect();
            return plain(&format!("[shared] {}", names.join(Function::TWIN_SEPARATOR))).into();
        }
        let library_name = |id: LibraryId| self.profile.libraries[id].name();
        let unknown = |id| format!("[unknown in {}]", library_name(id).trim_matches(['[', ']']));
        let name: Cow<str> = match self.symbol(symbol) {
            Symbol::PseudoFrame(name) => name.into(),
            Symbol::Unnamed(library) => unknown(library).into(),
            Symbol::Function(_, Function { library, symbol, address, .. }) => {
                match (symbol.as_deref().map(str::trim).filter(|s| !s.is_empty()), address) {
                    // Callgrind has demangled it.
                    (Some(name), _)
                        if parameters == Parameters::Hidden && self.profile.graph.is_some() =>
                    {
                        without_parameters(name).into()
                    }
                    (Some(symbol), _) => readable(symbol, parameters),
                    (None, Some(start)) => format!("{}+{start:#x}", library_name(*library)).into(),
                    (None, None) => unknown(*library).into(),
                }
            }
        };
        plain(&name).into()
    }
}

fn readable(symbol: &str, parameters: Parameters) -> Cow<'_, str> {
    demangle(symbol, parameters).map_or(symbol.into(), Cow::Owned)
}
