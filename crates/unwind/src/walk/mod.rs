//! The walk from the sampled frame to the outermost one.

mod go;
mod jumps;
mod without_cfi;

use rprof_address::{LinkAddress, RuntimeAddress};

use crate::cfi::{General, Scratch};
use crate::frame_address::FrameAddress;
use crate::memory::Memory;
use crate::registers::{Reg, Registers};
use crate::rule::{Row, Rule, is_popped};
use crate::{Module, Piece};

/// More frames than fit a stack of 8 MiB.
const MAX_FRAMES: usize = 1 << 20;

/// How often the stack pointer may fail to rise, as when a signal handler has a stack of its own.
const MAX_SWITCHES: u32 = 64;

/// The code that a process has mapped.
pub trait AddressSpace {
    /// The module at an address, and the address within it. A [`Module`] knows only those, and
    /// registers and stacks hold only run-time addresses.
    fn module_at(&mut self, address: RuntimeAddress) -> Option<(&mut Module, LinkAddress)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackFrame {
    pub address: u64,
    /// Whether `address` is a return address, and not an instruction that was interrupted.
    pub after_call: bool,
    pub sp: u64,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The stack is whole.
    Outermost,
    /// The stack goes on at an address that was not copied.
    Unreadable { address: u64 },
    /// The last frame has no CFI, and no heuristic finds a caller.
    NoRule,
    /// The last frame's CFI leads to no code.
    BadRule,
}

/// Walks stacks, reusing its memory from one to the next.
pub struct Walker {
    frames: Vec<StackFrame>,
    scratch: Scratch,
    frame_pointers: bool,
}

impl Walker {
    /// `frame_pointers` allows them as the last resort.
    pub fn new(frame_pointers: bool) -> Self {
        Self { frames: Vec::new(), scratch: Scratch::default(), frame_pointers }
    }

    /// Where others overlap the first of `pieces`, it counts.
    pub fn walk(
        &mut self,
        registers: &Registers,
        pieces: &[Piece],
        space: &mut impl AddressSpace,
    ) -> End {
        let first = StackFrame { address: registers.ip(), after_call: false, sp: registers.sp() };
        let memory = Memory::new(registers.word, pieces);
        // The latest stack is likely to have had the same outer frames.
        let likely = self.frames.iter().filter(|frame| frame.sp > first.sp);
        memory.prefetch(likely.map(|frame| frame.sp.wrapping_sub(registers.word.bytes())));
        self.frames.clear();
        self.frames.push(first);
        let mut walk = Walk {
            walker: self,
            space,
            memory,
            registers: registers.clone(),
            frame: first,
            switches: 0,
        };
        let mut step = walk.rule_at(first.address, false).ok_or(End::NoRule);
        loop {
            match step {
                Ok(rule) => step = walk.leave_frame(rule),
                Err(end) => return end,
            }
        }
    }

    /// The frames of the latest walk, innermost first.
    pub fn frames(&self) -> &[StackFrame] {
        &self.frames
    }
}

/// The rule of the caller, which is now the current frame, or the end of the walk.
type Step = Result<Rule, End>;

struct Walk<'a, S> {
    walker: &'a mut Walker,
    space: &'a mut S,
    memory: Memory<'a>,
    registers: Registers,
    frame: StackFrame,
    switches: u32,
}

