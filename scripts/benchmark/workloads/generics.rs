//! Many instances of the standard collections, for the compiler to check and optimise.

use std::collections::{BTreeMap, HashMap};

macro_rules! counters {
    ($($key:ty),*) => {$({
        let mut counts: HashMap<$key, usize> = HashMap::new();
        for key in std::env::args().filter_map(|argument| argument.parse().ok()) {
            *counts.entry(key).or_default() += 1;
        }
        println!("{:?}", counts.into_iter().collect::<BTreeMap<_, _>>());
    })*};
}

fn main() {
    counters!(u8, u16, u32, u64, i8, i16, i32, i64, char, String);
}
