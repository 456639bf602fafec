//! A comparison as text or JSON.

use std::io::{self, Write};

use rprof_profile::RUNNING;
use rprof_profile::diff::{
    Change, Comparison, Elapsed, Evidence, FunctionChange, RISK, Scale, Verdict,
};
use rprof_text::change::{Figures, sentence};
use rprof_text::numbers::{counted, grouped};
use rprof_text::{plain, shorten};
use serde_json::{Value, json};

/// How many rows are listed of those that changed, and of those that did not.
const TOP_CHANGED: usize = 25;
const TOP_NOISE: usize = 5;

/// The room for the name of a library in a narrow terminal.
const LIBRARY: usize = 14;

/// Numbers of calls that differ by more than this part are of different amounts of work.
const OTHER_WORK: f64 = 0.02;

const HEADINGS: [&str; 5] = ["Old", "New", "Change", "", "Likely range"];

/// What a table shows.
#[derive(Clone, Debug)]
pub struct Options<'a> {
    /// What the old and the new side are called.
    pub sides: [&'a str; 2],
    /// Inclusive costs, in place of self costs.
    pub children: bool,
    pub all: bool,
    /// Names are shortened to keep lines within this.
    pub width: Option<usize>,
}

pub fn write(out: &mut impl Write, comparison: &Comparison, options: &Options) -> io::Result<()> {
    write_header(out, comparison, options)?;
    let pick = |row: &FunctionChange| if options.children { row.inclusive } else { row.own };
    let mut rows: Vec<_> = comparison.rows.iter().map(|row| (row, pick(row))).collect();
    rows.retain(|(_, change)| change.old + change.new > 0.0);
    rows.sort_by(|a, b| b.1.difference().abs().total_cmp(&a.1.difference().abs()));
    let (noise, changed): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|(_, change)| change.verdict() == Verdict::Noise);

    let cost = if options.children { "total" } else { "self" };
    if changed.is_empty() {
        writeln!(out, "\nNo function's {cost} cost changed by more than noise.")?;
    }
    let unchanged = if comparison.is_sampled() { "Within noise" } else { "Unchanged" };
    for (title, rows, top) in [("Changed", changed, TOP_CHANGED), (unchanged, noise, TOP_NOISE)] {
        let listed = &rows[..if options.all { rows.len() } else { rows.len().min(top) }];
        if !listed.is_empty() {
            writeln!(out, "\n{title} ({cost} cost)")?;
            write_rows(out, listed, Figures::of(comparison), options.width)?;
        }
        if listed.len() < rows.len() {
            let more = grouped((rows.len() - listed.len()) as u64);
            writeln!(out, "  … and {more} more (--all lists them)")?;
        }
    }
    Ok(())
}

fn write_header(
    out: &mut impl Write,
    comparison: &Comparison,
    options: &Options,
) -> io::Result<()> {
    let (event, Comparison { total, runs, drift, more_work, scale, .. }) =
        (comparison.event(), comparison);
    for ((side, name), runs) in ["Old", "New"].iter().zip(options.sides).zip(*runs) {
        writeln!(out, "{side}: {} ({})", plain(name), counted(runs as u64, "run"))?;
    }
    let name = plain(&event.name);
    if let Some(elapsed) = &comparison.elapsed {
        write_elapsed(out, elapsed)?;
    }
    match scale {
        Scale::Absolute => writeln!(out, "Total {name}: {}", sentence(total, comparison))?,
        Scale::PerCall => writeln!(out, "Total {name} per call: {}", sentence(total, comparison))?,
        Scale::Shares => {
            writeln!(out, "Shares of {name}. When one shrinks, all others grow.")?;
        }
    }
    if let Some(caution) = caution(comparison) {
        writeln!(out, "{caution}")?;
    }
    if comparison.is_sampled() {
        write!(out, "Ranges hold with {:.0}% confidence.", 100.0 * (1.0 - RISK))?;
        if *runs == [1, 1] {
            write!(out, " One run a side cannot show how runs vary: record several.")?;
        }
        writeln!(out)?;
    }
    if *scale == Scale::Absolute && *more_work > drift.abs() {
        writeln!(
            out,
            "In the same time most hot functions grew by {:.0}%: they probably got more work done.",
            100.0 * more_work
        )?;
    } else if drift.abs() >= 0.02 {
        let drift = 100.0 * drift;
        writeln!(
            out,
            "Most hot functions moved together, so {drift:+.0}% may be the machine's doing."
        )?;
    }
    Ok(())
}

