//! The calls and jumps of one binary, read from its instructions.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rprof_unwind::{Image, WordSize};
use rustc_hash::FxHashMap;

use super::eh_frame::{Fde, is_nearest_start};
use super::instructions::Instructions;
use super::register::{self, LatestFunction};
use super::target::Target;
use crate::Binary;

/// gcc makes two pieces of a function, and BOLT three. Assembly may share more.
const MAX_PIECES: usize = 8;

/// The most bytes in a stub, up to the end of its jump.
const STUB_SIZE: u64 = 16;

/// A call or a jump.
#[derive(Clone, Copy, Debug)]
pub(super) struct Branch {
    pub start: u64,
    pub end: u64,
    pub target: Target,
}

/// The code that runs in one frame.
#[derive(Default)]
pub(super) struct FunctionCode {
    pub pieces: Vec<Range<u64>>,
    pub tail_calls: Vec<Branch>,
    /// A linker's stub or a retpoline, which is a way to call and no function of the program.
    pub is_stub: bool,
}

impl FunctionCode {
    pub fn holds(&self, address: u64) -> bool {
        self.pieces.iter().any(|piece| piece.contains(&address))
    }
}

/// What has been read of a binary. It does not keep the file open, so each method is given that.
#[derive(Default)]
pub(super) struct MachineCode {
    is_dynamic_loader: OnceCell<bool>,
    latest: LatestFunction,
    bodies: FxHashMap<u64, Option<Arc<FunctionCode>>>,
}

impl MachineCode {
    /// The call that returns to `end`, if its target is fixed. Other instructions can end in the
    /// same bytes, but those do not lead to the start of a function.
    pub fn call_before(&mut self, binary: &Binary, end: u64) -> Option<Branch> {
        let is_64 = binary.word_size() == WordSize::Bits64;
        let relative = |offset| end.wrapping_add_signed(i32::from_le_bytes(offset).into());
        let segment = binary.code_around(end.checked_sub(1)?)?;
        let before =
            binary.code(end.saturating_sub(register::LOOKBEHIND).max(segment.address)..end);
        let (length, target) = match *before {
            [.., 0xe8, a, b, c, d] => (5, Target::Address(relative([a, b, c, d]))),
            [.., 0xff, 0x15, a, b, c, d] if is_64 => {
                (6, Target::through(binary, relative([a, b, c, d])))
            }
            [.., 0xff, 0xd0..=0xd7] if is_64 => {
                let slot = |slot| Target::through(binary, slot);
                (2, self.latest.called(binary, end, &before, slot)?)
            }
            _ => return None,
        };
        (target != Target::Unknown).then_some(Branch { start: end - length, end, target })
    }

    pub fn is_dynamic_loader(&self, binary: &Binary) -> bool {
        *self.is_dynamic_loader.get_or_init(|| !binary.exports(b"_dl_mcount").is_empty())
    }

    /// Whether the function that starts at `start` has the code at `address`.
    pub fn holds(&mut self, binary: &Binary, start: u64, address: u64) -> bool {
        // Most calls go straight to the next frame, and need no decoding.
        is_nearest_start(binary, start, address)
            || self.body(binary, start).is_some_and(|body| body.holds(address))
    }

    /// `None` unless a function or a stub starts at `start`.
    pub fn body(&mut self, binary: &Binary, start: u64) -> Option<Arc<FunctionCode>> {
        if let Some(known) = self.bodies.get(&start) {
            return known.clone();
        }
        let body = match binary.is_in_plt(start) {
            true => read_stub(binary, start),
            false => read_function(binary, start),
        };
        self.bodies.entry(start).or_insert(body.map(Arc::new)).clone()
    }
}

fn read_stub(binary: &Binary, start: u64) -> Option<FunctionCode> {
    let extent = start..start.saturating_add(STUB_SIZE);
    let code = Instructions::read(binary, extent.clone());
    let jump = code.decode(extent).find(|it| it.flow_control() != FlowControl::Next)?;
    let (pieces, tail_calls) = (start..jump.next_ip(), branch(binary, &jump));
    Some(FunctionCode { pieces: vec![pieces], tail_calls: vec![tail_calls], is_stub: true })
}

/// Decodes only where there is no frame, which is a small part of most functions.
fn read_function(binary: &Binary, start: u64) -> Option<FunctionCode> {
    let first = Fde::around(binary, start).filter(|fde| fde.extent().start == start)?;
    let mut pending = Vec::from_iter(first.next().filter(Fde::is_piece));
    pending.push(first);
    let mut body = FunctionCode {
        pieces: pending.iter().map(Fde::extent).collect(),
        ..FunctionCode::default()
    };
    while let Some(fde) = pending.pop() {
        let mut previous = Instruction::default();
        let code = Instructions::read(binary, fde.extent());
        for instruction in fde.frameless().into_iter().flat_map(|range| code.decode(range)) {
            let to = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if !body.holds(to) =>
                {
                    match piece_around(binary, to) {
                        Some(_) if body.pieces.len() == MAX_PIECES => return None,
                        Some(piece) => {
                            body.pieces.push(piece.extent());
                            pending.push(piece);
                        }
                        None => body.tail_calls.push(branch(binary, &instruction)),
                    }
                }
                FlowControl::IndirectBranch if !is_switch(&previous, &instruction) => {
                    body.tail_calls.push(branch(binary, &instruction));
                }
                // A retpoline calls into itself, and returns to its target.
                FlowControl::Call if instruction.ip() == start && to != start && body.holds(to) => {
                    body.is_stub = true;
                    let (end, target) = (instruction.next_ip(), Target::Unknown);
                    body.tail_calls.push(Branch { start, end, target });
                }
                _ => {}
            }
            previous = instruction;
        }
    }
    Some(body)
}

fn branch(binary: &Binary, jump: &Instruction) -> Branch {
    let target = match jump.near_branch_target() {
        0 if jump.is_ip_rel_memory_operand() => {
            Target::through(binary, jump.ip_rel_memory_address())
        }
        0 => Target::Unknown,
        address => Target::Address(address),
    };
    Branch { start: jump.ip(), end: jump.next_ip(), target }
}

/// The code that a jump enters, if it enters the middle. Functions in assembly share their ends.
fn piece_around(binary: &Binary, target: u64) -> Option<Fde<'_>> {
    let is_start = is_nearest_start(binary, target, target) || binary.is_in_plt(target);
    (!is_start).then(|| Fde::around(binary, target))?.filter(|fde| fde.extent().start != target)
}

/// Position-independent code adds a table's address to its entry, and `-fcf-protection` marks the
/// jump with `notrack`, which is the prefix of the DS segment.
fn is_switch(previous: &Instruction, jump: &Instruction) -> bool {
    let is_sum = previous.mnemonic() == Mnemonic::Add
        && previous.op1_register() != Register::None
        && previous.op0_register() == jump.op0_register()
        && jump.op0_register() != Register::None;
    is_sum || jump.segment_prefix() == Register::DS
}