impl<S: AddressSpace> Walk<'_, S> {
    fn leave_frame(&mut self, rule: Rule) -> Step {
        let step = match rule {
            Rule::Row(row) => self.by_row(&row),
            Rule::General(general) => self.by_general(&general),
            Rule::Outermost => return Err(End::Outermost),
            Rule::Go { frame_size } => return self.leave_go_frame(frame_size),
            Rule::Jump(jump) => return self.leave_by_jump(&jump),
            Rule::AfterClone(_) if self.registers.value(Reg::Ax) == Some(0) => {
                return Err(End::Outermost);
            }
            Rule::AfterClone(parent) => return Ok(Rule::clone(&parent)),
            Rule::NoCall { .. } => return Err(End::BadRule),
            Rule::Missing => return self.leave_without_cfi(),
        };
        match step {
            // Hand-written CFI is often wrong in places, and the instructions never are.
            Err(end @ End::BadRule) => {
                self.by_inference().or_else(|| self.by_prologue()).ok_or(end)?
            }
            step => step,
        }
    }

    fn by_row(&mut self, row: &Row) -> Step {
        let (cfa, return_address) = self.locate(row)?;
        let rule = self.rule_at(return_address, true).ok_or(End::BadRule)?;
        if matches!(rule, Rule::NoCall { .. }) || self.enters_by_ret(return_address, cfa) {
            let mut caller = self.registers.clone();
            row.restore(&mut caller, cfa, return_address);
            return self.return_without_call(caller);
        }
        self.enter(StackFrame { address: return_address, after_call: true, sp: cfa })?;
        row.restore(&mut self.registers, cfa, return_address);
        Ok(rule)
    }

    /// The CFA and the return address that `row` leads to.
    fn locate(&self, row: &Row) -> Result<(u64, u64), End> {
        let cfa = row.cfa(&self.registers, &self.memory)?;
        if row.base == Reg::Sp && cfa <= self.frame.sp {
            return Err(End::BadRule);
        }
        Ok((cfa, self.memory.word(cfa.wrapping_sub(self.memory.word.bytes()))?))
    }

    fn by_general(&mut self, general: &General) -> Step {
        if general.signal {
            // The kernel made this return address up. It is the trampoline's first instruction.
            self.walker.frames.last_mut().expect("the current frame").after_call = false;
        }
        let mut caller = match general.apply(&self.registers, &self.memory) {
            Err(end @ End::Unreadable { address }) if is_popped(address, self.frame.sp) => {
                self.by_copy_of_red_zone(general, address).ok_or(end)?
            }
            caller => caller?,
        };
        if general.in_eh_return {
            self.correct_for_eh_return(&mut caller)?;
        }
        let frame =
            StackFrame { address: caller.ip(), after_call: !general.signal, sp: caller.sp() };
        let rule = self.rule_at(frame.address, frame.after_call).ok_or(End::BadRule)?;
        if let Rule::NoCall { .. } = rule {
            return self.return_without_call(caller);
        }
        self.enter(frame)?;
        self.registers = caller;
        Ok(rule)
    }

    /// OpenSSL's SHA-2 for AVX2 keeps the stack pointer of its entry at `address`, below the
    /// present one, where no sample reaches. Its frame has a copy: the first word that points at a
    /// return address.
    #[cold]
    fn by_copy_of_red_zone(&mut self, general: &General, address: u64) -> Option<Registers> {
        const LARGEST_FRAME: u64 = 8 << 10;
        let frame = self.frame.sp..self.frame.sp.saturating_add(LARGEST_FRAME);
        for slot in frame.clone().step_by(self.memory.word as usize) {
            let value = self.memory.word(slot).ok()?;
            if (slot..frame.end).contains(&value)
                && self.memory.word(value).is_ok_and(|it| self.is_return_address(it))
            {
                let pieces = [self.memory.first, Piece { address, bytes: &value.to_le_bytes() }];
                return general
                    .apply(&self.registers, &Memory::new(self.memory.word, &pieces))
                    .ok();
            }
        }
        None
    }

    fn enter(&mut self, caller: StackFrame) -> Result<(), End> {
        self.switches += u32::from(caller.sp <= self.frame.sp);
        if self.switches > MAX_SWITCHES || self.walker.frames.len() == MAX_FRAMES {
            return Err(End::BadRule);
        }
        self.walker.frames.push(caller);
        self.frame = caller;
        Ok(())
    }

    /// `None` if there is no code at `address`.
    fn rule_at(&mut self, address: u64, after_call: bool) -> Option<Rule> {
        let (module, LinkAddress(address)) = self.space.module_at(RuntimeAddress(address))?;
        Some(module.rule(
            FrameAddress { address, after_call },
            self.memory.word,
            &mut self.walker.scratch,
        ))
    }

    fn frame_address(&mut self, frame: StackFrame) -> Option<(&mut Module, FrameAddress)> {
        let (module, LinkAddress(address)) = self.space.module_at(RuntimeAddress(frame.address))?;
        Some((module, FrameAddress { address, after_call: frame.after_call }))
    }
}
