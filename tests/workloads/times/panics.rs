//! Every other call panics.

use std::time::{Duration, Instant};

#[inline(never)]
#[unsafe(no_mangle)]
fn panics(round: u32) {
    assert!(round % 2 == 0);
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(2) {}
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let mut total = Duration::ZERO;
    for round in 0..20 {
        let began = Instant::now();
        match std::panic::catch_unwind(|| panics(std::hint::black_box(round))) {
            Ok(()) => total += began.elapsed(),
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    println!("total {}", total.as_nanos());
}
