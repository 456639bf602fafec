//! Nearly all of its time is in one line, behind a thread, a future and iterators.

use std::pin::pin;
use std::task::{Context, Waker};

#[inline(never)]
fn count(words: &[String], wanted: &str) -> usize {
    words.iter().filter(|word| word.to_uppercase() == wanted).count()
}

async fn serve(words: &[String]) -> usize {
    (0..2000).map(|_| count(std::hint::black_box(words), "WORD 7")).sum()
}

fn main() {
    let words: Vec<String> = (0..4000).map(|number| format!("word {number}")).collect();
    let work = move || pin!(serve(&words)).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(std::thread::spawn(work).join().unwrap(), 2000.into());
}
