//! The BPF program that runs in each sample's interrupt, before the kernel writes the sample.
//!
//! It looks up the thread's [`CopyBounds`](super::bounds::CopyBounds), and puts each page within
//! them that the kernel's copy will lack in the ring buffer. If there was any, or there is something
//! else to tell, it ends with a record that has no page. It needs Linux 5.17, built with BTF.
//!
//! The target waits meanwhile, and the kernel lowers `perf_event_max_sample_rate` for good when
//! NMIs are slow. So each CPU has a token bucket of time, and a copy that does not fit is not begun.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::bounds::{DEEPEST, LARGEST_CHEAP_COPY, WINDOWS, word};
use crate::sys::bpf::assembler::Reg::*;
use crate::sys::bpf::assembler::{Assembler, Condition, Helper};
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

/// The words that each CPU keeps from one run to the next, all in nanoseconds.
mod cpu {
    pub const LAST_RUN: usize = 0;
    /// How much is missing from the bucket.
    pub const DEBT: usize = 1;
    pub const LAST_WAKEUP: usize = 2;
    /// What a page of a long copy has lately taken, or 0.
    pub const PAGE_TIME: usize = 3;
    pub const WORDS: usize = 4;
}

/// A sample adds one part in this many of the time since the last one to the bucket, up to
/// `MOST_PER_SAMPLE` nanoseconds. That is less than a watch, which would take over, costs a sample.
const TIME_SHARE: i32 = 16;
const MOST_PER_SAMPLE: i32 = 15_000;

/// It pays for the deepest stack until its watch is ready. `perf_sample_event_took` averages over
/// 128 NMIs, and allows 4,000 a second while they take 50 us. This adds at most 12 us to that mean.
const BUCKET: i32 = 1_500_000;

/// A page takes from 250 to 1,200 ns, by the state of the caches. Copies of `LONG_COPY` pages or
/// more tell how long, up to a cap that lets the next one be tried.
const FIRST_PAGE_TIME: i32 = 500;
const LONGEST_PAGE_TIME: i32 = 2000;
const LONG_COPY: i32 = 16;

/// The least time between wakeups, in nanoseconds: when the reader has to act for a later stack to
/// be whole, and when it has to check a watch.
const SOON: i32 = 2_000_000;
const LATER: i32 = 10_000_000;
const NEVER: i32 = -1;

/// The key of the bounds for threads that have none of their own. It is the idle task's id.
pub const DEFAULT_KEY: u32 = 0;

/// The program's variables are a header, and then these.
const END: usize = header::WORDS;
/// Pages below this address are only checked, since the kernel copies them.
const COPY_FROM: usize = END + 1;
/// How many more missing pages may be passed.
const PATIENCE: usize = END + 2;
/// When the bucket will be empty.
const DEADLINE: usize = END + 3;
/// How many pages were put in the ring buffer.
const PAGES: usize = END + 4;
/// The reader is woken if it has not been for this long, which may be `NEVER`.
const WAKE_AFTER: usize = END + 5;
/// The start and end of pages that are not needed.
const SKIP: usize = END + 6;
/// The start and end of each window that is still to be copied. The first is where the frame
/// pointers lead.
const PENDING: usize = SKIP + 2;
const PENDING_END: usize = PENDING + 2 * (1 + WINDOWS);
const VARIABLES: i16 = -at(PENDING_END);

const PAGE: i32 = sys::PAGE as i32;
const HEADER_SIZE: i32 = header::SIZE as i32;
/// Of `rbp` and `rsp` in `struct pt_regs`.
const BP_OFFSET: i16 = 32;
const SP_OFFSET: i16 = 152;
const NO_WAKEUP: i32 = 1;
const FORCE_WAKEUP: i32 = 2;

const RESERVE_ATTEMPTS: usize = 4;

/// Each missing page costs a fault, so a wrong idea of a stack's extent must not cost many.
const MOST_MISSING_PAGES: i32 = 16;
const MOST_MISSING_IN_WINDOW: i32 = 4;

const fn at(word: usize) -> i16 {
    8 * word as i16
}

#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub bounds_map: BorrowedFd<'a>,
    pub ringbuf: BorrowedFd<'a>,
    /// Counts the records for which the ring buffer had no room, or was locked.
    pub drops: BorrowedFd<'a>,
    /// Of the ring buffer. The reader is woken when a quarter of it is used.
    pub size: i32,
    /// The kernel copies at least this much of a stack that has no missing page.
    pub kernel_copy: i32,
}

