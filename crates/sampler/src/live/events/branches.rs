//! Asks for branch records, as `perf record -b` and `-j` do.

use std::str::FromStr;

use perf_event_open_sys::bindings::*;

use crate::decode::PRIVILEGE_LEVELS;

/// In perf's spelling.
const FILTERS: [(&str, u32); 18] = [
    ("any", PERF_SAMPLE_BRANCH_ANY),
    ("any_call", PERF_SAMPLE_BRANCH_ANY_CALL),
    ("any_ret", PERF_SAMPLE_BRANCH_ANY_RETURN),
    ("call", PERF_SAMPLE_BRANCH_CALL),
    ("ind_call", PERF_SAMPLE_BRANCH_IND_CALL),
    ("ind_jmp", PERF_SAMPLE_BRANCH_IND_JUMP),
    ("cond", PERF_SAMPLE_BRANCH_COND),
    ("abort_tx", PERF_SAMPLE_BRANCH_ABORT_TX),
    ("in_tx", PERF_SAMPLE_BRANCH_IN_TX),
    ("no_tx", PERF_SAMPLE_BRANCH_NO_TX),
    ("u", PERF_SAMPLE_BRANCH_USER),
    ("k", PERF_SAMPLE_BRANCH_KERNEL),
    ("hv", PERF_SAMPLE_BRANCH_HV),
    ("save_type", PERF_SAMPLE_BRANCH_TYPE_SAVE),
    ("no_flags", PERF_SAMPLE_BRANCH_NO_FLAGS),
    ("no_cycles", PERF_SAMPLE_BRANCH_NO_CYCLES),
    ("hw_index", PERF_SAMPLE_BRANCH_HW_INDEX),
    ("priv", PERF_SAMPLE_BRANCH_PRIV_SAVE),
];

/// Which branches to record: a `branch_sample_type`. It parses from a list such as `any_call,u`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchFilter(u32);

#[derive(Clone, Debug, thiserror::Error)]
#[error("there is no branch filter {0:?}; there are {all}", all = FILTERS.map(|it| it.0).join(", "))]
pub struct UnknownBranchFilter(String);

impl BranchFilter {
    pub const ANY: Self = Self(PERF_SAMPLE_BRANCH_ANY);

    pub fn ask(self, attr: &mut perf_event_attr) {
        attr.sample_type |= u64::from(PERF_SAMPLE_BRANCH_STACK);
        attr.branch_sample_type = self.0.into();
    }
}

impl FromStr for BranchFilter {
    type Err = UnknownBranchFilter;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let mut bits = 0;
        for word in list.split(',') {
            let filter = FILTERS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
            bits |= filter.ok_or_else(|| UnknownBranchFilter(word.to_owned()))?.1;
        }
        // perf drops the levels here, and so gives `-j u` the kernel's branches too.
        Ok(Self(if bits & !PRIVILEGE_LEVELS == 0 { bits | PERF_SAMPLE_BRANCH_ANY } else { bits }))
    }
}

/// The branch records to take with the samples of each event that the cores count.
#[derive(Clone, Copy, Debug)]
pub enum BranchRequest {
    /// Without them there is no recording.
    Required(BranchFilter),
    /// For `--collect-jumps`. Without them there is a warning.
    IfPossible,
}

impl BranchRequest {
    pub(super) fn filter(self) -> BranchFilter {
        match self {
            Self::Required(filter) => filter,
            Self::IfPossible => BranchFilter::ANY,
        }
    }
}

/// Why there are no branch records.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoBranches {
    #[error("branch records come with hardware counters, and {0}")]
    Pmu(super::pmu_check::PmuFault),
    #[error("branch records come with the CPU's own events, such as cycles, and not with '{0}'")]
    Event(String),
    #[error(
        "this CPU gives no such branch records with '{0}': they take Intel's LBR or AMD's from Zen 4 \
         on, which most virtual machines lack"
    )]
    Refused(String),
}
