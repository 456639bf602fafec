//! Call counts. As with samples, a chunk needs no other of its kind.

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::model::TICK;
use crate::{CallCount, Sample, StackId, ThreadId};

pub fn encode(calls: &[CallCount]) -> Vec<Column> {
    let mut columns = <[Column; 4]>::default();
    let [threads, times, counts, stacks] = &mut columns;
    let [mut previous_tick, mut previous_stack] = [0; 2];
    for call in calls {
        threads.push_index(call.thread.index());
        times.push_next(call.time / TICK, &mut previous_tick);
        counts.push(call.count);
        stacks.push_next(call.stack.raw().into(), &mut previous_stack);
    }
    columns.into()
}

pub fn decode(payload: &[u8]) -> Result<Vec<CallCount>, Malformed> {
    let [mut threads, mut times, mut counts, mut stacks] = Cursor::split(payload)?;
    let [mut previous_tick, mut previous_stack] = [0; 2];
    let mut calls = Vec::new();
    while threads.has_more() {
        calls.push(CallCount {
            thread: ThreadId::from_raw(narrow(threads.number()?)?),
            time: times.next(&mut previous_tick)?.saturating_mul(TICK),
            count: counts.number()?,
            stack: StackId::from_raw(narrow(stacks.next(&mut previous_stack)?)?),
            costs: None,
        });
    }
    Ok(calls)
}

/// Format 1 stores each count as the weight of a sample.
pub fn from_format_1(Sample { time, weight, stack, thread, .. }: Sample) -> CallCount {
    CallCount { time, count: weight, stack, thread, costs: None }
}