impl Program<'_> {
    pub fn load(&self) -> nix::Result<OwnedFd> {
        let per_cpu = bpf::BpfMap::<[u64; cpu::WORDS]>::per_cpu()?;
        let assemble_main = |callback| {
            let mut asm = Assembler::default();
            self.main(&mut asm, per_cpu.as_fd(), callback);
            asm
        };
        let callback = assemble_main(0).code.len();
        let mut asm = assemble_main(callback);
        self.visit_page(&mut asm);
        bpf::load_for_samples(&asm.code, &types(), &[[0, FUNCTION], [callback as u32, FUNCTION]])
    }

    /// R6 points to the variables, R7 is the stack pointer, R8 points to the bounds and R9 to the
    /// CPU's words.
    fn main(&self, asm: &mut Assembler, per_cpu: BorrowedFd, callback: usize) {
        asm.point(R6, Frame, VARIABLES);
        asm.store(R6, at(PAGES), 0);
        asm.store(R6, at(WAKE_AFTER), NEVER);
        let facts = [
            (Helper::KtimeGetNs, header::BEGAN),
            (Helper::GetSmpProcessorId, header::CPU),
            (Helper::GetCurrentPidTgid, header::THREAD),
        ];
        for (helper, word) in facts {
            asm.call(helper);
            asm.store(R6, at(word), R0);
        }
        asm.call(Helper::GetCurrentTaskBtf);
        asm.set(R1, R0);
        asm.call(Helper::TaskPtRegs);
        asm.load(R7, R0, SP_OFFSET);
        asm.load(R9, R0, BP_OFFSET);
        self.find_bounds(asm);
        follow_frame_pointers(asm);
        look_up_default(asm, per_cpu);
        asm.set(R9, R0);
        fill_bucket(asm);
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
        drain_bucket(asm);
        asm.load(R1, R6, at(PAGES));
        asm.load(R2, R6, at(WAKE_AFTER));
        asm.skip_if(R1, Condition::Unequal, 0, |asm| {
            asm.skip_if(R2, Condition::Unequal, NEVER, |asm| asm.exit(1))
        });
        self.write_last_record(asm);
        // Lets the kernel write the sample.
        asm.exit(1);
    }

    /// The reader learns the key of a new thread from a record.
    fn find_bounds(&self, asm: &mut Assembler) {
        look_up(asm, self.bounds_map, header::THREAD);
        asm.skip_if(R0, Condition::Unequal, 0, |asm| {
            asm.store(R6, at(WAKE_AFTER), SOON);
            look_up_default(asm, self.bounds_map);
        });
        asm.set(R8, R0);
    }

    /// Up to the stack's top, or without one to the limit or the first missing page. If that is
    /// costly, only up to a watched slot. R3 is the time in the bucket.
    fn aim_at_own_stack(&self, asm: &mut Assembler) {
        for (word, distance) in [(header::ADDRESS, 0), (COPY_FROM, self.kernel_copy)] {
            asm.set(R1, R7);
            asm.add(R1, distance);
            asm.and(R1, -PAGE);
            asm.store(R6, at(word), R1);
        }
        let (distance, depth, affordable, cheap) = (R1, R2, R3, R4);
        let measure = |asm: &mut Assembler, word| {
            asm.load(distance, R8, at(word));
            asm.subtract(distance, R7);
        };
        asm.load(R0, R9, at(cpu::PAGE_TIME));
        asm.skip_if(R0, Condition::Unequal, 0, |asm| asm.set(R0, FIRST_PAGE_TIME));
        asm.multiply(affordable, PAGE);
        asm.divide(affordable, R0);
        asm.set(cheap, affordable);
        asm.divide(cheap, 2);
        asm.min(cheap, LARGEST_CHEAP_COPY as i32);
        asm.add(cheap, self.kernel_copy);
        asm.add(affordable, self.kernel_copy);

        asm.load(depth, R8, at(word::LIMIT));
        asm.store(R6, at(PATIENCE), 0);
        measure(asm, word::TOP);
        asm.skip_if(distance, Condition::AtLeast, DEEPEST as i32, |asm| {
            asm.set(depth, distance);
            asm.store(R6, at(PATIENCE), MOST_MISSING_PAGES);
        });
        for side in 0..2 {
            asm.load(R0, R8, at(word::SKIP + side));
            asm.store(R6, at(SKIP + side), R0);
        }
        measure(asm, word::SKIP);
        asm.skip_if(distance, Condition::AtLeast, depth, |asm| {
            asm.subtract(R0, R7);
            asm.subtract(R0, distance);
            asm.add(cheap, R0);
            asm.add(affordable, R0);
        });
        asm.skip_if(cheap, Condition::AtLeast, depth, |asm| {
            asm.store(R6, at(WAKE_AFTER), SOON);
            measure(asm, word::SLOT);
            asm.skip_if(distance, Condition::AtLeast, depth, |asm| {
                asm.point(depth, distance, 8);
                asm.skip_if(cheap, Condition::Below, depth, |asm| {
                    asm.store(R6, at(WAKE_AFTER), LATER)
                });
            });
            asm.min(affordable, (DEEPEST as i32).min(self.size / 4 * 3));
            asm.skip_if(affordable, Condition::AtLeast, depth, |asm| asm.set(depth, 0));
        });
        asm.add(depth, R7);
        asm.store(R6, at(END), depth);
    }

    fn write_last_record(&self, asm: &mut Assembler) {
        asm.store(R6, at(header::ADDRESS), R7);
        asm.set_to_map(R1, self.ringbuf);
        asm.set(R2, 0);
        asm.call(Helper::RingbufQuery);
        let (wake_after, now, since) = (R1, R2, R3);
        asm.load(wake_after, R6, at(WAKE_AFTER));
        asm.skip_if(R0, Condition::Below, self.size / 4, |asm| asm.set(wake_after, SOON));
        asm.load(now, R6, at(header::BEGAN));
        asm.load(R4, R9, at(cpu::LAST_WAKEUP));
        asm.set(since, now);
        asm.subtract(since, R4);
        asm.set(R7, NO_WAKEUP);
        asm.skip_if(since, Condition::Below, wake_after, |asm| {
            asm.store(R9, at(cpu::LAST_WAKEUP), now);
            asm.set(R7, FORCE_WAKEUP);
        });
        self.reserve(asm, HEADER_SIZE);
        for word in 0..header::WORDS {
            asm.load(R1, R6, at(word));
            asm.store(R0, at(word), R1);
        }
        asm.set(R1, R0);
        asm.set(R2, R7);
        asm.call(Helper::RingbufSubmit);
    }

    /// Leaves a new record in R0, or returns 1. In an NMI, `bpf_ringbuf_reserve` fails at once if another CPU has
    /// the lock, which it holds for some tens of nanoseconds.
    fn reserve(&self, asm: &mut Assembler, bytes: i32) {
        let mut jumps = Vec::new();
        for _ in 0..RESERVE_ATTEMPTS {
            asm.set_to_map(R1, self.ringbuf);
            asm.set(R2, bytes);
            asm.set(R3, 0);
            asm.call(Helper::RingbufReserve);
            jumps.push(asm.jump_if(R0, Condition::Unequal, 0));
        }
        asm.set_to_value(R1, self.drops);
        asm.set(R2, 1);
        asm.add_atomically(R1, R2);
        asm.exit(1);
        jumps.into_iter().for_each(|jump| asm.land(jump));
    }

    /// The body of the loop, which returns 1 to end it. R6 points to the variables, R7 is the
    /// page's address and R9 is 0 if it could be read.
    fn visit_page(&self, asm: &mut Assembler) {
        asm.set(R6, R2);
        asm.load(R7, R6, at(header::ADDRESS));
        asm.load(R1, R6, at(SKIP));
        asm.skip_if(R7, Condition::Unequal, R1, |asm| asm.load(R7, R6, at(SKIP + 1)));
        asm.load(R1, R6, at(END));
        asm.skip_if(R7, Condition::Below, R1, aim_at_next_window);
        asm.point(R1, R7, PAGE as i16);
        asm.store(R6, at(header::ADDRESS), R1);
        asm.load(R1, R6, at(COPY_FROM));
        asm.skip_if(R7, Condition::AtLeast, R1, |asm| {
            asm.point(R1, Frame, -8);
            read_page(asm, 8);
            asm.skip_if(R9, Condition::Unequal, 0, |asm| asm.exit(0));
            pass_missing_page(asm);
        });
        asm.call(Helper::KtimeGetNs);
        asm.load(R1, R6, at(DEADLINE));
        asm.skip_if(R0, Condition::Below, R1, |asm| asm.exit(1));
        self.reserve(asm, HEADER_SIZE + PAGE);
        asm.set(R8, R0);
        asm.load(R1, R6, at(PAGES));
        asm.add(R1, 1);
        asm.store(R6, at(PAGES), R1);
        for word in [header::BEGAN, header::CPU] {
            asm.load(R1, R6, at(word));
            asm.store(R8, at(word), R1);
        }
        asm.store(R8, at(header::ADDRESS), R7);
        asm.point(R1, R8, HEADER_SIZE as i16);
        read_page(asm, PAGE);
        asm.set(R1, R8);
        asm.set(R2, NO_WAKEUP);
        asm.skip_if(R9, Condition::Unequal, 0, |asm| {
            asm.call(Helper::RingbufSubmit);
            asm.exit(0);
        });
        asm.call(Helper::RingbufDiscard);
        pass_missing_page(asm);
    }
}

