//! Walks of stacks that are written out by hand, through code that is too.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;

use rprof_address::{LinkAddress, RuntimeAddress};

use crate::*;

/// Functions lie this far apart, from this address on.
const SPACING: u64 = 0x100;
const STACK: u64 = 0x7000_0000;

/// CFI programs. Each starts with the CFA at rsp+8 and the return address just below it.
const LEAF: &[u8] = &[];
/// The return address is undefined.
const OUTERMOST: &[u8] = &[0x07, 16];
/// The CFA is at rsp+16, and rbp is saved at CFA-16.
const PUSHES_RBP: &[u8] = &[0x0e, 16, 0x86, 2];
/// The CFA is at rbp+16, and rbp is saved at CFA-16.
const BY_RBP: &[u8] = &[0x0c, 6, 16, 0x86, 2];

/// Instructions.
const CALL: &[u8] = &[0xff, 0xd0];
const PUSH_RBP: &[u8] = &[0x55];
const MOV_RSP_TO_RBP: &[u8] = &[0x48, 0x89, 0xe5];
const POP_RBP: &[u8] = &[0x5d];
const POP_RBX: &[u8] = &[0x5b];
const RET: &[u8] = &[0xc3];
const LOOP: &[u8] = &[0xeb, 0xfe];
const JMP_RAX: &[u8] = &[0xff, 0xe0];

#[derive(Clone, Debug)]
struct Program {
    code: Vec<u8>,
    eh_frame: Vec<u8>,
}

impl Program {
    /// Returns the address after the first call of `_start`, too.
    fn new() -> (Program, u64) {
        let mut program = Program { code: vec![0xcc; SPACING as usize], eh_frame: Vec::new() };
        program.entry(&[&[0; 4], &[1, 0, 1, 0x78, 16], &[0x0c, 7, 8, 0x90, 1]]);
        let start = program.function(&[CALL], Some(OUTERMOST));
        (program, start + 2)
    }

    fn entry(&mut self, parts: &[&[u8]]) {
        let body = parts.concat();
        self.eh_frame.extend((body.len() as u32).to_le_bytes().into_iter().chain(body));
    }

    fn function(&mut self, instructions: &[&[u8]], cfi: Option<&[u8]>) -> u64 {
        let (start, code) = (self.code.len() as u64, instructions.concat());
        if let Some(cfi) = cfi {
            let to_cie = (self.eh_frame.len() as u32 + 4).to_le_bytes();
            self.entry(&[&to_cie, &start.to_le_bytes(), &(code.len() as u64).to_le_bytes(), cfi]);
        }
        self.code.extend(code);
        self.code.resize((start + SPACING) as usize, 0xcc);
        start
    }

    /// The stack pointer is at the first of `stack`.
    fn walk(&self, ip: u64, rbp: u64, stack: &[u64]) -> (Vec<u64>, End) {
        walk(Module::binary(Arc::new(self.clone())), self.code.len() as u64, ip, rbp, stack)
    }
}

fn walk(module: Module, size: u64, ip: u64, rbp: u64, stack: &[u64]) -> (Vec<u64>, End) {
    struct Space(Module, u64);
    impl AddressSpace for Space {
        fn module_at(
            &mut self,
            RuntimeAddress(address): RuntimeAddress,
        ) -> Option<(&mut Module, LinkAddress)> {
            (SPACING..self.1).contains(&address).then_some((&mut self.0, LinkAddress(address)))
        }
    }
    let mut registers = Registers::new(WordSize::Bits64, ip, STACK);
    registers.set(Reg::Bp, rbp);
    let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut walker = Walker::new(true);
    let pieces = [Piece { address: STACK, bytes: &bytes }];
    let end = walker.walk(&registers, &pieces, &mut Space(module, size));
    (walker.frames().iter().map(|frame| frame.address).collect(), end)
}

impl Image for Program {
    fn word_size(&self) -> WordSize {
        WordSize::Bits64
    }

    fn entry_point(&self) -> Option<u64> {
        None
    }

    fn eh_frame(&self) -> Option<Section<'_>> {
        Some(Section { address: 0, bytes: &self.eh_frame })
    }

    fn code_around(&self, _: u64) -> Option<Section<'_>> {
        Some(Section { address: 0, bytes: &self.code })
    }
}

#[test]
fn a_saved_register_leads_past_its_caller() {
    let (mut program, start) = Program::new();
    let outer = program.function(&[CALL, RET], Some(BY_RBP)) + 2;
    let inner = program.function(&[LOOP], Some(PUSHES_RBP));
    let stack = [STACK + 24, outer, 0, 0, start];
    assert_eq!(program.walk(inner, 12345, &stack), (vec![inner, outer, start], End::Outermost));
}

#[test]
fn a_popped_register_is_not_sought_below_the_stack_pointer() {
    let (mut program, start) = Program::new();
    let outer = program.function(&[CALL, RET], Some(BY_RBP)) + 2;
    let epilogue = program.function(&[RET], Some(&[0x86, 2]));
    let walked = program.walk(epilogue, STACK + 8, &[outer, 0, start]);
    assert_eq!(walked, (vec![epilogue, outer, start], End::Outermost));
}

