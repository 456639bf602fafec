//! A body of code, and the rules that were worked out for its addresses so far.

use std::cell::RefCell;
use std::sync::Arc;

use iced_x86::Mnemonic;
use rustc_hash::FxHashMap;

use crate::cfi::{General, Scratch};
use crate::infer::{
    Code, Inference, Reach, check_exit, child_after_clone, fixed_frame, frame_start, has_retpoline,
    infer, is_in_eh_return, reach,
};
use crate::rule::{Row, Rule};
use crate::{Cfi, Image, Reg, WordSize};

/// Fills as much of a buffer as it can with the code at an address, and says how much that was.
pub type CodeReader = Box<dyn Fn(u64, &mut [u8]) -> usize + Send>;

enum Source {
    Binary(Cfi),
    Generated(CodeReader),
    Unreadable,
}

/// An address in a module, and whether it is a return address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub address: u64,
    pub after_call: bool,
}

impl Site {
    /// No code of a program has the top bit set.
    fn packed(self) -> u64 {
        self.address ^ u64::from(self.after_call) << 63
    }

    /// A return address may be past the end of its function, if the call never returns.
    fn lookup_address(self) -> u64 {
        self.address.wrapping_sub(self.after_call.into())
    }
}

/// What comes before an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preceding {
    CallTo(u64),
    IndirectCall,
    NoCall,
}

/// A binary, which all processes that map it share, or the generated code of one process.
pub struct Module {
    source: Source,
    /// By [`Site::packed`]. A walk spends most of its time waiting for these to reach the cache.
    rules: FxHashMap<u64, Rule>,
    inferences: FxHashMap<Site, Inference>,
    preceding: FxHashMap<u64, Preceding>,
    fixed_frames: FxHashMap<Site, Option<Row>>,
    /// By the start of a function and an address.
    reaches: FxHashMap<(u64, u64), Reach>,
    /// Where a function with an empty FDE makes a frame all the same, by its start.
    frame_starts: RefCell<FxHashMap<u64, Option<u64>>>,
}

impl Module {
    pub fn binary(image: Arc<dyn Image>) -> Module {
        Module::new(Source::Binary(Cfi::new(image)))
    }

    pub fn generated(reader: CodeReader) -> Module {
        Module::new(Source::Generated(reader))
    }

    /// A binary whose file cannot be had.
    pub fn unreadable() -> Module {
        Module::new(Source::Unreadable)
    }

    fn new(source: Source) -> Module {
        let (rules, inferences, preceding, fixed_frames, reaches, frame_starts) =
            Default::default();
        Module { source, rules, inferences, preceding, fixed_frames, reaches, frame_starts }
    }

    /// Forgets what was learned of generated code, which may have been rewritten since.
    pub fn refresh(&mut self) {
        if self.is_generated() {
            self.rules.clear();
            self.inferences.clear();
        }
    }

    pub(crate) fn is_generated(&self) -> bool {
        matches!(self.source, Source::Generated(_))
    }

    #[inline]
    pub(crate) fn rule(&mut self, site: Site, word: WordSize, scratch: &mut Scratch) -> Rule {
        if let Some(rule) = self.rules.get(&site.packed()) {
            return rule.clone();
        }
        let rule = self.find_rule(site, word, scratch);
        self.rules.insert(site.packed(), rule.clone());
        rule
    }

    /// What the tables say of `site`, corrected where the instructions prove them wrong.
    #[cold]
    fn find_rule(&self, site: Site, word: WordSize, scratch: &mut Scratch) -> Rule {
        let Source::Binary(cfi) = &self.source else { return Rule::Missing };
        self.with_code(word, |code| {
            let rule = match self.stated_rule(cfi, code, site, scratch) {
                Rule::General(general) if general.signal => return Rule::General(general),
                Rule::General(general)
                    if general.has_eh_return() && is_in_eh_return(code, site.address) =>
                {
                    Rule::General(Arc::new(general.during_eh_return()))
                }
                rule => rule,
            };
            if !site.after_call
                && let Some(address) = child_after_clone(code, site.address)
                && let child = (Site { address, after_call: false })
                && (matches!(self.stated_rule(cfi, code, child, scratch), Rule::Outermost)
                    || halts(code, address))
            {
                return Rule::AfterClone(Arc::new(rule));
            }
            match rule {
                // Go's runtime makes return addresses up.
                Rule::Go { .. } => rule,
                _ if site.after_call && code.call_before(site.address).is_none() => Rule::NoCall,
                Rule::Outermost => rule,
                _ if site.after_call => rule,
                _ => check_exit(code, site.address, rule),
            }
        })
    }

    fn stated_rule(&self, cfi: &Cfi, code: &mut Code, site: Site, scratch: &mut Scratch) -> Rule {
        let address = site.lookup_address();
        let rule = match cfi.go_function_at(address) {
            Some(function) => function.rule_at(address),
            None => self.rule_of_fde(cfi, code, site, scratch),
        };
        match rule {
            None | Some(Rule::Go { .. }) if code.is_sigreturn(site.address, site.after_call) => {
                Rule::General(Arc::new(General::signal_context()))
            }
            rule => rule.unwrap_or(Rule::Missing),
        }
    }

