//! What a controller wants probed.

use rprof_address::RuntimeAddress;

/// Instructions to probe, all or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeRequest {
    /// What the user knows them as.
    pub name: String,
    pub need: Need,
    pub probes: Vec<Probe>,
}

/// The greatest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// No other's refusal is reported.
    Essential,
    /// It may take the debug register that holds a launched program at each new library.
    Important,
    Helpful,
    /// It may be withdrawn very soon, or its addresses may not be those of instructions. A uprobe
    /// changes the code and is slow to remove, so it gets only debug registers.
    Tentative,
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
