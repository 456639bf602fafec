//! A body of code, and the rules that were worked out for its addresses so far.

use std::hash::BuildHasher;
use std::sync::Arc;

use iced_x86::{Instruction, Mnemonic};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cfi::Scratch;
use crate::frame_address::FrameAddress;
use crate::infer::{Code, Inference, Reach, fixed_frame, infer, reach};
use crate::lookup::Lookup;
use crate::rule::{Row, Rule};
use crate::{Cfi, Image, WordSize};

/// Bounds what is kept of code that a runtime may have dropped.
const MOST_HASHED: usize = 1 << 14;

/// Fills as much of a buffer as it can with the code at an address, and says how much that was.
pub type CodeReader = Arc<dyn Fn(u64, &mut [u8]) -> usize + Send + Sync>;

#[derive(Clone)]
enum CodeSource {
    Binary(Arc<Cfi>),
    Generated(CodeReader),
    Unreadable,
}

/// What comes before an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preceding {
    CallTo(u64),
    IndirectCall,
    NoCall,
}

/// A binary, which all processes that map it share, or the generated code of one process.
/// A clone shares the code, and goes on learning by itself.
#[derive(Clone)]
pub struct Module {
    source: CodeSource,
    /// For interrupted instructions, and for return addresses. A walk spends most of its time on
    /// cache misses in the second table, which is much smaller without the first.
    rules: [FxHashMap<u64, Rule>; 2],
    inferences: FxHashMap<FrameAddress, Inference>,
    /// Those in generated code outlast a refresh here, each with a hash of the code that follows.
    hashed_inferences: FxHashMap<FrameAddress, (u64, Inference)>,
    preceding: FxHashMap<u64, Preceding>,
    fixed_frames: FxHashMap<FrameAddress, Option<Row>>,
    /// By the start of a function and an address.
    reaches: FxHashMap<(u64, u64), Reach>,
    first_callees: FxHashMap<u64, Option<u64>>,
    frame_starts: FxHashMap<u64, Option<u64>>,
    function_starts: FxHashMap<u64, Option<u64>>,
}

impl Module {
    pub fn binary(image: Arc<dyn Image>) -> Module {
        Module::new(CodeSource::Binary(Arc::new(Cfi::new(image))))
    }

    pub fn generated(reader: CodeReader) -> Module {
        Module::new(CodeSource::Generated(reader))
    }

    /// A binary whose file cannot be had.
    pub fn unreadable() -> Module {
        Module::new(CodeSource::Unreadable)
    }

    fn new(source: CodeSource) -> Module {
        Module {
            source,
            rules: Default::default(),
            inferences: FxHashMap::default(),
            hashed_inferences: FxHashMap::default(),
            preceding: FxHashMap::default(),
            fixed_frames: FxHashMap::default(),
            reaches: FxHashMap::default(),
            first_callees: FxHashMap::default(),
            frame_starts: FxHashMap::default(),
            function_starts: FxHashMap::default(),
        }
    }

