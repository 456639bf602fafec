//! The unwinder: CFI, Go's pclntab, and inference from instructions.
//!
//! An input is a byte of flags, the sample, and then the `SECTIONS`, each after a `SEPARATOR`, so
//! that any of them can grow. The sample is the registers and then the stack, as in [`word`].

#![no_main]

use std::sync::Arc;

use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_unwind::{
    AddressSpace, Cfi, Image, Module, Piece, PreciseSamples, Reg, Registers, Section, Walker,
    WordSize,
};

const SEPARATOR: &[u8] = b"SECTION";

/// `fuzz/seeds` links its programs at these addresses.
const TEXT: u64 = 0x1_0000;
const SECTIONS: [(&str, u64); 6] = [
    (".text", TEXT),
    (".eh_frame", 0x2_0000),
    (".eh_frame_hdr", 0x3_0000),
    (".debug_frame", 0),
    (".gopclntab", 0x4_0000),
    (".go.module", 0x5_0000),
];
const STACK: u64 = 0x7000_0000;

rprof_fuzz::target!(walk);

fn walk(input: &[u8]) {
    let Some((flags, mut rest)) = input.split_first() else { return };
    let [is_i386, is_generated, is_precise, frame_pointers] =
        [0, 1, 2, 3].map(|bit| flags >> bit & 1 == 1);
    let size = if is_i386 { WordSize::Bits32 } else { WordSize::Bits64 };
    let mut part = || {
        let end = memchr::memmem::find(rest, SEPARATOR).unwrap_or(rest.len());
        let part = &rest[..end];
        rest = rest.get(end + SEPARATOR.len()..).unwrap_or_default();
        part
    };
    let mut words = part().as_chunks().0.iter().map(word);
    let program = Arc::new(Program { size, sections: SECTIONS.map(|_| part().to_vec()) });

    let mut registers = Registers::new(size, 0, 0);
    for reg in [Reg::Ip, Reg::Sp, Reg::Bp, Reg::Bx, Reg::Ax, Reg::Cx, Reg::Di, Reg::R12] {
        registers.set(reg, words.next().unwrap_or(0));
    }
    let stack = words.flat_map(|word| word.to_le_bytes().into_iter().take(size.bytes() as usize));
    let stack = Vec::from_iter(stack);

    Cfi::new(program.clone()).go_name_at(registers.ip());
    let mut space = Space {
        code_size: program.sections[0].len() as u64,
        module: if is_generated { generated(program) } else { Module::binary(program) },
    };
    let (mut walker, mut precise) = (Walker::new(frame_pointers), PreciseSamples::default());
    walker.walk(&registers, &[Piece { address: registers.sp(), bytes: &stack }], &mut space);
    assert!(walker.frames()[1..].iter().all(|frame| space.has_code_at(frame.address)));
    if is_precise {
        precise.learn(walker.frames(), &mut space);
        if let Some((registers, bytes)) = precise.align(&registers, &stack, &mut space) {
            walker.walk(&registers, &[Piece { address: registers.sp(), bytes }], &mut space);
        }
    }
}

/// Twelve bits of offset, and then four that choose a base. Few of all 64-bit words point anywhere.
fn word(bytes: &[u8; 2]) -> u64 {
    const BASES: [u64; 8] =
        [TEXT, STACK, TEXT, STACK, 0, 0xffff_f000, i64::MAX as u64 - 0x7ff, u64::MAX - 0xfff];
    let bits = u16::from_le_bytes(*bytes);
    BASES[usize::from(bits >> 12) % BASES.len()] + u64::from(bits & 0xfff)
}

fn generated(program: Arc<Program>) -> Module {
    Module::generated(Arc::new(move |address, buffer| {
        let code = program.code(address..address.saturating_add(buffer.len() as u64));
        buffer[..code.len()].copy_from_slice(&code);
        code.len()
    }))
}

struct Space {
    module: Module,
    code_size: u64,
}

impl Space {
    fn has_code_at(&self, address: u64) -> bool {
        (TEXT..TEXT + self.code_size).contains(&address)
    }
}

impl AddressSpace for Space {
    fn module_at(&mut self, address: RuntimeAddress) -> Option<(&mut Module, LinkAddress)> {
        self.has_code_at(address.0).then_some((&mut self.module, LinkAddress(address.0)))
    }
}

struct Program {
    size: WordSize,
    sections: [Vec<u8>; SECTIONS.len()],
}

impl Image for Program {
    fn word_size(&self) -> WordSize {
        self.size
    }

    fn entry_point(&self) -> Option<u64> {
        Some(TEXT)
    }

    fn named_section(&self, name: &str) -> Option<Section<'_>> {
        // Only its presence matters.
        let name = if name == ".go.buildinfo" { ".gopclntab" } else { name };
        let index = SECTIONS.iter().position(|section| section.0 == name)?;
        let bytes = &self.sections[index];
        (!bytes.is_empty()).then_some(Section { address: SECTIONS[index].1, bytes })
    }

    fn code_around(&self, address: u64) -> Option<Section<'_>> {
        let text = self.named_section(".text")?;
        (address.wrapping_sub(TEXT) < text.bytes.len() as u64).then_some(text)
    }
}
