//! The BPF program that runs in each sample's interrupt, before the kernel writes the sample.
//!
//! It looks up the thread's [`CopyBounds`](super::reach::Reach), puts each page within it that the
//! kernel's copy will lack in the queue, and ends with a record that has no page. It needs
//! Linux 5.17, built with BTF.

use std::os::fd::{BorrowedFd, OwnedFd};

use super::bounds::{DEEPEST, WINDOWS, word};
use crate::sys::bpf::assembler::Reg::*;
use crate::sys::bpf::assembler::{Assembler, Helper, Is};
use crate::sys::{self, bpf};

/// The words that begin each record.
pub mod header {
    /// When the program began. With the CPU, it tells which records belong together.
    pub const BEGAN: usize = 0;
    pub const CPU: usize = 1;
    /// Of the page, or in the last record the stack pointer.
    pub const ADDRESS: usize = 2;
    /// Only in the last record.
    pub const ENDED: usize = 3;
    /// Only in the last record. Its low half is the thread's key in the table.
    pub const THREAD: usize = 4;
    pub const WORDS: usize = 5;
    pub const SIZE: usize = 8 * WORDS;
}

/// The key of the reach for threads that have none of their own. It is the idle task's id.
pub const DEFAULT_KEY: u32 = 0;

/// The program's variables are a header, and then these.
const END: usize = header::WORDS;
/// Pages below this address are only checked, since the kernel copies them.
const COPY_FROM: usize = END + 1;
/// How many more missing pages may be passed.
const PATIENCE: usize = END + 2;
/// The start and end of each window that is still to be copied. The first is where the frame
/// pointers lead.
const PENDING: usize = PATIENCE + 1;
const PENDING_END: usize = PENDING + 2 * (1 + WINDOWS);
const VARIABLES: i16 = -at(PENDING_END);

const PAGE: i32 = sys::PAGE as i32;
const HEADER_SIZE: i32 = header::SIZE as i32;
/// Of `rbp` and `rsp` in `struct pt_regs`.
const BP_OFFSET: i16 = 32;
const SP_OFFSET: i16 = 152;
const NO_WAKEUP: i32 = 1;
const FORCE_WAKEUP: i32 = 2;

/// Each missing page costs a fault, so a wrong idea of a stack's extent must not cost many.
const MOST_MISSING_PAGES: i32 = 64;

const fn at(word: usize) -> i16 {
    8 * word as i16
}

#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub bounds_map: BorrowedFd<'a>,
    pub queue: BorrowedFd<'a>,
    /// The reader is woken when the queue holds this many bytes.
    pub wake_at: i32,
    /// The kernel copies at least this much of a stack that has no missing page.
    pub kernel_copy: i32,
}

