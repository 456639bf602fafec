//! Steps through a program, and compares the walk at each instruction with the shadow stack.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic};
use rprof_unwind::{End, Piece, PreciseSamples, Reg, Registers, Walker, WordSize};

use crate::shadow::{Call, Shadow};
use crate::space::Space;
use crate::tracee::{Stop, Tracee};

#[derive(Default)]
pub struct Outcome {
    pub steps: usize,
    pub functions: BTreeSet<String>,
    /// The offsets of the instructions at which a stack was cut, by function.
    pub cut: BTreeMap<String, BTreeSet<u64>>,
    /// What was found and what was true, in the order of time.
    pub wrong: Vec<String>,
    /// The instructions at which a precise sample would not have had the same whole stack.
    pub imprecise: BTreeSet<String>,
}

struct Walked {
    ip: u64,
    callers: Vec<u64>,
    end: End,
}

struct Checker {
    space: Space,
    walker: Walker,
    precise: PreciseSamples,
    outcome: Outcome,
    max_steps: usize,
    /// The return addresses of calls of `__morestack`, whose CFI skips the function that it calls
    /// again on a new stack.
    repeated: BTreeSet<u64>,
    /// Walks that fit no truth so far: the frames that were found, the true ones, and a message.
    unexplained: Vec<(Vec<u64>, Vec<u64>, String)>,
}

/// Checks from the program's first SIGTRAP to its end. With `max_steps` it checks only so many
/// instructions, of the first thread, and other threads run freely.
pub fn step_through(command: &mut Command, max_steps: Option<usize>) -> Outcome {
    let tracee = Tracee::start(command, max_steps.is_none());
    let (space, outcome, max_steps) =
        (Space::default(), Outcome::default(), max_steps.unwrap_or(usize::MAX));
    let mut checker = Checker {
        space,
        walker: Walker::new(true),
        precise: PreciseSamples::default(),
        outcome,
        max_steps,
        repeated: BTreeSet::new(),
        unexplained: Vec::new(),
    };
    checker.space.update(&tracee);
    // The calls before the trap were not seen.
    let registers = tracee.registers();
    assert_eq!(checker.walk(&tracee, &registers).end, End::Outermost);
    let mut shadow = Shadow::new(checker.stack_at(&tracee, registers.sp()));
    for frame in checker.walker.frames()[1..].iter().rev() {
        let slot = frame.sp - registers.word.bytes();
        let stack = checker.space.end_of(slot).unwrap();
        shadow.calls.push(Call { return_address: frame.address, slot, stack });
    }
    checker.follow(tracee, shadow);
    checker.outcome.wrong = checker.unexplained.into_iter().map(|it| it.2).collect();
    checker.outcome
}

