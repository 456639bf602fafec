//! The waits of an `--off-cpu` recording, by the user's call site.

use std::collections::BTreeSet;
use std::io::{self, Write};

use rprof_profile::analysis::{Place, SymbolId, WaitRow, WaitTable, share};
use rprof_text::numbers::{counted, grouped, percent, precise_duration};
use rprof_text::processes::Commands;
use rprof_text::{plain, shorten};

use super::Report;

const ROWS: usize = 8;
const LEAST_PERCENT: f64 = 0.5;

/// A row lists so many of its wakers and of its callers.
const DETAILS: usize = 2;
/// Those begin after the first column, since chains of callers need the room.
const INDENT: usize = 11;

const IDLE_NAMES: usize = 4;

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if !report.selection.code().profile().run.off_cpu {
        return Ok(());
    }
    let limit = report.options.percent_limit;
    let table = WaitTable::new(report.selection, limit != Some(0.0));
    let total = table.rows.iter().map(|row| row.total).fold(0, u64::saturating_add);
    if total == 0 && table.idle == 0 {
        return Ok(());
    }
    writeln!(out, "\nWaits")?;
    let is_listed =
        |row: &&WaitRow| 100.0 * share(row.total, total) >= limit.unwrap_or(LEAST_PERCENT);
    let rows = Vec::from_iter(
        table.rows.iter().filter(is_listed).take(limit.map_or(ROWS, |_| usize::MAX)),
    );
    if !rows.is_empty() {
        writeln!(out, "{}Call site", columns(["Total", "Count", "Longest", "Kind"]))?;
    }
    let commands = Commands::of(report.selection.code().profile());
    rows.iter().try_for_each(|row| write_row(out, report, &commands, row))?;
    if rows.len() < table.rows.len() {
        let more = grouped((table.rows.len() - rows.len()) as u64);
        writeln!(out, "{}… and {more} more (--percent-limit 0 lists all)", columns([""; 4]))?;
    }
    if table.idle > 0 {
        let room = report.room(0);
        writeln!(out, "{}", shorten::elide(&idle(report, &table), room, room / 2))?;
    }
    Ok(())
}

fn columns([total, count, longest, kind]: [&str; 4]) -> String {
    format!("{total:>11}{count:>9}{longest:>11}  {kind:<10}  ")
}

fn write_row(
    out: &mut impl Write,
    report: &Report,
    commands: &Commands,
    row: &WaitRow,
) -> io::Result<()> {
    let [total, longest] = [row.total, row.longest].map(|time| precise_duration(time as f64));
    let start = columns([&total, &grouped(row.count), &longest, row.kind.name()]);
    let room = report.room(start.len());
    let name = |symbol: SymbolId| short_name(report, symbol, room / 2);
    let call = row.callee.map(|callee| format!(" calls {}", name(callee))).unwrap_or_default();
    let site = row.place.map_or("[unknown]".to_owned(), |it| place(report, it, room)) + &call;
    writeln!(out, "{start}{}", shorten::elide(&site, room, room - 1))?;
    let mut lines = Vec::new();
    let profile = report.selection.code().profile();
    for culprit in row.notable_culprits().take(DETAILS) {
        let (share, site) = (percent(culprit.total, row.total), place(report, culprit.place, room));
        let callers =
            String::from_iter(culprit.callers.iter().map(|&it| format!(" < {}", name(it))));
        lines.push(format!("  {share} caused by {site}{callers}"));
        lines.extend(culprit.outsider.map(|it| &profile.threads[it]).map(|thread| {
            format!("    in {}", commands.describe(profile, thread.pid, &thread.process))
        }));
    }
    for (callers, time) in row.notable_callers().take(DETAILS) {
        let names = Vec::from_iter(callers.iter().map(|&caller| name(caller)));
        lines.push(format!("  {} from {}", percent(*time, row.total), names.join(" < ")));
    }
    let room = report.room(INDENT);
    lines.iter().try_for_each(|line| {
        writeln!(out, "{:INDENT$}{}", "", shorten::elide(line, room, room - 1))
    })
}

fn short_name(report: &Report, symbol: SymbolId, room: usize) -> String {
    report.function(report.selection.code().readable_name(symbol), &[], room)
}

/// Such as `reply (src/server.c:31)`.
fn place(report: &Report, Place { function, source }: Place, room: usize) -> String {
    let files = &report.selection.code().profile().files;
    let line = if source.line > 0 { format!(":{}", source.line) } else { String::new() };
    let line = source.file.map(|file| format!(" ({}{line})", plain(shorten::path(&files[file]))));
    short_name(report, function, room / 2) + &line.unwrap_or_default()
}

fn idle(report: &Report, table: &WaitTable) -> String {
    let threads = &report.selection.code().profile().threads;
    let by_name = BTreeSet::from_iter(table.idle_threads.iter().map(|&it| &threads[it].name));
    let names = by_name.iter().take(IDLE_NAMES).map(|name| plain(name));
    let names = Vec::from_iter(names.chain((by_name.len() > IDLE_NAMES).then_some("…".into())));
    format!(
        "{:>11}  waiting for work, in {} ({})",
        precise_duration(table.idle as f64),
        counted(table.idle_threads.len() as u64, "thread"),
        names.join(", ")
    )
}