impl Program<'_> {
    pub fn load(&self) -> nix::Result<OwnedFd> {
        let assemble_main = |callback| {
            let mut asm = Assembler::default();
            self.main(&mut asm, callback);
            asm
        };
        let callback = assemble_main(0).code.len();
        let mut asm = assemble_main(callback);
        self.visit_page(&mut asm);
        bpf::load_program(&asm.code, &types(), &[[0, FUNCTION], [callback as u32, FUNCTION]])
    }

    /// R6 points to the variables, R7 is the stack pointer and R8 points to the reach.
    fn main(&self, asm: &mut Assembler, callback: usize) {
        asm.point(R6, Frame, VARIABLES);
        let facts = [
            (Helper::Time, header::BEGAN),
            (Helper::Cpu, header::CPU),
            (Helper::PidAndTid, header::THREAD),
        ];
        for (helper, word) in facts {
            asm.call(helper);
            asm.store(R6, at(word), R0);
        }
        asm.call(Helper::CurrentTask);
        asm.set(R1, R0);
        asm.call(Helper::UserRegisters);
        asm.load(R7, R0, SP_OFFSET);
        asm.load(R9, R0, BP_OFFSET);
        self.find_reach(asm);
        follow_frame_pointers(asm);
        self.aim_at_own_stack(asm);
        for word in 0..2 * WINDOWS {
            asm.load(R1, R8, at(word::WINDOWS + word));
            asm.store(R6, at(PENDING + 2 + word), R1);
        }
        blur_variables(asm);
        // There is one loop for all ranges, since the kernel takes a millisecond to verify each.
        asm.set(R1, (2 + WINDOWS as i32) * (1 + DEEPEST as i32 / PAGE));
        asm.set_to_function(R2, callback);
        asm.set(R3, R6);
        asm.set(R4, 0);
        asm.call(Helper::Loop);
        self.write_last_record(asm);
        // Lets the kernel write the sample.
        asm.give(1);
    }

    fn find_reach(&self, asm: &mut Assembler) {
        let look_up = |asm: &mut Assembler, word| {
            asm.set_to_map(R1, self.bounds_map);
            asm.point(R2, R6, at(word));
            asm.call(Helper::MapLookup);
        };
        asm.store(R6, at(header::ENDED), DEFAULT_KEY as i32);
        look_up(asm, header::THREAD);
        asm.unless(R0, Is::Unequal, 0, |asm| look_up(asm, header::ENDED));
        asm.unless(R0, Is::Unequal, 0, |asm| asm.give(1));
        asm.set(R8, R0);
    }

    /// Up to the stack's top if that is within the limit. Else the first missing page is the top.
    fn aim_at_own_stack(&self, asm: &mut Assembler) {
        for (word, distance) in [(header::ADDRESS, 0), (COPY_FROM, self.kernel_copy)] {
            asm.set(R1, R7);
            asm.add(R1, distance);
            asm.and(R1, -PAGE);
            asm.store(R6, at(word), R1);
        }
        asm.store(R6, at(PATIENCE), 0);
        let (top, end) = (R1, R2);
        asm.load(top, R8, at(word::TOP));
        asm.load(end, R8, at(word::LIMIT));
        asm.add(end, R7);
        asm.unless(top, Is::Below, R7, |asm| {
            asm.unless(top, Is::AtLeast, end, |asm| {
                asm.set(end, top);
                asm.store(R6, at(PATIENCE), MOST_MISSING_PAGES);
            });
        });
        asm.store(R6, at(END), end);
    }

    fn write_last_record(&self, asm: &mut Assembler) {
        asm.store(R6, at(header::ADDRESS), R7);
        asm.call(Helper::Time);
        asm.store(R6, at(header::ENDED), R0);
        asm.set_to_map(R1, self.queue);
        asm.set(R2, 0);
        asm.call(Helper::QueueQuery);
        asm.set(R4, NO_WAKEUP);
        asm.unless(R0, Is::Below, self.wake_at, |asm| asm.set(R4, FORCE_WAKEUP));
        asm.set_to_map(R1, self.queue);
        asm.set(R2, R6);
        asm.set(R3, HEADER_SIZE);
        asm.call(Helper::QueueOutput);
    }

    /// The body of the loop, which gives 1 to end it. R6 points to the variables, R7 is the
    /// page's address and R9 is 0 if it could be read.
    fn visit_page(&self, asm: &mut Assembler) {
        asm.set(R6, R2);
        asm.load(R7, R6, at(header::ADDRESS));
        asm.load(R1, R6, at(END));
        asm.unless(R7, Is::Below, R1, aim_at_next_window);
        asm.point(R1, R7, PAGE as i16);
        asm.store(R6, at(header::ADDRESS), R1);
        asm.load(R1, R6, at(COPY_FROM));
        asm.unless(R7, Is::AtLeast, R1, |asm| {
            asm.point(R1, Frame, -8);
            read_page(asm, 8);
            asm.unless(R9, Is::Unequal, 0, |asm| asm.give(0));
            pass_missing_page(asm);
        });
        asm.set_to_map(R1, self.queue);
        asm.set(R2, HEADER_SIZE + PAGE);
        asm.set(R3, 0);
        asm.call(Helper::QueueReserve);
        asm.unless(R0, Is::Unequal, 0, |asm| asm.give(1));
        asm.set(R8, R0);
        for word in [header::BEGAN, header::CPU] {
            asm.load(R1, R6, at(word));
            asm.store(R8, at(word), R1);
        }
        asm.store(R8, at(header::ADDRESS), R7);
        asm.point(R1, R8, HEADER_SIZE as i16);
        read_page(asm, PAGE);
        asm.set(R1, R8);
        asm.set(R2, NO_WAKEUP);
        asm.unless(R9, Is::Unequal, 0, |asm| {
            asm.call(Helper::QueueSubmit);
            asm.give(0);
        });
        asm.call(Helper::QueueDiscard);
        pass_missing_page(asm);
    }
}

