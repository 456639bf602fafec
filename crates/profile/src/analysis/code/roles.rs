//! What part a function plays in a stack.

use super::{Code, Symbol, SymbolId};
use crate::analysis::project::{Members, any_word};
use crate::analysis::{Project, python};
use crate::{IndexVec, LibraryId};

/// How the names begin of what starts a thread, enters the kernel or V8's runtime, or forwards to
/// the allocator.
const DISPATCH_PREFIXES: &str = "_start __libc_start_ start_thread clone3 __clone \
    execute_native_thread_routine entry_SYSCALL do_syscall_ x64_sys_call asm_ irqentry_ \
    exit_to_user_mode syscall_exit_ __rust_ __rdl_ _dl_runtime_resolve Builtins_CEntry";

/// Parts of the names of PLT stubs, the shims of closures, and Rust's allocator.
const DISPATCH_PARTS: &str = "@plt [plt] call_once call_mut 7___rustc";

/// Parts of the names of the functions by which CPython gets from one call to the next.
const INTERPRETER_DISPATCH: &str = "Eval Call call trampoline slot_";

/// It is asked for at every frame of every stack, so it is kept small.
#[derive(Clone, Copy, Debug)]
pub(super) struct Role {
    is_project: bool,
    is_python: bool,
    is_interpreter: bool,
}

impl Code<'_> {
    /// Whether it is not the user's own code: it comes with the system, the toolchain or a package,
    /// is outside the project that was asked for, or is no code at all.
    #[inline]
    pub fn is_system(&self, symbol: SymbolId) -> bool {
        !self.role(symbol).is_project
    }

    /// Whether it is written in Python.
    pub(in crate::analysis) fn is_python(&self, symbol: SymbolId) -> bool {
        self.role(symbol).is_python
    }

    /// Whether it is a part of CPython, and that is not the project.
    pub(in crate::analysis) fn is_interpreter(&self, symbol: SymbolId) -> bool {
        self.role(symbol).is_interpreter
    }

    /// Whether any function is written in Python.
    pub(in crate::analysis) fn has_python(&self) -> bool {
        (0..self.symbol_count()).any(|symbol| self.is_python(SymbolId::new(symbol)))
    }

    #[inline]
    fn role(&self, symbol: SymbolId) -> Role {
        self.roles
            .get_or_init(|| self.find_roles(&Project::Guessed.members(self.profile, self.files())))
            [symbol]
    }

    pub(super) fn find_roles(&self, members: &Members) -> IndexVec<SymbolId, Role> {
        let interpreters: IndexVec<LibraryId, bool> =
            self.profile.libraries.iter().map(python::is_interpreter).collect();
        let role = |symbol| {
            let (is_project, is_python) = match self.symbol(symbol) {
                Symbol::PseudoFrame(_) => (false, false),
                Symbol::Unnamed(library) => (members.libraries[library], false),
                Symbol::Function(id, function) => {
                    (members.functions[id], python::function(self.profile, function).is_some())
                }
            };
            let is_interpreter =
                !is_project && self.library(symbol).is_some_and(|it| interpreters[it]);
            Role { is_project, is_python, is_interpreter }
        };
        (0..self.symbol_count()).map(SymbolId::new).map(role).collect()
    }

    /// Whether a system function only passes a call on, so that its name says nothing of the work.
    pub(in crate::analysis) fn is_dispatch(&self, symbol: SymbolId) -> bool {
        let name = self.function(symbol).and_then(|function| function.symbol.as_deref());
        let has_any = |name: &str, parts| any_word(parts, |part| name.contains(part));
        if self.is_interpreter(symbol) {
            return name.is_none_or(|name| has_any(name, INTERPRETER_DISPATCH));
        }
        name.is_some_and(|name| {
            any_word(DISPATCH_PREFIXES, |start| name.starts_with(start))
                || has_any(name, DISPATCH_PARTS)
        })
    }
}