#[test]
fn an_expression_may_read_memory() {
    let (mut program, start) = Program::new();
    // The CFA is what is stored at rbp-8.
    let realigned = program.function(&[LOOP], Some(&[0x0f, 3, 0x76, 0x78, 0x06]));
    let walked = program.walk(realigned, STACK + 8, &[STACK + 32, 0, 0, start]);
    assert_eq!(walked, (vec![realigned, start], End::Outermost));
}

#[test]
fn an_expression_that_loops_is_given_up() {
    let (mut program, start) = Program::new();
    let looping = program.function(&[LOOP], Some(&[0x0f, 3, 0x2f, 0xfd, 0xff]));
    assert_eq!(program.walk(looping, 0, &[start]), (vec![looping], End::BadRule));
}

#[test]
fn a_short_copy_says_what_it_lacks() {
    let (mut program, _) = Program::new();
    let function = program.function(&[LOOP], Some(PUSHES_RBP));
    assert_eq!(program.walk(function, 0, &[0]).1, End::Unreadable { address: STACK + 8 });
}

#[test]
fn a_return_address_of_zero_does_not_make_a_stack_whole() {
    let (mut program, _) = Program::new();
    let function = program.function(&[LOOP], Some(LEAF));
    assert_eq!(program.walk(function, 0, &[0]).1, End::BadRule);
}

#[test]
fn every_instruction_of_a_frame_without_cfi_has_the_right_caller() {
    let (mut program, start) = Program::new();
    let outer = program.function(&[CALL, RET], Some(BY_RBP)) + 2;
    let function = program.function(&[PUSH_RBP, MOV_RSP_TO_RBP, CALL, POP_RBP, RET], None);
    let (bare, pushed) = ([outer, 0, start], [STACK + 16, outer, 0, start]);
    let moments = [
        (0, STACK + 8, &bare[..]),
        (1, STACK + 16, &pushed),
        (4, STACK, &pushed),
        (6, STACK, &pushed),
        (7, STACK + 8, &bare),
    ];
    for (offset, rbp, stack) in moments {
        let expected = (vec![function + offset, outer, start], End::Outermost);
        assert_eq!(program.walk(function + offset, rbp, stack), expected);

        let code = program.code.clone();
        let generated = Module::generated(Arc::new(move |address, buffer| {
            std::io::Read::read(&mut &code[address as usize..], buffer).unwrap()
        }));
        let (frames, _) = walk(generated, program.code.len() as u64, function + offset, rbp, stack);
        assert_eq!(frames[..2], expected.0[..2]);
    }
}

#[test]
fn a_frame_pointer_is_not_followed_past_a_return_address() {
    let (mut program, start) = Program::new();
    let outer = program.function(&[CALL, RET], Some(BY_RBP)) + 2;
    let endless = program.function(&[LOOP], None);
    assert_eq!(
        program.walk(endless, STACK + 16, &[7, outer, 0, start]),
        (vec![endless], End::NoRule)
    );
    let own_frame = program.walk(endless, STACK + 8, &[7, STACK + 24, outer, 0, start]);
    assert_eq!(own_frame, (vec![endless, outer, start], End::Outermost));
}

#[test]
fn the_function_after_a_call_that_never_returns_is_not_taken_for_its_rest() {
    let (mut program, start) = Program::new();
    let stale = program.function(&[CALL, RET], Some(LEAF)) + 2;
    let function = program.function(&[CALL, PUSH_RBP, POP_RBP, RET], None);
    assert_eq!(program.walk(function, 0, &[stale, start]), (vec![function], End::NoRule));
}

#[test]
fn a_computed_jump_is_a_tail_call_only_with_a_return_address_on_top() {
    let (mut program, start) = Program::new();
    let outer = program.function(&[CALL, RET], Some(LEAF)) + 2;
    let stub = program.function(&[POP_RBX, JMP_RAX], None);
    assert_eq!(
        program.walk(stub, 0, &[7, outer, start]),
        (vec![stub, outer, start], End::Outermost)
    );
    assert_eq!(program.walk(stub, 0, &[7, 7, outer, start]), (vec![stub], End::NoRule));
}

#[test]
fn a_function_is_found_by_any_of_its_addresses() {
    let (mut program, _) = Program::new();
    let function = program.function(&[CALL, RET], Some(LEAF));
    let cfi = Cfi::new(Arc::new(program));
    let found = [0, 2, 3].map(|offset| cfi.function_at(function + offset));
    assert_eq!(found, [Some(function..function + 3), Some(function..function + 3), None]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn damaged_cfi_code_and_stacks_end_in_mapped_frames(
        functions in vec((vec(any::<u8>(), 1..40), proptest::option::of(vec(any::<u8>(), 0..12))), 3),
        stack in vec(prop_oneof![SPACING..5 * SPACING, STACK..STACK + 200, any::<u64>()], 2..30),
        (function, offset) in (2..5u64, 0..8u64),
    ) {
        let (mut program, _) = Program::new();
        for (code, cfi) in &functions {
            program.function(&[code], cfi.as_deref());
        }
        let (frames, _) = program.walk(function * SPACING + offset, stack[0], &stack[1..]);
        prop_assert!(frames.iter().all(|address| (SPACING..5 * SPACING).contains(address)));
    }
}
