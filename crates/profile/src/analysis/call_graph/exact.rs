//! Puts exact or estimated call counts in place of those that samples give.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, Position};
use crate::analysis::SymbolId;

/// A caller, the position of its call, and the callee.
pub type CallKey = (SymbolId, Position, SymbolId);

/// For each place, the callee's first position and the number of calls.
#[derive(Default)]
pub struct ExactCounts(BTreeMap<CallKey, (Position, u64)>);

impl ExactCounts {
    pub fn add(&mut self, place: CallKey, entry: Position, count: u64) {
        let (_, sum) = self.0.entry(place).or_insert((entry, 0));
        *sum = sum.saturating_add(count);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The calls that no sample saw, each with its callee's first position.
    pub fn missing_from(
        &self,
        seen: &BTreeSet<CallKey>,
    ) -> impl Iterator<Item = (CallKey, Position)> {
        let missing = self.0.iter().filter(|(place, _)| !seen.contains(place));
        missing.map(|(&place, &(entry, _))| (place, entry))
    }

    /// For estimates, which must not undercut what the samples prove.
    pub fn raise<'c>(mut self, calls: impl Iterator<Item = (CallKey, &'c mut Call)>) {
        let calls = Vec::from_iter(calls.filter(|(place, _)| self.0.contains_key(place)));
        let mut proven = Self::default();
        calls.iter().for_each(|(place, call)| proven.add(*place, call.position, call.count));
        for (place, (_, proven)) in proven.0 {
            self.0.entry(place).and_modify(|(_, count)| *count = proven.max(*count));
        }
        self.share_out(calls.into_iter());
    }

    /// Counting knows no levels of recursion and no further callers. Where those make several
    /// calls of one place, each gets one of its count, and the rest goes by their counts so far.
    pub fn share_out<'c>(&self, calls: impl Iterator<Item = (CallKey, &'c mut Call)>) {
        let counted: BTreeSet<SymbolId> = self.0.keys().map(|&(_, _, callee)| callee).collect();
        let mut by_place: BTreeMap<CallKey, Vec<&mut Call>> = BTreeMap::new();
        for (place, call) in calls.filter(|((_, _, callee), _)| counted.contains(callee)) {
            by_place.entry(place).or_default().push(call);
        }
        for (place, calls) in by_place {
            let count = self.0.get(&place).map_or(0, |&(_, count)| count);
            let mut rest = u128::from(count.saturating_sub(calls.len() as u64));
            let mut samples: u128 = calls.iter().map(|call| u128::from(call.count.max(1))).sum();
            for call in calls {
                let own = u128::from(call.count.max(1));
                let share = rest * own / samples;
                (rest, samples) = (rest - share, samples - own);
                call.count = share as u64 + 1;
            }
        }
    }
}
