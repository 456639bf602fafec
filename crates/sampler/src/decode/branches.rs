//! The branch stack of a sample: `struct perf_branch_entry`, the latest first.

use perf_event_open_sys::bindings::*;
use rprof_address::RuntimeAddress;
use rprof_profile::{Basis, BranchKind, Prediction};

use super::{Fields, Layout};

/// The most bytes of a branch stack: its length and index, and 64 entries with their counters.
pub const MAX_BRANCH_STACK: usize = 8 * (2 + 64 * 4);

pub const PRIVILEGE_LEVELS: u32 =
    PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_KERNEL | PERF_SAMPLE_BRANCH_HV;

/// The vendors' names for the events that count what a branch stack can measure.
const BASES: [(&str, Basis); 10] = [
    ("br_inst_retired.near_taken", Basis::TakenBranches),
    ("br_inst_exec.taken", Basis::TakenBranches),
    ("ex_ret_brn_tkn", Basis::TakenBranches),
    ("branch-brs", Basis::TakenBranches),
    ("br_inst_retired.all_branches", Basis::Branches),
    ("ex_ret_brn", Basis::Branches),
    ("inst_retired.any", Basis::Instructions),
    ("inst_retired.any_p", Basis::Instructions),
    ("cpu_clk_unhalted.thread", Basis::Cycles),
    ("cpu_clk_unhalted.thread_p", Basis::Cycles),
];

#[derive(Clone, Copy, Debug, Default)]
pub struct RawBranches<'a> {
    entries: &'a [[[u8; 8]; 3]],
    /// `branch_sample_type`.
    filter: u32,
    /// What the sample's event counts.
    pub(crate) basis: Basis,
    /// The code is not for x86.
    pub(crate) is_foreign: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct BranchEntry {
    pub from: RuntimeAddress,
    pub to: RuntimeAddress,
    flags: u64,
}

impl RawBranches<'_> {
    /// Some CPUs report unused entries as zeros.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = BranchEntry> {
        let words = self.entries.iter().map(|entry| entry.map(u64::from_le_bytes));
        words.filter(|&[from, to, _]| from != 0 || to != 0).map(|[from, to, flags]| BranchEntry {
            from: RuntimeAddress(from),
            to: RuntimeAddress(to),
            flags,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Whether it has the calls that have not returned, as with `--call-graph lbr`.
    pub(crate) fn is_call_stack(&self) -> bool {
        self.filter & PERF_SAMPLE_BRANCH_CALL_STACK != 0
    }

    /// Whether no type of branch is filtered out, so that straight code lies between two entries.
    pub(crate) fn has_every_type(&self) -> bool {
        let transactions = PERF_SAMPLE_BRANCH_IN_TX | PERF_SAMPLE_BRANCH_NO_TX;
        self.filter & (PERF_SAMPLE_BRANCH_ANY | transactions) == PERF_SAMPLE_BRANCH_ANY
    }

    /// Without levels of its own, the filter has those of the event.
    pub(crate) fn has_level(&self, in_kernel: bool) -> bool {
        let level = if in_kernel { PERF_SAMPLE_BRANCH_KERNEL } else { PERF_SAMPLE_BRANCH_USER };
        self.filter & PRIVILEGE_LEVELS == 0 || self.filter & level != 0
    }
}

impl BranchEntry {
    pub fn prediction(self) -> Prediction {
        match self.flags & 3 {
            1 => Prediction::Mispredicted,
            2 => Prediction::Predicted,
            _ => Prediction::Unknown,
        }
    }

    /// Since the branch before, if the CPU counts them.
    pub fn cycles(self) -> Option<u64> {
        Some(self.flags >> 4 & 0xffff).filter(|&cycles| cycles > 0)
    }

    /// It is known with `PERF_SAMPLE_BRANCH_TYPE_SAVE`, and for the abort of a transaction.
    pub fn kind(self) -> BranchKind {
        match (self.flags >> 20 & 0xf) as u32 {
            _ if self.flags & 8 != 0 => BranchKind::Other,
            PERF_BR_UNKNOWN | PERF_BR_NO_TX => BranchKind::Unknown,
            PERF_BR_COND => BranchKind::Conditional,
            PERF_BR_UNCOND => BranchKind::Jump,
            PERF_BR_IND => BranchKind::IndirectJump,
            PERF_BR_CALL | PERF_BR_IND_CALL | PERF_BR_COND_CALL => BranchKind::Call,
            PERF_BR_RET | PERF_BR_COND_RET => BranchKind::Return,
            _ => BranchKind::Other,
        }
    }
}

impl Layout {
    pub(super) fn branches<'a>(&self, fields: &mut Fields<'a>) -> Option<RawBranches<'a>> {
        let filter = self.branch_sample_type as u32;
        let words = |part: u32| usize::from(filter & part != 0);
        let count = fields.u64()? as usize;
        fields.skip(words(PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let entries = fields.words(count.checked_mul(3)?)?.as_chunks().0;
        fields.skip(count * words(PERF_SAMPLE_BRANCH_COUNTERS))?;
        Some(RawBranches { entries, filter, basis: self.basis, is_foreign: self.is_foreign })
    }

    /// Only its name tells what a vendor's event counts.
    pub fn with_event_name(self, name: &str) -> Layout {
        // libpfm has a colon where perf has a dot.
        let name = name.to_ascii_lowercase();
        let words =
            || name.split(['/', ',']).flat_map(|it| [it.replacen(':', ".", 1), it.to_owned()]);
        let is_named = |known: &str| words().any(|it| it.split(':').next() == Some(known));
        let named = BASES.into_iter().find(|(known, _)| is_named(known));
        Layout { basis: named.map_or(self.basis, |(_, basis)| basis), ..self }
    }
}

pub(super) fn generic_basis(attr: &perf_event_attr) -> Basis {
    // On a hybrid CPU, the upper half of `config` is the type of the PMU.
    match (attr.type_, attr.config as u32) {
        (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES) => Basis::Cycles,
        (PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS) => Basis::Instructions,
        (PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS) => Basis::Branches,
        _ => Basis::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_known_by_its_whole_name_in_any_spelling() {
        let basis = |name| Layout::default().with_event_name(name).basis;
        for name in [
            "br_inst_retired.near_taken:upp",
            "BR_INST_RETIRED:NEAR_TAKEN:u",
            "cpu_core/br_inst_retired.near_taken,period=9/",
            "ex_ret_brn_tkn:u",
        ] {
            assert_eq!(basis(name), Basis::TakenBranches, "{name}");
        }
        assert_eq!(
            ["ex_ret_brn_tkn_misp", "br_inst_retired.cond_taken"].map(basis),
            [Basis::None; 2]
        );
    }
}