/// Leaves in R0 the value for the key in a variable, or null.
fn look_up(asm: &mut Assembler, map: BorrowedFd, key: usize) {
    asm.set_to_map(R1, map);
    asm.point(R2, R6, at(key));
    asm.call(Helper::MapLookupElem);
}

fn look_up_default(asm: &mut Assembler, map: BorrowedFd) {
    asm.store(R6, at(header::ENDED), DEFAULT_KEY as i32);
    look_up(asm, map, header::ENDED);
    asm.skip_if(R0, Condition::Unequal, 0, |asm| asm.exit(1));
}

/// Leaves in R3 the time that the bucket then holds.
fn fill_bucket(asm: &mut Assembler) {
    let (now, earned, credit, debt) = (R1, R2, R3, R4);
    asm.load(now, R6, at(header::BEGAN));
    asm.load(R0, R9, at(cpu::LAST_RUN));
    asm.store(R9, at(cpu::LAST_RUN), now);
    asm.set(earned, now);
    asm.subtract(earned, R0);
    asm.divide(earned, TIME_SHARE);
    asm.min(earned, MOST_PER_SAMPLE);
    asm.load(debt, R9, at(cpu::DEBT));
    asm.min(earned, debt);
    asm.subtract(debt, earned);
    asm.store(R9, at(cpu::DEBT), debt);
    asm.set(credit, BUCKET);
    asm.subtract(credit, debt);
    asm.add(now, credit);
    asm.store(R6, at(DEADLINE), now);
}

