//! A crate whose functions `calls.rs` reaches through the global offset table.

use std::hint::black_box;

#[inline(never)]
pub fn work(rounds: u64) {
    (0..rounds).for_each(|round| _ = black_box(round));
}

#[inline(never)]
pub fn forward(rounds: u64) {
    work(rounds + 1)
}

#[inline(never)]
pub fn forward_in_loop(rounds: u64) {
    work(rounds + 2)
}

#[inline(never)]
pub fn castor(rounds: u64) {
    (0..rounds).for_each(|round| _ = black_box(round * 3));
}

#[inline(never)]
pub fn pollux(rounds: u64) {
    (0..rounds).for_each(|round| _ = black_box(round * 3));
}