impl Checker {
    /// A new thread runs to its end, or to an `int3`, before its parent goes on, so every run is the same.
    fn follow(&mut self, tracee: Tracee, mut shadow: Shadow) {
        let (mut registers, mut walks) = (tracee.registers(), Vec::new());
        while self.outcome.steps < self.max_steps {
            let instruction = decode(&tracee, registers.ip(), registers.word);
            walks.push(self.walk(&tracee, &registers));
            let (callers, before) = (shadow.callers(), registers);
            let Some(signalled) = self.step(&tracee, &shadow, &before) else {
                return self.judge(&mut walks, &[callers]);
            };
            if instruction.mnemonic() == Mnemonic::Int3 {
                self.judge(&mut walks, &[callers]);
                return tracee.detach();
            }
            registers = tracee.registers();
            let (ip, sp, word) = (registers.ip(), registers.sp(), registers.word);
            let is_system_call =
                matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Int);
            if is_system_call {
                self.space.update(&tracee);
            } else if let Some(walked) =
                walks.last().filter(|it| it.end == End::Outermost && !signalled)
            {
                self.compare_precise(&tracee, &registers, walked);
            }
            let stack = self.stack_at(&tracee, sp);
            let pushed = Call { return_address: tracee.word(sp, word), slot: sp, stack };
            let mut truths = vec![callers];
            match instruction.flow_control() {
                _ if signalled => {
                    let interrupted = Call { return_address: before.ip(), slot: sp + 64, stack };
                    shadow.calls.extend([interrupted, pushed]);
                }
                _ if instruction.mnemonic() == Mnemonic::Call => {
                    if ip == instruction.next_ip() || is_retpoline(&tracee, &instruction, word) {
                        continue;
                    }
                    if self.space.symbol(ip).0 == "__morestack" {
                        self.repeated.insert(pushed.return_address);
                    }
                    shadow.calls.push(pushed);
                }
                // `sigreturn`.
                _ if is_system_call && sp != before.sp() => _ = shadow.go_to(ip, sp, stack),
                FlowControl::Return | FlowControl::IndirectBranch => {
                    // V8 moves the return address when it changes the number of arguments.
                    if let Some(call) = shadow.calls.last_mut()
                        && call.return_address == pushed.return_address
                        && instruction.mnemonic() == Mnemonic::Jmp
                    {
                        *call = pushed;
                    }
                    if !shadow.go_to(ip, sp, stack) {
                        if shadow.calls.is_empty() && self.space.is_code(pushed.return_address) {
                            shadow.calls.push(pushed);
                        }
                        if self.space.symbol(before.ip()).0.starts_with("_Unwind_") {
                            truths.push(self.explain_by_throw(&truths[0], shadow.calls.len()));
                        }
                        truths.push(self.callers_at_target(before.ip(), ip, &shadow));
                    }
                }
                _ => continue,
            }
            self.judge(&mut walks, &truths);
        }
        tracee.kill();
    }

    /// Whether a signal's handler was entered. `None` once the thread is gone.
    fn step(&mut self, tracee: &Tracee, shadow: &Shadow, before: &Registers) -> Option<bool> {
        let mut signal = 0;
        loop {
            match tracee.step(signal) {
                Stop::Gone => return None,
                Stop::Signal(libc::SIGTRAP) => return Some(signal != 0),
                Stop::Signal(libc::SIGUSR1) => signal = libc::SIGUSR1,
                Stop::Signal(libc::SIGCHLD | libc::SIGURG) => {}
                Stop::Signal(other) => panic!("signal {other}"),
                Stop::Cloned(child) => {
                    let registers = child.registers();
                    assert_eq!(registers.value(Reg::Ax), Some(0));
                    let own = Shadow::new(self.stack_at(&child, registers.sp()));
                    self.follow(
                        child,
                        if registers.sp() == before.sp() { shadow.clone() } else { own },
                    );
                }
            }
        }
    }

    /// On its way to another frame, a function may be shown as if that frame had called it.
    fn callers_at_target(&self, from: u64, target: u64, shadow: &Shadow) -> Vec<u64> {
        let (name, offset) = self.space.symbol(target);
        let is_entry = offset == 0 && !name.ends_with(".cold");
        let is_caller = !is_entry && name != self.space.symbol(from).0;
        is_caller.then_some(target).into_iter().chain(shadow.callers()).collect()
    }

    /// A throw leaves `callers` for the frame with `depth` callers of its own. Just before, the
    /// frames between may be missing. Returns those that stay.
    fn explain_by_throw(&mut self, callers: &[u64], depth: usize) -> Vec<u64> {
        let staying = &callers[callers.len().saturating_sub(depth + 1)..];
        self.unexplained.retain(|(found, truth, _)| {
            truth.strip_suffix(callers).is_none_or(|inner| *found != [inner, staying].concat())
        });
        staying.to_vec()
    }

    fn stack_at(&mut self, tracee: &Tracee, sp: u64) -> u64 {
        if self.space.end_of(sp - 1).is_none() {
            self.space.update(tracee);
        }
        self.space.end_of(sp - 1).unwrap()
    }

    /// It is given what a sample has: the stack from its pointer on, and others that it asks for.
    fn walk(&mut self, tracee: &Tracee, registers: &Registers) -> Walked {
        let (ip, sp) = (registers.ip(), registers.sp());
        if !self.space.is_code(ip) {
            self.space.update(tracee);
        }
        let stack = self.stack_at(tracee, sp);
        let copy =
            |address, end: u64| (address, tracee.read(address, (end - address).min(64 << 10)));
        let mut copies = vec![copy(sp, stack)];
        loop {
            let pieces = copies.iter().map(|(address, bytes)| Piece { address: *address, bytes });
            let end = self.walker.walk(registers, &Vec::from_iter(pieces), &mut self.space);
            if let End::Unreadable { address } = end
                && let Some(other) = self.space.end_of(address).filter(|&it| it != stack)
                && copies.len() < 4
            {
                copies.push(copy(address - 64, other));
                continue;
            }
            let callers = self.walker.frames()[1..].iter().map(|frame| frame.address).collect();
            self.outcome.steps += 1;
            return Walked { ip, callers, end };
        }
    }

    /// Takes the registers from `after` the instruction of a walk.
    fn compare_precise(&mut self, tracee: &Tracee, after: &Registers, walked: &Walked) {
        let (mut sampled, sp) = (after.clone(), after.sp());
        sampled.set(Reg::Ip, walked.ip);
        let stack = tracee.read(sp, (self.stack_at(tracee, sp) - sp).min(64 << 10));
        let end =
            self.precise.align(&sampled, &stack, &mut self.space).map(|(registers, bytes)| {
                self.walker.walk(
                    &registers,
                    &[Piece { address: registers.sp(), bytes }],
                    &mut self.space,
                )
            });
        let callers = self.walker.frames()[1..].iter().map(|frame| &frame.address);
        if end == Some(End::Outermost) && callers.eq(&walked.callers) {
            self.precise.learn(self.walker.frames(), &mut self.space);
        } else {
            let (name, offset) = self.space.symbol(walked.ip);
            self.outcome.imprecise.insert(format!("{name}+{offset}: {end:x?}"));
        }
    }

    fn judge(&mut self, walks: &mut Vec<Walked>, truths: &[Vec<u64>]) {
        let place = |&address: &u64| {
            let (name, offset) = self.space.symbol(address);
            format!("{name}+{offset}")
        };
        let list = |callers: &[u64]| {
            let inner = Vec::from_iter(callers.iter().take(4).map(place));
            format!("{} frames: {}", callers.len(), inner.join(" "))
        };
        for Walked { ip, callers, end } in walks.drain(..) {
            let ((name, offset), whole) = (self.space.symbol(ip), end == End::Outermost);
            let once = |callers: &[u64]| {
                Vec::from_iter(callers.iter().copied().filter(|it| !self.repeated.contains(it)))
            };
            let (found, mut truths_once) = (once(&callers), truths.iter().map(|truth| once(truth)));
            let fits =
                |truth: Vec<u64>| if whole { truth == found } else { truth.starts_with(&found) };
            self.outcome.functions.insert(name.to_owned());
            if !truths_once.any(fits) {
                let (found, truth) = (list(&callers), list(&truths[0]));
                let message = format!("{}: {end:x?} {found}\n  not {truth}", place(&ip));
                self.unexplained.push((callers, truths[0].clone(), message));
            } else if !whole {
                self.outcome.cut.entry(name.to_owned()).or_default().insert(offset);
            }
        }
    }
}

fn decode(tracee: &Tracee, address: u64, word: WordSize) -> Instruction {
    Decoder::with_ip(word as u32 * 8, &tracee.read(address, 15), address, 0).decode()
}

/// Nothing ever returns to the loop after such a call.
fn is_retpoline(tracee: &Tracee, call: &Instruction, word: WordSize) -> bool {
    let mut next = decode(tracee, call.next_ip(), word);
    if next.is_jmp_short_or_near() {
        next = decode(tracee, next.near_branch_target(), word);
    }
    next.mnemonic() == Mnemonic::Pause
}