/// The debt has a cap, since a hypervisor can stop the CPU for any time.
fn drain_bucket(asm: &mut Assembler) {
    asm.call(Helper::KtimeGetNs);
    asm.store(R6, at(header::ENDED), R0);
    asm.load(R1, R6, at(header::BEGAN));
    asm.subtract(R0, R1);
    asm.load(R1, R6, at(PAGES));
    asm.skip_if(R1, Condition::Below, LONG_COPY, |asm| {
        asm.set(R2, R0);
        asm.divide(R2, R1);
        asm.min(R2, LONGEST_PAGE_TIME);
        asm.store(R9, at(cpu::PAGE_TIME), R2);
    });
    asm.load(R1, R9, at(cpu::DEBT));
    asm.add(R0, R1);
    asm.min(R0, BUCKET);
    asm.store(R9, at(cpu::DEBT), R0);
}

/// Go's system stack serves one goroutine after another, too many to learn windows for. But its
/// frame pointers, from R9, lead to the current one.
fn follow_frame_pointers(asm: &mut Assembler) {
    const MOST_FRAMES: usize = 16;
    const SYSTEM_STACK: i16 = 16 << 10;
    asm.load(R1, R8, at(word::HAS_SWITCHED));
    asm.store(R6, at(PENDING), 0);
    asm.skip_if(R1, Condition::Below, 1, |asm| {
        asm.store(R6, at(PENDING), R9);
        asm.point(R9, R7, SYSTEM_STACK);
        for _ in 0..MOST_FRAMES {
            asm.load(R3, R6, at(PENDING));
            asm.skip_if(R3, Condition::Below, R7, |asm| {
                asm.skip_if(R3, Condition::AtLeast, R9, |asm| {
                    asm.point(R1, R6, at(PENDING));
                    asm.set(R2, 8);
                    asm.call(Helper::ProbeReadUser);
                });
            });
        }
        // They have not left the stack.
        asm.load(R3, R6, at(PENDING));
        asm.skip_if(R3, Condition::Below, R7, |asm| {
            asm.skip_if(R3, Condition::AtLeast, R9, |asm| asm.store(R6, at(PENDING), 0));
        });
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
    asm.call(Helper::ProbeReadKernel);
}

/// Ends the loop if there is none.
fn aim_at_next_window(asm: &mut Assembler) {
    asm.load(R1, R6, at(PENDING + 1));
    asm.skip_if(R1, Condition::Unequal, 0, |asm| asm.exit(1));
    let targets = [header::ADDRESS, END].into_iter().chain(PENDING..);
    for (from, to) in (PENDING..PENDING_END).zip(targets) {
        asm.load(R1, R6, at(from));
        asm.store(R6, at(to), R1);
    }
    for word in [PENDING_END - 1, COPY_FROM, SKIP, SKIP + 1] {
        asm.store(R6, at(word), 0);
    }
    asm.store(R6, at(PATIENCE), MOST_MISSING_IN_WINDOW);
    asm.exit(0);
}

/// Reads from the page to where R1 points.
fn read_page(asm: &mut Assembler, bytes: i32) {
    asm.set(R2, bytes);
    asm.set(R3, R7);
    asm.call(Helper::ProbeReadUser);
    asm.set(R9, R0);
}

/// The kernel's copy stops at a missing page, so all pages after one have to be copied.
fn pass_missing_page(asm: &mut Assembler) {
    asm.store(R6, at(COPY_FROM), 0);
    asm.load(R1, R6, at(PATIENCE));
    asm.skip_if(R1, Condition::Unequal, 0, |asm| asm.store(R6, at(END), 0));
    asm.add(R1, -1);
    asm.store(R6, at(PATIENCE), R1);
    asm.exit(0);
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