    fn rule_of_fde(
        &self,
        cfi: &Cfi,
        code: &mut Code,
        site: Site,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        let mut address = site.lookup_address();
        let mut fde = cfi.fde_at(address);
        // A signal handler returns to the first instruction of a trampoline, whose CFI need not
        // cover the byte before.
        if site.after_call
            && fde.as_ref().is_none_or(|fde| !fde.entry.contains(site.address))
            && let Some(next) =
                cfi.fde_at(site.address).filter(|it| it.entry.is_signal_trampoline())
        {
            (address, fde) = (site.address, Some(next));
        }
        let fde = fde?;
        let rule = fde.rule_at(address, code.word, scratch)?;
        // Assembly often has `.cfi_startproc` and `.cfi_endproc` with nothing between them.
        let is_wrong = matches!(rule, Rule::Row(row) if row == Row::entry(code.word))
            && fde.is_empty()
            && (self.frame_starts.borrow_mut().entry(fde.addresses().start))
                .or_insert_with(|| frame_start(code, fde.addresses()))
                .is_some_and(|start| start < address);
        // After a thunk of `-mindirect-branch=thunk-inline`, gcc takes any frame for two words.
        let follows_thunk = || {
            let segment = cfi.image().code_around(address)?;
            let offset = |address: u64| address.wrapping_sub(segment.address) as usize;
            Some(has_retpoline(segment.bytes.get(offset(fde.addresses().start)..offset(address))?))
        };
        let is_wrong = is_wrong
            || matches!(rule, Rule::Row(Row { base: Reg::Sp, offset, .. }) if offset == 2 * code.word as i32)
                && follows_thunk()?;
        (!is_wrong).then_some(rule)
    }

    pub(crate) fn inference(&mut self, site: Site, word: WordSize) -> Inference {
        if let Some(&inference) = self.inferences.get(&site) {
            return inference;
        }
        let inference = self.with_code(word, |code| match &self.source {
            Source::Binary(cfi) if begins_thread(cfi, code, site) => Inference::Outermost,
            Source::Binary(cfi) => infer(code, site.address, site.after_call, |address| {
                cfi.function_at(address.wrapping_sub(1)).is_some_and(|it| it.end == address)
            }),
            _ => infer(code, site.address, site.after_call, |_| false),
        });
        *self.inferences.entry(site).or_insert(inference)
    }

    pub(crate) fn preceding(&mut self, address: u64, word: WordSize) -> Preceding {
        // Interpreters return to addresses that they pushed themselves, so any will do.
        if !matches!(self.source, Source::Binary(_)) {
            return Preceding::IndirectCall;
        }
        if let Some(&preceding) = self.preceding.get(&address) {
            return preceding;
        }
        let preceding = match self.with_code(word, |code| code.call_before(address)) {
            Some(call) if call.is_call_near() => Preceding::CallTo(call.near_branch_target()),
            Some(_) => Preceding::IndirectCall,
            None => Preceding::NoCall,
        };
        *self.preceding.entry(address).or_insert(preceding)
    }

    /// A row that needs no frame pointer, for a function that has one.
    pub(crate) fn fixed_frame(&mut self, site: Site, word: WordSize) -> Option<Row> {
        if let Some(&row) = self.fixed_frames.get(&site) {
            return row;
        }
        let Source::Binary(cfi) = &self.source else { return None };
        let function = cfi.function_at(site.lookup_address())?;
        let row = self.with_code(word, |code| fixed_frame(code, function, site.address));
        *self.fixed_frames.entry(site).or_insert(row)
    }

    pub(crate) fn reach(&mut self, start: u64, address: u64, word: WordSize) -> Reach {
        if let Some(&reach) = self.reaches.get(&(start, address)) {
            return reach;
        }
        let reach = self.with_code(word, |code| reach(code, start, address));
        *self.reaches.entry((start, address)).or_insert(reach)
    }

    pub(crate) fn function_start(&self, site: Site) -> Option<u64> {
        let Source::Binary(cfi) = &self.source else { return None };
        Some(cfi.function_at(site.lookup_address())?.start)
    }

    fn with_code<T>(&self, word: WordSize, look: impl FnOnce(&mut Code) -> T) -> T {
        let read = |address: u64, buffer: &mut [u8]| match &self.source {
            Source::Binary(cfi) => copy_code(cfi.image(), address, buffer).unwrap_or(0),
            Source::Generated(read) => read(address, buffer),
            Source::Unreadable => 0,
        };
        look(&mut Code::new(word, &read))
    }
}

fn copy_code(image: &dyn Image, address: u64, buffer: &mut [u8]) -> Option<usize> {
    let segment = image.code_around(address)?;
    let bytes = segment.bytes.get(address.checked_sub(segment.address)? as usize..)?;
    let length = bytes.len().min(buffer.len());
    buffer[..length].copy_from_slice(&bytes[..length]);
    Some(length)
}

/// Whether `site` is in the start-up code of a process, a thread or a coroutine.
fn begins_thread(cfi: &Cfi, code: &mut Code, site: Site) -> bool {
    let address = site.lookup_address();
    let at_entry = cfi.image().entry_point().is_some_and(|entry| {
        code.straight_line(entry).any(|step| (step.ip()..step.next_ip()).contains(&address))
    });
    at_entry || halts(code, site.address)
}

/// No compiler emits `hlt`. Start-up code has one after the call that must not return.
fn halts(code: &mut Code, address: u64) -> bool {
    code.straight_line(address).any(|step| step.mnemonic() == Mnemonic::Hlt)
}
