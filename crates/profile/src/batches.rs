//! Lookups in large tables mostly miss the cache. In a short loop that does nothing else, the CPU waits
//! for many of those at once, which is several times faster.

use std::hint::black_box;

/// What so many lookups bring in is still in the cache after the last of them.
pub const BATCH: usize = 256;

/// The same items, a batch at a time.
pub fn batches<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    batches_of(BATCH, items)
}

pub fn batches_of<T>(
    size: usize,
    mut items: impl Iterator<Item = T>,
) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        let mut batch = Vec::with_capacity(BATCH);
        batch.extend(items.by_ref().take(size));
        (!batch.is_empty()).then_some(batch)
    })
}

/// Computes `values` only to bring what they read into the cache.
pub fn prefetch<T>(values: impl Iterator<Item = T>) {
    values.for_each(|value| _ = black_box(value));
}