/// Go's system stack serves one goroutine after another, too many to learn windows for. But its
/// frame pointers, from R9, lead to the current one.
fn follow_frame_pointers(asm: &mut Assembler) {
    const MOST_FRAMES: usize = 16;
    const SYSTEM_STACK: i16 = 16 << 10;
    asm.load(R1, R8, at(word::HAS_SWITCHED));
    asm.store(R6, at(PENDING), 0);
    asm.unless(R1, Is::Below, 1, |asm| {
        asm.store(R6, at(PENDING), R9);
        asm.point(R9, R7, SYSTEM_STACK);
        for _ in 0..MOST_FRAMES {
            asm.load(R3, R6, at(PENDING));
            asm.unless(R3, Is::Below, R7, |asm| {
                asm.unless(R3, Is::AtLeast, R9, |asm| {
                    asm.point(R1, R6, at(PENDING));
                    asm.set(R2, 8);
                    asm.call(Helper::ReadUser);
                });
            });
        }
    });
    // Around a null pointer, this ends before it begins.
    asm.load(R1, R6, at(PENDING));
    asm.add(R1, -PAGE / 4);
    asm.and(R1, -PAGE);
    asm.store(R6, at(PENDING), R1);
    asm.add(R1, 3 * PAGE);
    asm.store(R6, at(PENDING + 1), R1);
}

/// Copies them onto themselves. The kernel then knows nothing of their values, and verifies the
/// loop once instead of for each value that it can tell apart.
fn blur_variables(asm: &mut Assembler) {
    asm.set(R1, R6);
    asm.set(R2, -i32::from(VARIABLES));
    asm.set(R3, R6);
    asm.call(Helper::ReadKernel);
}

/// Ends the loop if there is none.
fn aim_at_next_window(asm: &mut Assembler) {
    asm.load(R1, R6, at(PENDING + 1));
    asm.unless(R1, Is::Unequal, 0, |asm| asm.give(1));
    let targets = [header::ADDRESS, END].into_iter().chain(PENDING..);
    for (from, to) in (PENDING..PENDING_END).zip(targets) {
        asm.load(R1, R6, at(from));
        asm.store(R6, at(to), R1);
    }
    asm.store(R6, at(PENDING_END - 1), 0);
    asm.store(R6, at(COPY_FROM), 0);
    asm.store(R6, at(PATIENCE), MOST_MISSING_PAGES);
    asm.give(0);
}

/// Reads from the page to where R1 points.
fn read_page(asm: &mut Assembler, bytes: i32) {
    asm.set(R2, bytes);
    asm.set(R3, R7);
    asm.call(Helper::ReadUser);
    asm.set(R9, R0);
}

/// The kernel's copy stops at a missing page, so all pages after one have to be copied.
fn pass_missing_page(asm: &mut Assembler) {
    asm.store(R6, at(COPY_FROM), 0);
    asm.load(R1, R6, at(PATIENCE));
    asm.unless(R1, Is::Unequal, 0, |asm| asm.store(R6, at(END), 0));
    asm.add(R1, -1);
    asm.store(R6, at(PATIENCE), R1);
    asm.give(0);
}

/// The id in [`types`] of the type of both functions.
const FUNCTION: u32 = 3;

/// The kernel wants a type for each function. This says `static int f()`, in BTF.
fn types() -> Vec<u8> {
    let names = b"\0int\0f\0";
    let integer = [1, 1 << 24, 4, 1 << 24 | 32];
    let prototype = [0, 13 << 24, 1];
    let function = [5, 12 << 24, 2];
    let types = [&integer[..], &prototype, &function].concat();
    let size = size_of_val(&types[..]) as u32;
    let header = [0x0001_eb9f, 24, 0, size, size, names.len() as u32];
    header.iter().chain(&types).flat_map(|word| word.to_le_bytes()).chain(*names).collect()
}
