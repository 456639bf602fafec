//! What is to be probed, and what comes first when debug registers are short.

use rprof_address::RuntimeAddress;
use rprof_sampler::live::probes::{Probe, ProbeRequest};

use crate::rules::{Role, Rules};

/// Instructions to probe, all or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeGroup<Address = RuntimeAddress> {
    /// What the user knows them as.
    pub name: String,
    pub purpose: Purpose,
    /// Whether it serves only dumps and zeroing.
    pub only_ends_parts: bool,
    pub probes: Vec<Probe<Address>>,
}

/// In the order in which groups get the debug registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// The entry of a function that dumps, zeroes or is counted, or a macro.
    Trigger,
    /// The entry of a toggled function that can leave the stack by a tail call.
    Toggle,
    OwnReturn,
    /// The return address of a timed call, or of one that was seen in progress.
    SeenCallSite,
    DirectCallSite,
    /// A `ret` of the target of a tail call.
    CalleeReturn,
    /// A return address that takes several registers, where the `ret`s would tell as much.
    SpareCallSite,
}

impl Purpose {
    /// Whether other calls may pass the instruction too, so that its probe may have to go again.
    pub fn is_shared(self) -> bool {
        matches!(self, Purpose::SeenCallSite | Purpose::CalleeReturn | Purpose::SpareCallSite)
    }
}

impl ProbeGroup {
    /// `has_all_matched` if no rule waits for a library.
    pub fn into_request(self, has_all_matched: bool) -> ProbeRequest {
        let ProbeGroup { name, purpose, probes, .. } = self;
        ProbeRequest {
            name,
            is_essential: purpose <= Purpose::Toggle,
            is_tentative: purpose.is_shared(),
            outranks_loader: matches!(purpose, Purpose::SeenCallSite | Purpose::SpareCallSite)
                && probes.len() > 1
                && has_all_matched,
            probes,
        }
    }
}

pub fn probe_at_call_end<A>(address: A, rules: &Rules) -> Probe<A> {
    // The end of a call that is only timed can wait to be read.
    let wakes = rules.has(Role::DumpAfter) || rules.has(Role::ToggleCollect);
    Probe { address, needs_stack: false, wakes, holds: false }
}
