//! Names addresses in the kernel and its modules.

mod kallsyms;
mod origin;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use rprof_profile::{FrameId, FunctionId, LibraryId, LocationId, NameQuality};
use rustc_hash::FxHashMap;

use self::kallsyms::Kallsyms;
pub use self::origin::KernelOrigin;
use crate::symbol_name::SymbolName;
use crate::tables::{Named, Scope, Tables};

/// Has the kernel print an address as `%pS` does: `read_page+0x1c/0x90 [ext4]`. It returns `None`
/// if the kernel cannot be asked.
pub type KernelLookup = Box<dyn FnMut(u64) -> Option<String> + Send>;

#[derive(Default)]
pub(crate) struct KernelNames {
    pub lookup: Option<KernelLookup>,
    pub origin: KernelOrigin,
    /// As [`KernelOrigin::symbols`] gives them.
    symbols: Option<(Kallsyms, u64)>,
    failure_logged: bool,
    /// The modules that were loaded when `symbols` were opened.
    modules: Vec<String>,
    /// The start of the first function of each name that was met. Others with that name are static.
    first: FxHashMap<Vec<u8>, u64>,
    /// The start and the location of each function that `lookup` has told of, by its last address.
    /// Those of modules and BPF programs are left out, since others can take their place.
    printed: BTreeMap<u64, (u64, LocationId)>,
}

/// Names a few addresses of the running kernel at once, outside of any profile.
pub struct KernelFunctions {
    lookup: KernelLookup,
    symbols: LazyCell<Option<Kallsyms>>,
}

impl KernelFunctions {
    pub fn new(lookup: KernelLookup) -> Self {
        Self { lookup, symbols: LazyCell::new(|| Some(KernelOrigin::Running.symbols().ok()?.0)) }
    }

    pub fn name(&mut self, address: u64) -> Option<String> {
        let printed = (self.lookup)(address);
        let symbol = match &printed {
            Some(printed) => Symbol::parse(printed, address).map(|(symbol, _)| symbol),
            None => LazyCell::force_mut(&mut self.symbols).as_mut()?.find(address),
        };
        Some(String::from_utf8_lossy(symbol?.name).into_owned())
    }
}

#[derive(Debug, PartialEq)]
struct Symbol<'a> {
    start: u64,
    name: &'a [u8],
    /// In brackets.
    module: Option<&'a [u8]>,
}

impl KernelNames {
    /// Without its locations. It keeps which function came first, so that namesakes stay apart.
    pub fn into_next_segment(self) -> Self {
        let Self { lookup, origin, first, .. } = self;
        Self { lookup, origin, first, ..Self::default() }
    }

    pub fn name(
        &mut self,
        library: LibraryId,
        frames: &[(FrameId, u64)],
        tables: &mut Tables,
    ) -> NameQuality {
        let is_running = self.origin == KernelOrigin::Running;
        let needs_modules =
            |(it, _): &(Kallsyms, _)| frames.iter().any(|&(_, at)| it.is_past_core(at));
        if is_running && self.symbols.as_ref().is_none_or(needs_modules) {
            let modules = loaded_modules();
            if modules != self.modules {
                (self.modules, self.symbols) = (modules, None);
            }
        }
        if self.symbols.is_none() {
            let log = |error: &_| {
                if !std::mem::replace(&mut self.failure_logged, true) {
                    log::debug!("kernel addresses get no names: {error}");
                }
            };
            self.symbols = self.origin.symbols().inspect_err(log).ok();
        }
        // Where the administrator hides the kernel's symbols, the lookup is not used either.
        let Some((kallsyms, shift)) = &mut self.symbols else { return NameQuality::Nothing };
        for &(frame, address) in frames {
            if let Some((_, &(start, location))) = self.printed.range(address..).next()
                && start <= address
            {
                tables.new.frames.push((frame, location));
                continue;
            }
            let printed = self.lookup.as_mut().filter(|_| is_running).and_then(|it| it(address));
            let (symbol, size) = match &printed {
                Some(printed) => Symbol::parse(printed, address).unzip(),
                // In another boot, modules were elsewhere.
                None => {
                    let found = kallsyms.find(address.wrapping_add(*shift));
                    (found.filter(|it| *shift == 0 || it.module.is_none()), None)
                }
            };
            if let Some(symbol) = symbol {
                let function = symbol.function(library, &mut self.first, tables);
                let location = tables.somewhere_in(function);
                tables.new.frames.push((frame, location));
                let is_permanent = symbol.module.is_none() && !symbol.name.starts_with(b"bpf_");
                if let Some(size @ 1..) = size.filter(|_| is_permanent) {
                    self.printed.insert(symbol.start + size - 1, (symbol.start, location));
                }
            }
        }
        NameQuality::Symbols
    }
}

impl<'a> Symbol<'a> {
    /// With its size. An address that has no symbol is printed as a bare number.
    fn parse(printed: &'a str, address: u64) -> Option<(Self, u64)> {
        let (name, rest) = printed.split_once("+0x")?;
        let (offset, rest) = rest.split_once("/0x")?;
        let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
        let mut words = rest.splitn(2, ' ');
        let size = u64::from_str_radix(words.next()?, 16).ok()?;
        Some((Self { start, name: name.as_bytes(), module: words.next().map(str::as_bytes) }, size))
    }

    fn function(
        &self,
        library: LibraryId,
        first: &mut FxHashMap<Vec<u8>, u64>,
        tables: &mut Tables,
    ) -> FunctionId {
        let SymbolName { function, is_piece, .. } = SymbolName::parse(self.name);
        let name =
            &self.module.map_or(function.to_vec(), |module| [function, b" ", module].concat());
        let address = self.start;
        let is_first = is_piece || *first.entry(name.clone()).or_insert(address) == address;
        let scope = if is_first { Scope::Library } else { Scope::Private(address) };
        tables.function(library, Named { name, scope, file: None, address })
    }
}

fn loaded_modules() -> Vec<String> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_addresses_are_understood() {
        let parse = |printed| Symbol::parse(printed, 0x101c);
        let symbol = |module| Some((Symbol { start: 0x1000, name: b"read_page", module }, 0x90));
        assert_eq!(parse("read_page+0x1c/0x90"), symbol(None));
        assert_eq!(parse("read_page+0x1c/0x90 [ext4]"), symbol(Some(b"[ext4]")));
        assert_eq!(parse("0xffffffffa000101c"), None);
    }
}
