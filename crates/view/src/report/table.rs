//! A flat profile as a table.

use std::io::{self, Write};

use rprof_profile::analysis::{Cost, FlatProfile, FlatRow, SortKey, SourceLine};
use rprof_text::numbers::grouped;
use rprof_text::processes::Commands;
use rprof_text::{plain, shorten};
use rustc_hash::FxHashMap;

use super::{Children, Report, processes};

/// Which rows are listed.
#[derive(Clone, Copy)]
pub enum Limit {
    First(usize),
    Percent(f64),
}

pub struct Table<'a> {
    pub report: &'a Report<'a>,
    pub keys: &'a [SortKey],
}

/// The names that go with the ids of processes and threads: the latest that each had.
struct TaskNames<'a> {
    processes: FxHashMap<u32, &'a str>,
    threads: FxHashMap<u32, &'a str>,
    commands: Option<Commands<'a>>,
}

impl Table<'_> {
    pub fn write(
        &self,
        out: &mut impl Write,
        mut flat: FlatProfile,
        limit: Limit,
    ) -> io::Result<()> {
        if self.report.options.children == Children::SortedBy {
            flat.sort_by_inclusive();
        }
        let Report { columns, options, .. } = self.report;
        let listed: Vec<&FlatRow> = match limit {
            Limit::First(count) => {
                let has_cost = |row: &&FlatRow| {
                    options.sorted_cost(row).iter().any(|&it| it != Cost::default())
                };
                flat.rows.iter().take(count).filter(has_cost).collect()
            }
            Limit::Percent(least) => {
                let is_enough = |row: &&FlatRow| columns.percent(options.sorted_cost(row)) >= least;
                flat.rows.iter().filter(is_enough).collect()
            }
        };
        self.write_rows(out, &listed)?;

        // Only the tables that --percent-limit governs need to point to it.
        let unlisted = flat.rows.len() - listed.len();
        let is_main = self.report.options.sort.is_some() || self.keys.contains(&SortKey::Symbol);
        if is_main && unlisted > 0 {
            let indent = " ".repeat(columns.width(self.measures().len()));
            let more = grouped(unlisted as u64);
            writeln!(out, "{indent}… and {more} more (--percent-limit 0 lists all)")?;
        }
        Ok(())
    }

    fn write_rows(&self, out: &mut impl Write, rows: &[&FlatRow]) -> io::Result<()> {
        let Report { selection, columns, .. } = self.report;
        let (measures, profile) = (self.measures(), selection.code().profile());
        let names = TaskNames {
            processes: selection.threads().map(|thread| (thread.pid, &*thread.process)).collect(),
            threads: selection.threads().map(|thread| (thread.tid, &*thread.name)).collect(),
            commands: self.keys.contains(&SortKey::Pid).then(|| Commands::of(profile)),
        };
        let mut heading = String::new();
        let mut lines = vec![String::new(); rows.len()];
        if let Some(most) = rows.iter().filter_map(|row| row.calls).max() {
            let width = grouped(most).len().max("Calls".len());
            heading = format!("{:>width$}  ", "Calls");
            lines = rows
                .iter()
                .map(|row| format!("{:>width$}  ", grouped(row.calls.unwrap_or(0))))
                .collect();
        }
        if self.keys == [SortKey::Pid] && !profile.processes.is_empty() {
            heading = processes::heading();
            let lifetime = |row: &&FlatRow| {
                processes::lifetime(profile, row.key.pid.and_then(|pid| profile.process(pid)))
            };
            lines = rows.iter().map(lifetime).collect();
        }
        for (index, &key) in self.keys.iter().enumerate() {
            let room = self.room(index, columns.width(measures.len()) + heading.len());
            let cells: Vec<_> = rows.iter().map(|row| self.cell(row, key, &names, room)).collect();
            let widest =
                cells.iter().map(|cell| shorten::width(cell)).fold(title(key).len(), usize::max);
            let is_last = index + 1 == self.keys.len();
            let push = |line: &mut String, cell: &str| {
                let padding = if is_last { 0 } else { widest + 2 - shorten::width(cell) };
                line.extend([cell, &" ".repeat(padding)]);
            };
            push(&mut heading, title(key));
            lines.iter_mut().zip(&cells).for_each(|(line, cell)| push(line, cell));
        }
        columns.write_heading(out, measures, &heading)?;
        for (row, line) in rows.iter().zip(lines) {
            let costs = &[&row.own, &row.inclusive][..measures.len()];
            writeln!(out, "{}{line}", columns.costs(costs, &columns.total))?;
        }
        Ok(())
    }

    /// The last column gets what is left of the line, and the others a part of it.
    fn room(&self, index: usize, used: usize) -> usize {
        let room = self.report.room(used);
        match self.keys[index] {
            _ if index + 1 == self.keys.len() => room,
            SortKey::Symbol | SortKey::SourceLine => room / 2,
            _ => (room / 4).max(20),
        }
    }

    fn measures(&self) -> &'static [&'static str] {
        let of_threads = self.keys.iter().all(|key| key.is_of_thread());
        if of_threads || self.report.options.children == Children::Hidden {
            &["Self"]
        } else {
            &["Self", "Total"]
        }
    }

    fn cell(&self, row: &FlatRow, key: SortKey, names: &TaskNames, room: usize) -> String {
        let code = self.report.selection.code();
        let task = |id: u32, names: &FxHashMap<u32, &str>| format!("{id}:{}", names[&id]);
        let text = match key {
            SortKey::Symbol => {
                let name =
                    row.key.symbol.map_or("", |it| self.report.options.notation.name(code, it));
                let cycle = format!("cycle {}", row.cycle.unwrap_or(0));
                let notes = [(row.inlined, "inlined"), (row.cycle.is_some(), &cycle)];
                return self.report.function(name, &notes, room);
            }
            SortKey::Comm => row.key.comm.map(str::to_owned),
            SortKey::Pid => row.key.pid.zip(names.commands.as_ref()).map(|(pid, commands)| {
                commands.describe(code.profile(), pid, names.processes.get(&pid).unwrap_or(&""))
            }),
            SortKey::Tid => row.key.tid.map(|tid| task(tid, &names.threads)),
            SortKey::Library => {
                row.key.library.map(|id| code.profile().libraries[id].name().to_owned())
            }
            SortKey::SourceLine => row.key.source.and_then(|SourceLine { file, line }| {
                Some(format!("{}:{line}", shorten::path(&code.profile().files[file?])))
            }),
        };
        let head = match key {
            SortKey::SourceLine => 0,
            SortKey::Pid => room - 1,
            _ => room / 2,
        };
        shorten::elide(&plain(text.as_deref().unwrap_or("[unknown]")), room, head).into_owned()
    }
}

fn title(key: SortKey) -> &'static str {
    match key {
        SortKey::Comm => "Name",
        SortKey::Pid => "Process",
        SortKey::Tid => "Thread",
        SortKey::Library => "Library",
        SortKey::Symbol => "Function",
        SortKey::SourceLine => "Line",
    }
}