/// Why the totals may not mean what they seem to.
fn caution(comparison: &Comparison) -> Option<String> {
    if let Some(status) = comparison.new_failure() {
        return Some(format!("A new run failed with status {status}, so it may have done less."));
    }
    if let Some(work) = comparison.counted_work.iter().find(|it| it.growth().abs() > OTHER_WORK) {
        let [old, new] = work.calls.map(|calls| grouped(calls.round() as u64));
        return Some(format!(
            "In the same time, the calls of {} went from {old} to {new}: --per compares a call's cost.",
            plain(work.function.function)
        ));
    }
    let text = match comparison.scale {
        Scale::Absolute if comparison.has_arbitrary_lengths() => {
            "The recordings differ in length. If their work does too, use --shares."
        }
        _ if comparison.may_differ_in_work() && comparison.counted_work.is_empty() => {
            "The recordings are equally long. If their work differs, use --per or --shares."
        }
        Scale::PerCall if comparison.event().name == RUNNING => {
            "Waits are left out: -e wall-clock adds them."
        }
        _ => return None,
    };
    Some(text.to_owned())
}

fn write_elapsed(out: &mut impl Write, elapsed: &Elapsed) -> io::Result<()> {
    let (figures, change) = (Figures::Time, &elapsed.change);
    let verdict = match elapsed_verdict(elapsed) {
        "noise" => "within noise",
        "unclear" => {
            "unclear\nThat may be the program or a busy machine: record several runs, or use --off-cpu."
        }
        verdict => verdict,
    };
    writeln!(out, "Elapsed: {}: {verdict}", figures.summary(change))
}

fn elapsed_verdict(elapsed: &Elapsed) -> &'static str {
    match (elapsed.change.verdict(), elapsed.evidence) {
        (Verdict::Noise, _) => "noise",
        (_, Evidence::None) => "unclear",
        (Verdict::More, _) => "slower",
        (Verdict::Less, _) => "faster",
    }
}

fn write_rows(
    out: &mut impl Write,
    rows: &[(&FunctionChange, Change)],
    figures: Figures,
    width: Option<usize>,
) -> io::Result<()> {
    let cells = |change: &Change| {
        let [old, new] = [change.old, change.new].map(|weight| figures.amount(weight));
        let (difference, range) = (figures.signed(change.difference()), figures.range(change));
        [old, new, difference, figures.relative(change), range]
    };
    let table = Vec::from_iter(rows.iter().map(|(_, change)| cells(change)));
    let widths: [usize; 5] = std::array::from_fn(|column| {
        table.iter().map(|cells| cells[column].len()).fold(HEADINGS[column].len(), usize::max)
    });
    let line = |cells: &[String; 5]| -> String {
        cells.iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}")).collect()
    };
    let heading = line(&HEADINGS.map(str::to_owned));
    writeln!(out, "{heading}  Function")?;
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(heading.len() + 2).max(30));
    for ((row, _), cells) in rows.iter().zip(&table) {
        let most = (room / 4).max(LIBRARY);
        let library = match shorten::elide(&plain(row.name.library), most, most - 1) {
            library if library.is_empty() => String::new(),
            library => format!(" ({library})"),
        };
        let name = shorten::function(row.name.function, room - shorten::width(&library));
        writeln!(out, "{}  {name}{library}", line(cells))?;
    }
    Ok(())
}

/// Every function. `failed` is the answer of a gate, if there is one.
pub fn json(comparison: &Comparison, failed: Option<bool>) -> Value {
    let change = |change: &Change| {
        let verdict = match change.verdict() {
            Verdict::More => "more",
            Verdict::Less => "less",
            Verdict::Noise => "noise",
        };
        json!({
            "old": change.old,
            "new": change.new,
            "change": change.difference(),
            "percent": change.relative().map(|relative| 100.0 * relative),
            "interval": change.interval(),
            "verdict": verdict,
        })
    };
    let function = |FunctionChange { name, own, inclusive, .. }: &FunctionChange| {
        let (function, library) = (name.function, plain(name.library));
        json!({ "function": function, "library": library, "self": change(own), "total": change(inclusive) })
    };
    let elapsed = comparison.elapsed.map(|elapsed| {
        let mut value = change(&elapsed.change);
        value["verdict"] = elapsed_verdict(&elapsed).into();
        value
    });
    let mut all = json!({
        "event": plain(&comparison.event().name),
        "unit": comparison.event().unit,
        "runs": { "old": comparison.runs[0], "new": comparison.runs[1] },
        "confidence": 1.0 - RISK,
        "failed": failed,
        "shares": comparison.scale == Scale::Shares,
        "per_call": comparison.scale == Scale::PerCall,
        "elapsed": elapsed,
        "total": change(&comparison.total),
    });
    all["rows"] = comparison.rows.iter().map(function).collect();
    all
}
