//! Waits and their wakers. A chunk needs no other of its kind.

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::model::TICK;
use crate::{StackId, ThreadId, Wait, WaitKind, Waker};

const HAS_FUTEX: u64 = 1;
const HAS_WAKER: u64 = 2;
const FLAG_BITS: u32 = 2;

pub fn encode(waits: &[Wait]) -> Vec<Column> {
    let mut columns = <[Column; 8]>::default();
    let [threads, ends, starts, kinds, futexes, waker_threads, waker_times, waker_stacks] =
        &mut columns;
    let [mut end, mut futex] = [0; 2];
    for wait in waits {
        threads.push_index(wait.thread.index());
        ends.push_next(wait.end / TICK, &mut end);
        starts.push_near(wait.start / TICK, end);
        let flags =
            u64::from(wait.futex != 0) * HAS_FUTEX + u64::from(wait.waker.is_some()) * HAS_WAKER;
        kinds.push((wait.kind as u64) << FLAG_BITS | flags);
        if wait.futex != 0 {
            futexes.push_next(wait.futex, &mut futex);
        }
        if let Some(waker) = wait.waker {
            waker_threads.push_index(waker.thread.index());
            waker_times.push_near(waker.time / TICK, end);
            waker_stacks.push_index(waker.stack.index());
        }
    }
    columns.into()
}

pub fn decode(payload: &[u8]) -> Result<Vec<Wait>, Malformed> {
    let mut columns = Cursor::split(payload)?;
    let [threads, ends, starts, kinds, futexes, waker_threads, waker_times, waker_stacks] =
        &mut columns;
    let [mut previous_end, mut previous_futex] = [0; 2];
    let mut waits = Vec::new();
    while threads.has_more() {
        let (end, code) = (ends.next(&mut previous_end)?, kinds.number()?);
        let waker = match code & HAS_WAKER {
            0 => None,
            _ => Some(Waker {
                time: waker_times.near(end)?.saturating_mul(TICK),
                thread: ThreadId::from_raw(narrow(waker_threads.number()?)?),
                stack: StackId::from_raw(narrow(waker_stacks.number()?)?),
            }),
        };
        waits.push(Wait {
            start: starts.near(end)?.saturating_mul(TICK),
            end: end.saturating_mul(TICK),
            thread: ThreadId::from_raw(narrow(threads.number()?)?),
            kind: WaitKind::ALL.get((code >> FLAG_BITS) as usize).copied().unwrap_or_default(),
            futex: if code & HAS_FUTEX == 0 { 0 } else { futexes.next(&mut previous_futex)? },
            waker,
        });
    }
    Ok(waits)
}
