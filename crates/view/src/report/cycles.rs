//! The cycles of a call graph.

use std::io::{self, Write};

use rprof_profile::analysis::StackTree;
use rprof_text::numbers::counted;

use super::{Report, TOP_OTHERS};

pub fn write(out: &mut impl Write, report: &Report, stacks: &StackTree) -> io::Result<()> {
    let Some(exact) = stacks.exact().filter(|exact| !exact.cycles.is_empty()) else {
        return Ok(());
    };
    let columns = &report.columns;
    writeln!(
        out,
        "\nCycles (the total of a marked function leaves out its calls within the cycle)"
    )?;
    columns.write_heading(out, &["Self", "Total"], "Cycle")?;
    let most = if report.options.percent_limit.is_some() { usize::MAX } else { TOP_OTHERS };
    for (cycle, number) in exact.cycles.iter().zip(1..=most) {
        let costs = columns.costs(&[&cycle.own, &cycle.inclusive], &columns.total);
        let size = counted(cycle.members.len() as u64, "function");
        let start = format!("{costs}cycle {number}: {size}, such as ");
        let name = stacks.code().name(cycle.members[0]);
        writeln!(out, "{start}{}", report.function(name, &[], report.room(start.len())))?;
    }
    Ok(())
}
