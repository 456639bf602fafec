//! A comparison as text or JSON.

use std::io::{self, Write};

use rprof_profile::diff::{Change, Comparison, RISK, Row, Scale, Verdict};
use rprof_profile::{Event, Unit};
use serde_json::{Value, json};

use crate::numbers::{counted, grouped, precise_duration};
use crate::{plain, shorten};

/// How many rows are listed of those that changed, and of those that did not.
const TOP_CHANGED: usize = 25;
const TOP_NOISE: usize = 5;

/// The room for the name of a library in a narrow terminal.
const LIBRARY: usize = 14;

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
    let pick = |row: &Row| if options.children { row.inclusive } else { row.own };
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
            write_rows(out, listed, comparison.event(), options.width)?;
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
    let (event, Comparison { total, runs, drift, scale, .. }) = (comparison.event(), comparison);
    for ((side, name), runs) in ["Old", "New"].iter().zip(options.sides).zip(*runs) {
        writeln!(out, "{side}: {} ({})", plain(name), counted(runs as u64, "run"))?;
    }
    let name = plain(&event.name);
    match scale {
        Scale::Absolute => writeln!(out, "Total {name}: {}", sentence(total, event))?,
        Scale::Shares => {
            writeln!(out, "Each run is scaled to {} of {name}.", figure(total.old, event))?
        }
    }
    if comparison.is_sampled() {
        write!(out, "Ranges hold with {:.0}% confidence.", 100.0 * (1.0 - RISK))?;
        if *runs == [1, 1] {
            write!(out, " One run a side cannot show how runs vary: record several.")?;
        }
        writeln!(out)?;
    }
    if drift.abs() >= 0.02 {
        let drift = 100.0 * drift;
        writeln!(
            out,
            "Most hot functions moved together, so {drift:+.0}% may be the machine's doing."
        )?;
    }
    Ok(())
}

fn write_rows(
    out: &mut impl Write,
    rows: &[(&Row, Change)],
    event: &Event,
    width: Option<usize>,
) -> io::Result<()> {
    let cells = |change: &Change| {
        let [old, new] = [change.old, change.new].map(|weight| figure(weight, event));
        [old, new, signed(change.difference(), event), relative(change), range(change, event)]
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
    let function = |Row { name, own, inclusive }: &Row| {
        let (function, library) = (name.function, plain(name.library));
        json!({ "function": function, "library": library, "self": change(own), "total": change(inclusive) })
    };
    let mut all = json!({
        "event": plain(&comparison.event().name),
        "unit": comparison.event().unit,
        "runs": { "old": comparison.runs[0], "new": comparison.runs[1] },
        "confidence": 1.0 - RISK,
        "failed": failed,
        "total": change(&comparison.total),
    });
    all["rows"] = comparison.rows.iter().map(function).collect();
    all
}

/// Such as `1.20 s to 1.32 s, +10.0% (likely +4.1% to +15.9%): slower`.
pub fn sentence(change: &Change, event: &Event) -> String {
    let verdict = match (change.verdict(), event.unit) {
        (Verdict::Noise, _) if change.margin == 0.0 => "the same",
        (Verdict::Noise, _) => "within noise",
        (Verdict::More, Unit::Nanoseconds) => "slower",
        (Verdict::Less, Unit::Nanoseconds) => "faster",
        (Verdict::More, Unit::Count) => "more",
        (Verdict::Less, Unit::Count) => "fewer",
    };
    let [old, new] = [change.old, change.new].map(|weight| figure(weight, event));
    let likely = if change.margin > 0.0 {
        format!(" (likely {})", range(change, event))
    } else {
        String::new()
    };
    format!("{old} to {new}, {}{likely}: {verdict}", relative(change))
}

fn relative(change: &Change) -> String {
    match change.relative() {
        None if change.new > 0.0 => "new".to_owned(),
        Some(-1.0) => "gone".to_owned(),
        relative => format!("{:+.1}%", 100.0 * relative.unwrap_or(0.0)),
    }
}

fn range(change: &Change, event: &Event) -> String {
    let bound = |difference: f64| match change.relative() {
        Some(_) => format!("{:+.1}%", 100.0 * difference / change.old),
        None => signed(difference, event),
    };
    if change.margin == 0.0 {
        "exact".to_owned()
    } else {
        change.interval().map(bound).join(" to ")
    }
}

fn signed(difference: f64, event: &Event) -> String {
    format!("{}{}", if difference < 0.0 { '-' } else { '+' }, figure(difference.abs(), event))
}

fn figure(weight: f64, event: &Event) -> String {
    match event.unit {
        Unit::Count => grouped(weight.round() as u64),
        Unit::Nanoseconds if weight == 0.0 => "0".to_owned(),
        Unit::Nanoseconds => precise_duration(weight),
    }
}
