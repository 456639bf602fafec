//! main calls outer, into which middle is inlined, which calls leaf.

#[inline(never)]
fn leaf() {
    // SAFETY: it only counts a register down.
    unsafe { std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) 200_000_000u64 => _) } // leaf
}

#[inline(always)]
fn middle() {
    leaf(); // middle
}

#[inline(never)]
fn outer() {
    middle(); // outer
    std::hint::black_box(0);
}

fn main() {
    outer(); // main
    std::hint::black_box(0);
}
