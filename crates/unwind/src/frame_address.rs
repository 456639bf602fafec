//! The address of a frame.

/// An address in a module, and whether it is a return address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FrameAddress {
    pub address: u64,
    pub after_call: bool,
}

impl FrameAddress {
    /// A return address may be past the end of its function, if the call never returns.
    pub fn lookup_address(self) -> u64 {
        self.address.wrapping_sub(self.after_call.into())
    }
}
