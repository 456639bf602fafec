//! BPF maps with 32-bit keys.

use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::attr::*;
use crate::sys::new_descriptor;

pub fn create(mut attr: MapCreate) -> nix::Result<OwnedFd> {
    // SAFETY: there are no addresses, and the result is a new descriptor.
    unsafe { new_descriptor(attr.call()?) }
}

/// Its values are integers, or arrays of them.
pub struct BpfMap<V>(OwnedFd, PhantomData<V>);

impl<V: Copy> BpfMap<V> {
    pub fn hash(entries: u32) -> nix::Result<Self> {
        Self::new(BPF_MAP_TYPE_HASH, entries, 0)
    }

    /// One value for each CPU, under key 0, for a program's own use. They begin as zeros.
    pub fn per_cpu() -> nix::Result<OwnedFd> {
        Ok(Self::new(BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0)?.0)
    }

    /// One value, under key 0, which the verifier knows to be constant.
    pub fn constant(value: V) -> nix::Result<Self> {
        let map = Self::new(BPF_MAP_TYPE_ARRAY, 1, BPF_F_RDONLY_PROG)?;
        map.insert(0, value)?;
        // SAFETY: there are no addresses.
        unsafe { MapFreeze { map_fd: map.descriptor() }.call() }?;
        Ok(map)
    }

    pub(super) fn new(map_type: u32, max_entries: u32, map_flags: u32) -> nix::Result<Self> {
        let (key_size, value_size) = (size_of::<u32>() as u32, size_of::<V>() as u32);
        let map = create(MapCreate { map_type, key_size, value_size, max_entries, map_flags })?;
        Ok(Self(map, PhantomData))
    }

    pub fn insert(&self, key: u32, value: V) -> nix::Result<()> {
        let (key, value) = (&raw const key as u64, &raw const value as u64);
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { MapUpdate { map_fd: self.descriptor(), padding: 0, key, value }.call() }.map(drop)
    }

    pub fn remove(&self, key: u32) -> nix::Result<()> {
        let key = &raw const key as u64;
        // SAFETY: the key has the size that the map was made with.
        unsafe { MapDelete { map_fd: self.descriptor(), padding: 0, key }.call() }.map(drop)
    }

    fn descriptor(&self) -> u32 {
        self.0.as_raw_fd() as u32
    }
}

impl BpfMap<u64> {
    /// One number, under key 0, for a program to add to.
    pub fn counter() -> nix::Result<Self> {
        Self::new(BPF_MAP_TYPE_ARRAY, 1, 0)
    }

    pub fn count(&self) -> nix::Result<u64> {
        let (first, mut count) = (0_u32, 0_u64);
        let (key, value) = (&raw const first as u64, &raw mut count as u64);
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { MapLookup { map_fd: self.descriptor(), padding: 0, key, value }.call() }?;
        Ok(count)
    }
}

impl<V> AsFd for BpfMap<V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
