//! Panics through five levels of one function: in three threads, and then for good.

use std::hint::black_box;

#[inline(never)]
fn descend(levels: u32) -> u32 {
    assert!(levels > 1);
    black_box(descend(black_box(levels - 1))) + 1
}

fn main() {
    std::panic::set_hook(Box::new(|_| eprintln!("panic")));
    let panics = |_: &u32| std::thread::spawn(|| descend(5)).join().is_err();
    println!("caught {}", (0..3).filter(panics).count());
    descend(5);
}
