//! Taken branches, and the branch stacks that refer to them. A chunk of stacks needs no other of
//! its kind.

use rustc_hash::FxHashMap;

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::model::TICK;
use crate::{
    Basis, BranchId, BranchKind, BranchStack, EventId, FrameId, Prediction, TakenBranch, ThreadId,
};

pub fn encode(branches: &[TakenBranch]) -> Vec<Column> {
    let mut columns = <[Column; 4]>::default();
    let [flags, sources, targets, starts] = &mut columns;
    let mut from = 0;
    for branch in branches {
        let has_start = usize::from(branch.block_start.is_some());
        flags.push_index(
            (branch.kind as usize) << 3 | (branch.prediction as usize) << 1 | has_start,
        );
        sources.push_next(branch.from.raw().into(), &mut from);
        targets.push_near(branch.to.raw().into(), from);
        if let Some(start) = branch.block_start {
            starts.push_near(start.raw().into(), from);
        }
    }
    columns.into()
}

pub fn decode(payload: &[u8]) -> Result<Vec<TakenBranch>, Malformed> {
    let [mut flags, mut sources, mut targets, mut starts] = Cursor::split(payload)?;
    let frame = |id| narrow(id).map(FrameId::from_raw);
    let (mut branches, mut from) = (Vec::new(), 0);
    while flags.has_more() {
        let flags = flags.number()?;
        branches.push(TakenBranch {
            from: frame(sources.next(&mut from)?)?,
            to: frame(targets.near(from)?)?,
            block_start: (flags & 1 == 1).then(|| frame(starts.near(from)?)).transpose()?,
            kind: one_of(&BranchKind::ALL, flags >> 3)?,
            prediction: one_of(&Prediction::ALL, flags >> 1 & 3)?,
        });
    }
    Ok(branches)
}

/// The branch that was last listed after each. Programs mostly take the way that they took before.
type Successors = FxHashMap<Option<BranchId>, BranchId>;

pub fn encode_stacks(stacks: &[BranchStack]) -> Vec<Column> {
    let mut columns = <[Column; 8]>::default();
    let [threads, events, bases, times, weights, counts, lengths, codes] = &mut columns;
    let ([mut tick, mut weight], mut successors) = ([0; 2], Successors::default());
    for stack in stacks {
        threads.push_index(stack.thread.index());
        events.push_index(stack.event.index());
        bases.push_index(stack.basis as usize);
        times.push_next(stack.time / TICK, &mut tick);
        weights.push_next(stack.weight, &mut weight);
        counts.push(stack.count);
        lengths.push_index(stack.branches.len());
        let mut previous = None;
        for &branch in &stack.branches {
            let is_expected = successors.insert(previous.replace(branch), branch) == Some(branch);
            codes.push_index(if is_expected { 0 } else { branch.index() + 1 });
        }
    }
    columns.into()
}

pub fn decode_stacks(payload: &[u8]) -> Result<Vec<BranchStack>, Malformed> {
    let [mut threads, mut events, mut bases, mut times, rest @ ..] = Cursor::split::<8>(payload)?;
    let [mut weights, mut counts, mut lengths, mut codes] = rest;
    let ([mut tick, mut weight], mut successors) = ([0; 2], Successors::default());
    let mut stacks = Vec::new();
    while threads.has_more() {
        let mut previous = None;
        let mut next = |_| {
            let branch = match codes.number()?.checked_sub(1) {
                Some(id) => BranchId::from_raw(narrow(id)?),
                None => *successors.get(&previous).ok_or(Malformed("a branch has no successor"))?,
            };
            successors.insert(previous.replace(branch), branch);
            Ok(branch)
        };
        stacks.push(BranchStack {
            thread: ThreadId::from_raw(narrow(threads.number()?)?),
            event: EventId::from_raw(narrow(events.number()?)?),
            basis: one_of(&Basis::ALL, bases.number()?)?,
            time: times.next(&mut tick)?.saturating_mul(TICK),
            weight: weights.next(&mut weight)?,
            count: counts.number()?,
            branches: (0..lengths.number()?).map(&mut next).collect::<Result<_, Malformed>>()?,
        });
    }
    Ok(stacks)
}

fn one_of<T: Copy>(all: &[T], code: u64) -> Result<T, Malformed> {
    all.get(code as usize).copied().ok_or(Malformed("a branch has an unknown code"))
}
