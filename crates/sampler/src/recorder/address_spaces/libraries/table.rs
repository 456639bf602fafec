//! Values by [`LibraryIndex`]. An index is never used again, and a hash map would slow each frame.

use crate::recorder::address_spaces::regions::LibraryIndex;

const PAGE_LENGTH: usize = 256;

type Page<T> = [Option<Box<T>>; PAGE_LENGTH];

/// A page without values takes only a word.
pub struct LibraryTable<T>(Vec<Option<Box<Page<T>>>>);

impl<T> Default for LibraryTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> LibraryTable<T> {
    #[inline]
    pub fn get(&self, LibraryIndex(index): LibraryIndex) -> Option<&T> {
        self.0.get(index / PAGE_LENGTH)?.as_ref()?[index % PAGE_LENGTH].as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, LibraryIndex(index): LibraryIndex) -> Option<&mut T> {
        self.0.get_mut(index / PAGE_LENGTH)?.as_mut()?[index % PAGE_LENGTH].as_deref_mut()
    }

    pub fn insert(&mut self, LibraryIndex(index): LibraryIndex, value: T) {
        self.0.resize_with(self.0.len().max(index / PAGE_LENGTH + 1), || None);
        let empty = || Box::new([const { None }; PAGE_LENGTH]);
        self.0[index / PAGE_LENGTH].get_or_insert_with(empty)[index % PAGE_LENGTH] =
            Some(value.into());
    }

    /// Returns the indices of those that it has removed.
    pub fn remove_if(&mut self, is_unused: impl Fn(LibraryIndex, &T) -> bool) -> Vec<LibraryIndex> {
        let mut removed = Vec::new();
        for (number, page) in self.0.iter_mut().enumerate() {
            let slots = page.iter_mut().flat_map(|page| page.iter_mut());
            for (index, slot) in (number * PAGE_LENGTH..).map(LibraryIndex).zip(slots) {
                removed.extend(slot.take_if(|value| is_unused(index, value)).map(|_| index));
            }
            page.take_if(|page| page.iter().all(Option::is_none));
        }
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_with_values_are_kept() {
        let mut table = LibraryTable::default();
        (0..1000).for_each(|index| table.insert(LibraryIndex(index), index));
        assert_eq!(table.remove_if(|index, _| index.0 != 700).len(), 999);
        assert_eq!(
            [699, 700, 5000].map(|it| table.get(LibraryIndex(it))),
            [None, Some(&700), None]
        );
        assert_eq!(table.0.iter().flatten().count(), 1);
    }
}
