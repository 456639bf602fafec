//! From the events that were asked for to open descriptors.

pub mod attrs;
pub mod branches;
pub mod negotiation;
pub mod plan;
pub mod pmu_check;
pub mod set;
