//! What is to be probed, and what comes first when debug registers are short.

use rprof_address::RuntimeAddress;
use rprof_sampler::live::probes::{Need, Probe, ProbeRequest};

/// Instructions to probe, all or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeGroup<Address = RuntimeAddress> {
    /// What the user knows them as.
    pub name: String,
    pub purpose: Purpose,
    /// Whether it serves only dumps and zeroing.
    pub only_ends_parts: bool,
    /// Whether its addresses are known to begin instructions.
    pub is_decoded: bool,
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
    /// The return address of a call that was seen in progress.
    SeenCallSite,
    DirectCallSite,
    /// A `ret` of the target of a tail call.
    CalleeReturn,
    /// The `ret`s of a timed function that makes no tail call.
    TimedReturns,
    /// A return address in use, where there are registers for all of those.
    TimedOnlySite,
    /// The `ret`s of one that does.
    TimedSomeReturns,
    TimedSite,
    TimedUnusedSite,
    TimedCalleeReturns,
    /// A return address of a function whose few `ret`s, with those of its callees, tell as much.
    TimedSpareSite,
}

impl Purpose {
    /// Whether other calls may pass the instruction too, so that its probe may have to go again.
    pub fn is_shared(self) -> bool {
        matches!(self, Purpose::SeenCallSite | Purpose::CalleeReturn)
    }
}

impl ProbeGroup {
    /// `has_all_matched` if no rule waits for a library.
    pub fn into_request(self, has_all_matched: bool) -> ProbeRequest {
        let ProbeGroup { name, purpose, is_decoded, probes, .. } = self;
        let need = match purpose {
            Purpose::Trigger | Purpose::Toggle => Need::Essential,
            _ if purpose.is_shared() || !is_decoded => Need::Tentative,
            _ if purpose >= Purpose::TimedReturns && has_all_matched => Need::Important,
            _ => Need::Helpful,
        };
        ProbeRequest { name, need, probes }
    }
}
