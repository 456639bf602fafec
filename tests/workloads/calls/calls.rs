use std::hint::black_box;

const ROUNDS: u64 = 100_000_000;

fn main() {
    forwarders::forward(ROUNDS);
    for _ in 0..black_box(100) {
        forwarders::forward_in_loop(ROUNDS / 100);
    }
    forwarders::castor(1);
    forwarders::pollux(ROUNDS);
    black_box(());
}
