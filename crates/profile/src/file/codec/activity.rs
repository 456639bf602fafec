//! Stretches of elapsed time. Each figure is stored as what it adds to a single thread that runs
//! without a break.

use crate::Activity;
use crate::file::Malformed;
use crate::file::columns::{Column, Cursor};
use crate::model::TICK;

pub fn encode(stretches: &[Activity]) -> Vec<Column> {
    let mut columns = <[Column; 5]>::default();
    let [starts, durations, blocked, runnable, running] = &mut columns;
    let mut end = 0;
    for stretch in stretches {
        starts.push_near(stretch.start / TICK, end);
        end = stretch.end() / TICK;
        let duration = end - stretch.start / TICK;
        let idle = [stretch.blocked, stretch.runnable].map(|time| time / TICK);
        durations.push(duration);
        blocked.push(idle[0]);
        runnable.push(idle[1]);
        running.push_near(stretch.running / TICK, busy(duration, idle));
    }
    columns.into()
}

pub fn decode(payload: &[u8]) -> Result<Vec<Activity>, Malformed> {
    let [mut starts, mut durations, mut blocked, mut runnable, mut running] =
        Cursor::split(payload)?;
    let (mut stretches, mut end) = (Vec::new(), 0);
    while starts.has_more() {
        let (start, duration) = (starts.near(end)?, durations.number()?);
        let idle @ [blocked, runnable] = [blocked.number()?, runnable.number()?];
        let ticks = [start, duration, blocked, runnable, running.near(busy(duration, idle))?];
        let [start, length, blocked, runnable, running] = ticks.map(|it| it.saturating_mul(TICK));
        stretches.push(Activity { start, duration: length, blocked, runnable, running });
        end = ticks[0].wrapping_add(duration);
    }
    Ok(stretches)
}

fn busy(duration: u64, idle: [u64; 2]) -> u64 {
    idle.into_iter().fold(duration, u64::saturating_sub)
}
