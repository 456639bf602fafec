//! A precise sample (PEBS, with PERF_RECORD_MISC_EXACT_IP) has the address of an instruction, and the
//! other registers from after that instruction has run. This makes the two agree.

use iced_x86::{FlowControl, Instruction};
use rprof_address::{LinkAddress, LoadBias, RuntimeAddress};
use rustc_hash::FxHashMap;

use crate::frame_address::FrameAddress;
use crate::{AddressSpace, Piece, Reg, Registers, StackFrame, Walker};

/// Of each function, and of all together.
const MOST_CALLS: usize = 32;
const MOST_FUNCTIONS: usize = 1 << 16;

/// A return address, and the one after it on the stack.
type Call = [u64; 2];

pub struct PreciseSamples {
    /// By the start of a function, the calls of it that were seen. The latest comes last.
    calls: FxHashMap<RuntimeAddress, Vec<Call>>,
    walker: Walker,
    stack: Vec<u8>,
}

impl Default for PreciseSamples {
    fn default() -> Self {
        Self { calls: FxHashMap::default(), walker: Walker::new(true), stack: Vec::new() }
    }
}

impl PreciseSamples {
    /// Registers and a stack from one moment: just before the sampled instruction, or just after one
    /// that is no branch. `None` after a `ret` whose return address cannot be told.
    pub fn align<'a>(
        &'a mut self,
        sampled: &Registers,
        stack: &'a [u8],
        space: &mut impl AddressSpace,
    ) -> Option<(Registers, &'a [u8])> {
        let (ip, word, mut registers) = (sampled.ip(), sampled.word, sampled.clone());
        let module = space.module_at(RuntimeAddress(ip));
        let instruction =
            module.and_then(|(module, LinkAddress(at))| module.instruction_at(at, word));
        let Some(instruction) = instruction else { return Some((registers, stack)) };
        let next = ip.wrapping_add(instruction.len() as u64);
        match instruction.flow_control() {
            FlowControl::Return => return self.before_return(sampled, &instruction, stack, space),
            FlowControl::Call | FlowControl::IndirectCall => {
                if let Some(rest) = stack.strip_prefix(&next.to_le_bytes()[..word as usize]) {
                    registers.set(Reg::Sp, sampled.sp().wrapping_add(word.bytes()));
                    return Some((registers, rest));
                }
            }
            FlowControl::Next => registers.set(Reg::Ip, next),
            _ => {}
        }
        Some((registers, stack))
    }

    /// The return address has been popped, and the kernel copies nothing below the stack pointer. So
    /// each that the function was seen with is put back, until one leads to the next that it was
    /// seen with. That is in the right function, though perhaps at another of its calls.
    fn before_return(
        &mut self,
        sampled: &Registers,
        ret: &Instruction,
        stack: &[u8],
        space: &mut impl AddressSpace,
    ) -> Option<(Registers, &[u8])> {
        let (popped, word) = (ret.stack_pointer_increment().max(0) as usize, sampled.word as usize);
        let mut registers = sampled.clone();
        registers.set(Reg::Sp, sampled.sp().wrapping_sub(popped as u64));
        let calls = self.calls.get(&function_start(space, sampled.ip(), false)?)?;
        self.stack.clear();
        self.stack.resize(popped.max(word), 0);
        self.stack.extend(stack);
        let mut fitting = calls.iter().rev().filter(|call| {
            self.stack[..word].copy_from_slice(&call[0].to_le_bytes()[..word]);
            self.walker.walk(
                &registers,
                &[Piece { address: registers.sp(), bytes: &self.stack }],
                space,
            );
            call_of(self.walker.frames()) == Some(**call)
        });
        let &[return_address, _] = fitting.next()?;
        let others = Vec::from_iter(fitting.map(|call| call[0]));
        let caller = function_start(space, return_address, true);
        if others.into_iter().any(|other| function_start(space, other, true) != caller) {
            return None;
        }
        self.stack[..word].copy_from_slice(&return_address.to_le_bytes()[..word]);
        Some((registers, &self.stack))
    }

    /// To be shown each walk, innermost frame first.
    pub fn learn(&mut self, frames: &[StackFrame], space: &mut impl AddressSpace) {
        if self.calls.len() > MOST_FUNCTIONS {
            self.calls.clear();
        }
        for inner in frames.windows(3).take(2) {
            if let (Some(call), Some(function)) =
                (call_of(inner), function_start(space, inner[0].address, inner[0].after_call))
            {
                let calls = self.calls.entry(function).or_default();
                calls.retain(|known| *known != call);
                calls.drain(..(calls.len() + 1).saturating_sub(MOST_CALLS));
                calls.push(call);
            }
        }
    }
}

fn call_of(frames: &[StackFrame]) -> Option<Call> {
    let [_, caller, next, ..] = frames else { return None };
    caller.after_call.then_some([caller.address, next.address])
}

fn function_start(
    space: &mut impl AddressSpace,
    address: u64,
    after_call: bool,
) -> Option<RuntimeAddress> {
    let (module, linked) = space.module_at(RuntimeAddress(address))?;
    let start = module.function_start(FrameAddress { address: linked.0, after_call })?;
    Some(LoadBias::new(RuntimeAddress(address), linked).runtime(LinkAddress(start)))
}