    /// Has generated code read again, since it may have been rewritten.
    pub fn refresh(&mut self) {
        if self.is_generated() {
            self.rules.iter_mut().for_each(FxHashMap::clear);
            self.inferences.clear();
            self.first_callees.clear();
            if self.hashed_inferences.len() > MOST_HASHED {
                self.hashed_inferences.clear();
            }
        }
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.source, CodeSource::Generated(_))
    }

    #[inline]
    pub(crate) fn rule(&mut self, at: FrameAddress, word: WordSize, scratch: &mut Scratch) -> Rule {
        if let Some(rule) = self.rules[usize::from(at.after_call)].get(&at.address) {
            return rule.clone();
        }
        let rule = self.find_rule(at, word, scratch);
        self.rules[usize::from(at.after_call)].insert(at.address, rule.clone());
        rule
    }

    #[cold]
    fn find_rule(&mut self, at: FrameAddress, word: WordSize, scratch: &mut Scratch) -> Rule {
        let CodeSource::Binary(cfi) = &self.source else { return Rule::Missing };
        let frame_starts = &mut self.frame_starts;
        self.source.with_code(word, |code| Lookup { cfi, code, scratch, frame_starts }.rule(at))
    }

    pub(crate) fn inference(&mut self, at: FrameAddress, word: WordSize) -> Inference {
        if let Some(&inference) = self.inferences.get(&at) {
            return inference;
        }
        let inference = self.source.with_code(word, |code| match &self.source {
            CodeSource::Binary(cfi) => infer_in_binary(cfi, code, at),
            _ => {
                let hash = FxBuildHasher.hash_one(code.bytes_at(at.address));
                let known = self.hashed_inferences.get(&at).filter(|known| known.0 == hash);
                known.map(|known| known.1).unwrap_or_else(|| {
                    let inference = infer(code, at.address, at.after_call, |_| false);
                    self.hashed_inferences.insert(at, (hash, inference));
                    inference
                })
            }
        });
        *self.inferences.entry(at).or_insert(inference)
    }

    pub(crate) fn preceding(&mut self, address: u64, word: WordSize) -> Preceding {
        // Interpreters return to addresses that they pushed themselves, so any will do.
        if !matches!(self.source, CodeSource::Binary(_)) {
            return Preceding::IndirectCall;
        }
        if let Some(&preceding) = self.preceding.get(&address) {
            return preceding;
        }
        let preceding = match self.source.with_code(word, |code| code.call_before(address)) {
            Some(call) if call.is_call_near() => Preceding::CallTo(call.near_branch_target()),
            Some(_) => Preceding::IndirectCall,
            None => Preceding::NoCall,
        };
        *self.preceding.entry(address).or_insert(preceding)
    }

    /// A row that needs no frame pointer, for a function that has one.
    pub(crate) fn fixed_frame(&mut self, at: FrameAddress, word: WordSize) -> Option<Row> {
        if let Some(&row) = self.fixed_frames.get(&at) {
            return row;
        }
        let CodeSource::Binary(cfi) = &self.source else { return None };
        let function = cfi.function_at(at.lookup_address())?;
        let row = self.source.with_code(word, |code| fixed_frame(code, function, at.address));
        *self.fixed_frames.entry(at).or_insert(row)
    }

    pub(crate) fn reach(&mut self, start: u64, address: u64, word: WordSize) -> Reach {
        if let Some(&reach) = self.reaches.get(&(start, address)) {
            return reach;
        }
        let reach = self.source.with_code(word, |code| reach(code, start, address));
        *self.reaches.entry((start, address)).or_insert(reach)
    }

    /// What the code at `address` calls, if it only loads registers before that.
    pub(crate) fn first_callee(&mut self, address: u64, word: WordSize) -> Option<u64> {
        let find = |code: &mut Code| {
            let call = code
                .straight_line(address)
                .find(|it| !matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::Xor))?;
            call.is_call_near().then(|| call.near_branch_target())
        };
        *self.first_callees.entry(address).or_insert_with(|| self.source.with_code(word, find))
    }

    pub(crate) fn instruction_at(&self, address: u64, word: WordSize) -> Option<Instruction> {
        self.source.with_code(word, |code| code.instruction_at(address))
    }

    pub(crate) fn function_start(&mut self, at: FrameAddress) -> Option<u64> {
        let CodeSource::Binary(cfi) = &self.source else { return None };
        let entry = self.function_starts.entry(at.lookup_address());
        *entry.or_insert_with_key(|&address| Some(cfi.function_at(address)?.start))
    }
}

impl CodeSource {
    fn with_code<T>(&self, word: WordSize, look: impl FnOnce(&mut Code) -> T) -> T {
        let read = |address: u64, buffer: &mut [u8]| match self {
            CodeSource::Binary(cfi) => copy_code(cfi.image(), address, buffer),
            CodeSource::Generated(read) => read(address, buffer),
            CodeSource::Unreadable => 0,
        };
        look(&mut Code::new(word, &read))
    }
}

fn copy_code(image: &dyn Image, address: u64, buffer: &mut [u8]) -> usize {
    let code = image.code(address..address.saturating_add(buffer.len() as u64));
    buffer[..code.len()].copy_from_slice(&code);
    code.len()
}

/// Knows the start-up code of a process or a thread, too.
fn infer_in_binary(cfi: &Cfi, code: &mut Code, at: FrameAddress) -> Inference {
    // No compiler emits hlt. Start-up code has one after the call that must not return.
    if code.straight_line(at.address).any(|step| step.mnemonic() == Mnemonic::Hlt) {
        return Inference::Outermost;
    }
    let inference = infer(code, at.address, at.after_call, |address| {
        cfi.function_at(address.wrapping_sub(1)).is_some_and(|function| function.end == address)
    });
    let Some(entry) = cfi.image().entry_point() else { return inference };
    for step in code.straight_line(entry) {
        if (step.ip()..step.next_ip()).contains(&at.lookup_address()) {
            return Inference::Outermost;
        }
        // What follows the entry point's call may be the next function.
        if step.mnemonic() == Mnemonic::Call && matches!(inference, Inference::Returns(_)) {
            break;
        }
    }
    inference
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::Reg;

    #[test]
    fn rewritten_code_gets_a_new_rule_after_a_refresh() {
        let code = Arc::new(Mutex::new([0; 5]));
        let shared = code.clone();
        let mut module = Module::generated(Arc::new(move |address, buffer| {
            let code = shared.lock().unwrap();
            std::io::Read::read(&mut &code[address as usize..], buffer).unwrap()
        }));
        for size in [16, 16, 48] {
            // add $size, %rsp; ret
            *code.lock().unwrap() = [0x48, 0x83, 0xc4, size, 0xc3];
            module.refresh();
            let at = FrameAddress { address: 0, after_call: false };
            let row = Row::new(Reg::Sp, i32::from(size) + 8);
            assert_eq!(module.inference(at, WordSize::Bits64), Inference::Returns(row));
        }
    }
}
