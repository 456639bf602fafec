//! Timed calls. A chunk needs no other of its kind.

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::model::TICK;
use crate::{StackId, ThreadId, TimedCall};

pub fn encode(calls: &[TimedCall]) -> Vec<Column> {
    let mut columns = <[Column; 4]>::default();
    let [threads, starts, durations, stacks] = &mut columns;
    let [mut previous_end, mut previous_stack] = [0; 2];
    for call in calls {
        threads.push_index(call.thread.index());
        starts.push_near(call.start / TICK, previous_end);
        previous_end = call.start / TICK + call.duration / TICK;
        durations.push(call.duration / TICK);
        stacks.push_next(call.stack.raw().into(), &mut previous_stack);
    }
    columns.into()
}

pub fn decode(payload: &[u8]) -> Result<Vec<TimedCall>, Malformed> {
    let [mut threads, mut starts, mut durations, mut stacks] = Cursor::split(payload)?;
    let [mut previous_end, mut previous_stack] = [0; 2];
    let mut calls = Vec::new();
    while threads.has_more() {
        let (start, duration) = (starts.near(previous_end)?, durations.number()?);
        previous_end = start.wrapping_add(duration);
        calls.push(TimedCall {
            start: start.saturating_mul(TICK),
            duration: duration.saturating_mul(TICK),
            stack: StackId::from_raw(narrow(stacks.next(&mut previous_stack)?)?),
            thread: ThreadId::from_raw(narrow(threads.number()?)?),
        });
    }
    Ok(calls)
}
