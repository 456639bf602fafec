//! The functions by which a thread leaves calls without returning from them.

use std::collections::BTreeSet;

use rprof_address::LinkAddress;

use crate::Binary;
use crate::elf::Symtab;

/// C++ calls it from the frame that catches, so its stack pointer shows which calls were left.
pub const BEGIN_CATCH: &str = "__cxa_begin_catch";

/// Every language but C++ is seen only as it begins to unwind.
const RAISE_EXCEPTION: &str = "_Unwind_RaiseException";
const RUST_PERSONALITY: &str = "rust_eh_personality";
const GO_PANIC: &str = "runtime.gopanic";
const JUMPS: [&str; 5] = ["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "setcontext"];

/// What one binary has of them. A process may run those that one of its binaries defines and one uses.
#[derive(Clone, Debug, Default)]
pub struct NonLocalExits {
    pub defined: Vec<(&'static str, LinkAddress)>,
    pub used: BTreeSet<&'static str>,
}

impl NonLocalExits {
    pub fn is_empty(&self) -> bool {
        self.defined.is_empty() && self.used.is_empty()
    }
}

pub fn find_non_local_exits(binary: &Binary) -> NonLocalExits {
    let names = [BEGIN_CATCH, RAISE_EXCEPTION, RUST_PERSONALITY, GO_PANIC].into_iter().chain(JUMPS);
    let (mut exits, mut exported) = (NonLocalExits::default(), BTreeSet::new());
    for (symbols, is_dynamic) in [(Symtab::dynamic(binary), true), (Symtab::full(binary), false)] {
        symbols.scan(|_, symbol| {
            let name = symbols.mapped_name(&symbol).unwrap_or_default();
            let Some(name) = names.clone().find(|it| it.as_bytes() == name) else { return };
            if symbol.is_defined {
                exits.defined.push((name, LinkAddress(symbol.address)));
                exported.extend(is_dynamic.then_some(name));
            }
            // What is not there for others has been linked in because it is used.
            if !exported.contains(name) || [BEGIN_CATCH, GO_PANIC].contains(&name) {
                exits.used.insert(name);
            }
        });
    }
    let defines = |name| exits.defined.iter().any(|it| it.0 == name);
    if defines(BEGIN_CATCH) && !defines(RUST_PERSONALITY) {
        exits.used.remove(RAISE_EXCEPTION);
    }
    exits.defined.retain(|it| it.0 != RUST_PERSONALITY);
    exits
}
