//! Interns the branch records of samples, and estimates how many branches each stands for.

mod code;

use code::{Block, ProcessCode, is_kernel};
use rprof_profile::{
    Basis, BranchId, BranchKind, BranchStack, FrameId, FrameKind, IndexVec, Prediction, Sample,
    TakenBranch,
};
use rustc_hash::FxHashMap;

use super::address_spaces::{Libraries, Regions};
use super::interning::Interner;
use super::stack::RawFrame;
use crate::RawSample;

/// The target of the record before, and all that a record says but its cycles.
type Key = (Option<FrameId>, FrameId, FrameId, BranchKind, Prediction);

#[derive(Default)]
pub struct BranchInterner {
    ids: FxHashMap<Key, BranchId>,
    blocks: IndexVec<BranchId, Option<Block>>,
    pub new_branches: Vec<TakenBranch>,
    pub new_stacks: Vec<BranchStack>,
}

impl BranchInterner {
    /// Adds the branch stack of `raw`, which has become `sample`.
    pub fn add(
        &mut self,
        raw: &RawSample,
        sample: &Sample,
        interner: &mut Interner,
        regions: &Regions,
        libraries: &mut Libraries,
    ) {
        let (records, mut before) = (raw.branches, None);
        let mut ids = Vec::with_capacity(records.iter().count());
        for entry in records.iter().rev() {
            let [from, to] = [entry.from, entry.to].map(|address| {
                let (kind, in_kernel) = (FrameKind::Interrupted, is_kernel(address));
                interner.frame(RawFrame { address, kind, in_kernel }, regions, libraries)
            });
            let start = before.replace((to, entry.to)).filter(|_| records.has_every_type());
            let prediction = entry.prediction();
            let key = (start.map(|(frame, _)| frame), from, to, entry.kind(), prediction);
            ids.push(*self.ids.entry(key).or_insert_with(|| {
                let code = ProcessCode { regions, libraries, is_foreign: records.is_foreign };
                let kind = match entry.kind() {
                    BranchKind::Unknown => code.kind(entry.from, entry.to),
                    stated => Some(stated),
                };
                let kind = kind.unwrap_or(BranchKind::Unknown);
                let block = start.and_then(|(_, start)| code.block(start, entry.from).ok());
                let block_start = block.and(key.0);
                self.new_branches.push(TakenBranch { block_start, from, to, kind, prediction });
                self.blocks.push(block.flatten())
            }));
        }
        ids.reverse();
        let weight = self.weight(raw, &ids);
        self.new_stacks.push(BranchStack {
            time: sample.time,
            weight: weight.unwrap_or(0),
            count: 1,
            thread: sample.thread,
            event: sample.event,
            basis: weight.map_or(Basis::None, |_| records.basis),
            branches: ids.into(),
        });
    }

    /// The sample's weight, divided by how much of its event the branch stack spans.
    fn weight(&self, raw: &RawSample, ids: &[BranchId]) -> Option<u64> {
        let records = raw.branches;
        let blocks = ids.iter().filter_map(|&id| self.blocks[id]);
        let for_each_record = match records.basis {
            _ if !records.has_every_type() || !records.has_level(raw.in_kernel) => None,
            Basis::None => None,
            Basis::Cycles => mean(records.iter().filter_map(|entry| entry.cycles())),
            Basis::Instructions => mean(blocks.map(|block| block.instructions.into())),
            Basis::Branches => mean(blocks.map(|block| block.branches.into())),
            Basis::TakenBranches => Some(1.0),
        }?;
        let span = for_each_record * ids.len() as f64;
        Some((raw.weight as f64 / span * BranchStack::ONCE as f64).round() as u64)
    }
}

fn mean(values: impl Iterator<Item = u64>) -> Option<f64> {
    let (sum, count) = values.fold((0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum as f64 / f64::from(count))
}

/// Puts the calls of an LBR call stack in place of the user's callers in `frames`.
pub fn use_call_stack(
    sample: &RawSample,
    frames: &mut Vec<RawFrame>,
    regions: &Regions,
    libraries: &Libraries,
) {
    let code = ProcessCode { regions, libraries, is_foreign: sample.branches.is_foreign };
    let frame = |address, kind| RawFrame { address, kind, in_kernel: false };
    match frames.iter().position(|frame| !frame.in_kernel) {
        Some(leaf) => frames.truncate(leaf + 1),
        None => frames
            .extend(sample.branches.iter().next().map(|it| frame(it.to, FrameKind::Interrupted))),
    }
    frames.extend(sample.branches.iter().map(|call| match code.after_call(call.from) {
        Some(address) => frame(address, FrameKind::Return),
        None => frame(call.from, FrameKind::Interrupted),
    }));
}
