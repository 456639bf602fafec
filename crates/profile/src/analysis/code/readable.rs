//! Names as the source has them, where a compiler or a runtime made up others.

use super::{Code, Symbol, SymbolId, function_symbol};
use crate::analysis::demangle::{calls_lambda, lambda_owner, with_typedefs, without_parameters};
use crate::analysis::project::any_word;
use crate::analysis::{plain, python};
use crate::{FrameId, IndexVec, Location, Profile};

/// What follows the name of a glibc function in its variant for one instruction set.
const INSTRUCTION_SETS: &str = "_sse _ssse _avx _evex _fma _erms";

/// How far a chain of `await`s is followed to the executor. A recursion has no end.
const MOST_AWAITS: usize = 64;

impl Code<'_> {
    /// Such as `Db::get (closure)`, `serve (async)`, `main (lambda)`, `Index.add (job.py)`,
    /// `std::string::find(char)` or `memcpy`. For most functions it is the [name](Self::name).
    pub fn readable_name(&self, symbol: SymbolId) -> &str {
        let spell = || {
            let Some((name, note)) = self.source_name(symbol) else {
                return with_typedefs(self.name(symbol)).map(Box::from);
            };
            let name = with_typedefs(name).unwrap_or_else(|| name.to_owned());
            Some(plain(&note.map_or(name.clone(), |note| format!("{name} ({note})"))).into())
        };
        self.readable_names[symbol].get_or_init(spell).as_deref().unwrap_or(self.name(symbol))
    }

    /// The function that it is, or is written in, and a note. `None` if its name will do.
    pub(super) fn source_name(&self, symbol: SymbolId) -> Option<(&str, Option<&str>)> {
        let function = self.function(symbol)?;
        if let Some(python) = python::function(self.profile, function) {
            // `__init__.py` says nothing without its folder.
            let parts = if python.file.ends_with("__.py") { 2 } else { 1 };
            let start = python.file.rmatch_indices('/').nth(parts - 1).map_or(0, |it| it.0 + 1);
            return Some((python.name, Some(python.file[start..].trim_matches(['<', '>']))));
        }
        let name = self.name(symbol);
        if name.starts_with("[shared]") {
            None
        } else if let Some(closure) = Closure::of(name) {
            let is_async = closure.is_async.unwrap_or_else(|| self.is_polled(symbol, &closure));
            let note = match (is_async, closure.levels) {
                (false, _) => "closure",
                (true, 1) => "async",
                (true, _) => "async block",
            };
            Some(match closure.owner {
                "" => (note, self.file_name(symbol)),
                owner => (owner, Some(note)),
            })
        } else if let Some(owner) = lambda_owner(name) {
            // A function that is only given a lambda keeps its name.
            let is_body = name.starts_with(owner) && name.contains("::operator()");
            let holds_body =
                function.symbol.as_deref().is_some_and(calls_lambda) && !self.is_system(symbol);
            (is_body || holds_body).then(|| (without_parameters(owner), Some("lambda")))
        } else {
            Some((without_instruction_set(name).filter(|_| self.is_system(symbol))?, None))
        }
    }

    fn file_name(&self, symbol: SymbolId) -> Option<&str> {
        let Symbol::Function(function, _) = self.symbol(symbol) else { return None };
        let file = self.files()[function.index()]?;
        self.profile.files[file].rsplit('/').next()
    }

    /// rustc mangles the body of an `async fn` or block as a closure. It is known by what runs it:
    /// a `poll`, or the body of another function that is polled.
    fn is_polled(&self, symbol: SymbolId, closure: &Closure) -> bool {
        let callers = self.callers.get_or_init(|| self.find_callers());
        let callers = std::iter::successors(callers[symbol], |&caller| callers[caller]);
        for (step, caller) in callers.take(MOST_AWAITS).enumerate() {
            let outer = Closure::of(self.name(caller));
            let function = outer.as_ref().map_or(self.name(caller), |outer| outer.owner);
            // `poll_fn` runs a true closure, in which `select!` polls futures.
            if step == 0 && (function == closure.owner || function.contains("PollFn<")) {
                break;
            } else if self.is_system(caller) && polls(function) {
                return true;
            } else if outer.is_none() || closure.levels > 1 {
                break;
            }
        }
        false
    }

    /// One caller of each function, be it shown or not.
    fn find_callers(&self) -> IndexVec<SymbolId, Option<SymbolId>> {
        let Profile { stacks, locations, frames, .. } = self.profile;
        let symbol = |location: &Location| function_symbol(self.profile, location.function);
        let mut callers = IndexVec::from_vec(vec![None; self.symbol_count()]);
        let holder = |frame| self.profile.locations_of(frame).last().map(symbol);
        let holders: IndexVec<FrameId, _> = frames.indices().map(holder).collect();
        for (_, stack) in stacks.iter() {
            if let (Some(callee), Some(above)) = (holders[stack.frame], stacks.get(stack.parent)) {
                callers[callee] = self.profile.locations_of(above.frame).next().map(symbol);
            }
        }
        for location in locations {
            if let Some(outer) = location.inlined_into {
                callers[symbol(location)] = Some(symbol(&locations[outer]));
            }
        }
        callers
    }
}

fn polls(function: &str) -> bool {
    function
        .split("::")
        .any(|part| any_word("poll poll_inner poll_future block_on", |it| it == part))
}

/// `memcpy` of `__memcpy_avx_unaligned`. An `__ieee754_` function is only a part of its namesake.
fn without_instruction_set(name: &str) -> Option<&str> {
    let name = name.strip_prefix("__").filter(|name| !name.starts_with("ieee754_"))?;
    let is_end = |&end: &usize| any_word(INSTRUCTION_SETS, |set| name[end..].starts_with(set));
    name.match_indices('_').map(|(end, _)| end).find(is_end).map(|end| &name[..end])
}

/// The parts of the name of a Rust closure.
struct Closure<'n> {
    /// The function that it is written in. Line tables alone do not name that.
    owner: &'n str,
    /// More than 1 if it is within another closure.
    levels: usize,
    /// If the name tells.
    is_async: Option<bool>,
}

impl<'n> Closure<'n> {
    fn of(name: &'n str) -> Option<Self> {
        let is_async = name.starts_with("{async_");
        if is_async || name.starts_with("{closure#") {
            return Some(Self { owner: "", levels: 1, is_async: Some(is_async) });
        }
        let outer = |name: &&'n str| {
            let (owner, last) = name.rsplit_once("::")?;
            let is_closure = last == "{{closure}}" || last.starts_with("{closure#");
            (is_closure && last.ends_with('}')).then_some(owner)
        };
        let (levels, owner) = std::iter::successors(Some(name), outer).enumerate().last()?;
        (levels > 0).then_some(Self { owner, levels, is_async: None })
    }
}
