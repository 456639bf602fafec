//! The calls of the most costly functions, as branch records estimate them.

use std::io::{self, Write};

use rprof_profile::analysis::{Costs, EstimatedCalls, StackTree};
use rprof_profile::{Basis, Unwinding};
use rprof_text::numbers::{estimate, grouped};
use rprof_text::plain;

use super::counts::{COLUMN, per_call};
use super::{Report, TOP_FUNCTIONS};

pub fn write(out: &mut impl Write, report: &Report, stacks: &StackTree) -> io::Result<()> {
    let (mut functions, code) = (EstimatedCalls::all(stacks), stacks.code());
    match report.options.percent_limit {
        Some(least) => functions.retain(|it| report.columns.percent(&it.own) >= least),
        None => functions.truncate(TOP_FUNCTIONS),
    }
    let (Some(&event), false) = (stacks.events().first(), functions.is_empty()) else {
        return Ok(());
    };
    let event = &code.profile().events[event];
    let mut headings = vec!["Seen"];
    match stacks.branches().basis() {
        Basis::None => {
            writeln!(out, "\nCalls seen in branch records (`-b -e branches` estimates all)")?
        }
        basis => {
            let (basis, event) = (rprof_text::events::basis(basis), plain(&event.name));
            writeln!(out, "\nEstimated calls (from branch records, by {basis}; costs in {event})")?;
            headings.extend(["Calls", "Self per call"]);
            let has_callers = code.profile().run.unwinding != Unwinding::None;
            headings.extend(has_callers.then_some("Total per call"));
        }
    }
    let line = |cells: &[&str]| -> String {
        cells[..headings.len()].iter().map(|cell| format!("{cell:>0$}", COLUMN + 1)).collect()
    };
    writeln!(out, "{}  Function", line(&headings))?;
    for EstimatedCalls { symbol, calls, own, inclusive } in &functions {
        let known =
            |text: &dyn Fn(u64) -> String| calls.firm_estimate().map_or("?".to_owned(), text);
        let cost = |costs: &Costs| known(&|calls| per_call(costs[0].weight, calls, event));
        let start = line(&[&grouped(calls.seen), &known(&estimate), &cost(own), &cost(inclusive)]);
        let name = report.function(code.name(*symbol), &[], report.room(start.len() + 2));
        writeln!(out, "{start}  {name}")?;
    }
    Ok(())
}
