//! Most formats list each thing once, and refer to it by number.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers values from 0, in the order in which they are first met.
pub struct Table<T> {
    ids: FxHashMap<T, u32>,
    rows: Vec<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), rows: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    pub fn id(&mut self, value: T) -> u32 {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.rows.push(value.clone());
            self.rows.len() as u32 - 1
        })
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    pub fn into_rows(self) -> Vec<T> {
        self.rows
    }
}
