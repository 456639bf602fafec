//! The places where a program uses the macros of `valgrind/callgrind.h`.
//!
//! A macro stores a request's number and five arguments in an array, and then runs instructions
//! that do nothing and that Valgrind recognises. A compiler may share those among several macros,
//! so the site of a request is the store of its number, or of its argument.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use memchr::memmem;
use rprof_address::LinkAddress;
use rprof_unwind::{Image, Reg, WordSize};

use super::decoder_at;
use crate::Binary;
use crate::elf::until_nul;

/// The upper three bytes of the number of each of Callgrind's requests.
const FAMILY: &[u8] = b"\0TC";

/// A store of a constant has up to this many bytes before the constant.
const LONGEST_ADDRESSING: u64 = 8;

/// More instructions than ever lie between a macro's first store and its end.
const LONGEST_MACRO: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Dump,
    Zero,
    ToggleCollect,
    /// The operand is the address of a text.
    DumpAt(Option<Operand>),
    StartInstrumentation,
    StopInstrumentation,
}

/// Where a value is when the instruction at a site is about to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Reg),
    Constant(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestSite {
    pub address: LinkAddress,
    pub request: Request,
}

/// Searches the executable segment that holds `address`.
pub fn find_requests(binary: &Binary, address: LinkAddress) -> Vec<RequestSite> {
    let Some(code) = binary.code_around(address.0) else { return Vec::new() };
    let site = |family: usize| {
        let number = *code.bytes.get(family.checked_sub(1)?).filter(|&&number| number < 6)?;
        site_of(binary, number, code.address + (family + FAMILY.len()) as u64)
    };
    memmem::find_iter(code.bytes, FAMILY).filter_map(site).collect()
}

/// The string literal at `address`, if there is one.
pub fn constant_text(binary: &Binary, address: LinkAddress) -> Option<&[u8]> {
    let constants = binary.section(".rodata")?;
    constants.bytes.get(address.0.checked_sub(constants.address)? as usize..).map(until_nul)
}

/// The request's number is the last four bytes before `end`.
fn site_of(binary: &Binary, number: u8, end: u64) -> Option<RequestSite> {
    let word = binary.word_size().bytes();
    let stores_word = |it: &Instruction| {
        (it.mnemonic(), it.op0_kind()) == (Mnemonic::Mov, OpKind::Memory)
            && it.memory_size().size() as u64 == word
    };
    let starts = (2..=LONGEST_ADDRESSING).filter_map(|length| end.checked_sub(4 + length));
    let mut candidates = starts.filter_map(|start| Some(decoder_at(binary, start)?.decode()));
    let store = candidates.find(|it| stores_word(it) && it.next_ip() == end)?;
    let rest = rest_of_macro(binary, end)?;
    let request = match number {
        0 => Request::Dump,
        1 => Request::Zero,
        2 => Request::ToggleCollect,
        3 => {
            let slot = |it: &Instruction| (it.memory_base(), it.memory_displacement32());
            let (base, offset) = slot(&store);
            let is_argument = |it: &&Instruction| {
                stores_word(it) && slot(it) == (base, offset.wrapping_add(word as u32))
            };
            if let Some(argument) = rest.iter().find(is_argument) {
                let request = Request::DumpAt(source(argument));
                return Some(RequestSite { address: LinkAddress(argument.ip()), request });
            }
            Request::DumpAt(None)
        }
        4 => Request::StartInstrumentation,
        _ => Request::StopInstrumentation,
    };
    Some(RequestSite { address: LinkAddress(store.ip()), request })
}

/// The instructions from `address` to Valgrind's marker, if they lead straight to one.
fn rest_of_macro(binary: &Binary, mut address: u64) -> Option<Vec<Instruction>> {
    let marker: &[u8] = match binary.word_size() {
        WordSize::Bits64 => b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33",
        WordSize::Bits32 => b"\xc1\xc7\x03\xc1\xc7\x0d\xc1\xc7\x1d\xc1\xc7\x13",
    };
    let mut instructions = Vec::new();
    while instructions.len() < LONGEST_MACRO {
        let code = binary.code_around(address)?;
        if code.bytes[(address - code.address) as usize..].starts_with(marker) {
            return Some(instructions);
        }
        let instruction = decoder_at(binary, address)?.decode();
        address = match instruction.mnemonic() {
            Mnemonic::INVALID | Mnemonic::Ret => return None,
            Mnemonic::Jmp => instruction.near_branch_target(),
            _ => instruction.next_ip(),
        };
        instructions.push(instruction);
    }
    None
}

fn source(store: &Instruction) -> Option<Operand> {
    use Reg::*;
    const BY_ENCODING: [Reg; 16] =
        [Ax, Cx, Dx, Bx, Sp, Bp, Si, Di, R8, R9, R10, R11, R12, R13, R14, R15];
    match store.op1_register() {
        Register::None => store.try_immediate(1).ok().map(Operand::Constant),
        register => BY_ENCODING.get(register.number()).copied().map(Operand::Register),
    }
}
