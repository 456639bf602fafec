//! The functions whose calls were counted exactly.

use std::io::{self, Write};

use rprof_profile::analysis::{CallCounts, StackTree};
use rprof_profile::{Event, Unit};
use rprof_text::numbers::{grouped, precise_duration};
use rprof_text::plain;

use super::Report;

pub const COLUMN: usize = 15;

pub fn write(out: &mut impl Write, report: &Report, stacks: &StackTree) -> io::Result<()> {
    let (functions, code) = (CallCounts::all(stacks), stacks.code());
    let (Some(&event), false) = (stacks.events().first(), functions.is_empty()) else {
        return Ok(());
    };
    let event = &code.profile().events[event];
    let is_exact = !code.profile().status.calls_missed;
    match is_exact {
        true => writeln!(
            out,
            "\nCounted calls (exact; the {} per call is sampled)",
            plain(&event.name)
        )?,
        false => {
            writeln!(out, "\nCounted calls (at least so many, so the cost of one is unknown)")?
        }
    }
    writeln!(out, "{:>COLUMN$}{:>COLUMN$}  Function", "Calls", "Per call")?;
    for CallCounts { total, callers } in &functions {
        let callers = callers.iter().map(|calls| ("  from ", calls));
        for (prefix, calls) in std::iter::once(("", total)).chain(callers) {
            let (count, cost) = match is_exact {
                true => {
                    (grouped(calls.count), per_call(calls.inclusive[0].weight, calls.count, event))
                }
                false => (format!(">= {}", grouped(calls.count)), "?".to_owned()),
            };
            let start = format!("{count:>COLUMN$}{cost:>COLUMN$}  {prefix}");
            let name = report.function(code.name(calls.symbol), &[], report.room(start.len()));
            writeln!(out, "{start}{name}")?;
        }
    }
    Ok(())
}

pub fn per_call(weight: u64, calls: u64, event: &Event) -> String {
    match (event.unit, weight as f64 / calls.max(1) as f64) {
        _ if weight == 0 => "-".to_owned(),
        (Unit::Nanoseconds, time) => precise_duration(time),
        (Unit::Count, count @ 100.0..) => grouped(count.round() as u64),
        (Unit::Count, count) => format!("{count:.2}"),
    }
}
