//! The three kinds of number that locate code. Wherever two of them meet they have these types, so a
//! mix-up does not compile. Code that knows only one kind, such as the DWARF reader, uses `u64`.
//!
//! The numbers come from the target or from a file, so `+` and `-` wrap.

use std::fmt;
use std::ops::{Add, Range, Sub};

/// The size of a base page on x86.
pub const PAGE: u64 = 4096;

macro_rules! positions {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The `bytes` from here on, as far as there are numbers.
            pub fn span(self, bytes: u64) -> Range<Self> {
                self..Self(self.0.saturating_add(bytes))
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0.wrapping_sub(earlier.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    )*};
}

positions! {
    /// In a process or the kernel, as registers and `/proc/PID/maps` have it.
    RuntimeAddress;
    /// In an ELF file, as `p_vaddr`, symbols and DWARF have it.
    LinkAddress;
    /// From the start of a file, as `p_offset` and `mmap` have it.
    FileOffset;
}

/// How far a library is from where it was linked to be: the dynamic loader's `l_addr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoadBias(u64);

impl LoadBias {
    /// For code without a file, which is known by its run-time addresses.
    pub const NONE: LoadBias = LoadBias(0);

    /// From the two addresses of one byte.
    pub fn new(runtime: RuntimeAddress, link: LinkAddress) -> Self {
        Self(runtime.0.wrapping_sub(link.0))
    }

    #[inline]
    pub fn link(self, address: RuntimeAddress) -> LinkAddress {
        LinkAddress(address.0.wrapping_sub(self.0))
    }

    pub fn runtime(self, address: LinkAddress) -> RuntimeAddress {
        RuntimeAddress(address.0.wrapping_add(self.0))
    }
}
