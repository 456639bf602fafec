//! What a controller wants probed.

use rprof_address::RuntimeAddress;

/// Instructions to probe, all or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeRequest {
    /// What the user knows them as.
    pub name: String,
    /// Otherwise the probes only sharpen what samples tell as well, and no refusal is reported.
    pub is_essential: bool,
    /// Whether it may be withdrawn soon, or its addresses may not be those of instructions. A uprobe
    /// changes the code and is slow to remove, so such a request gets only debug registers.
    pub is_tentative: bool,
    /// Whether it may take the debug register that holds a launched program at each new library.
    pub outranks_loader: bool,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe<Address = RuntimeAddress> {
    pub address: Address,
    /// Whether a hit has to show the callers, and not only the return address.
    pub needs_stack: bool,
    /// Whether a hit is to wake the recorder, since it may end a part or call for other probes.
    pub wakes: bool,
    /// Whether a launched program is to stop at a hit, until it is released. That takes a debug
    /// register, and so not a uprobe.
    pub holds: bool,
}

/// Why a request went without its probes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NoRegister,
    Kernel(String),
}
