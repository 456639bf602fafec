//! The text report.

mod columns;
mod counts;
mod cycles;
mod estimates;
mod header;
pub mod json;
mod lines;
mod outline;
mod processes;
mod table;
#[cfg(test)]
mod tests;
mod timed_calls;
mod tree;
mod waits;

use std::io::{self, Write};

use rprof_profile::Unwinding;
use rprof_profile::analysis::{
    Costs, Direction, Filter, FlatProfile, FlatRow, Overview, Selection, SortKey, Weighting,
};
use rprof_profile::parallel::join;
use rprof_text::source::SourceLocator;
use rustc_hash::FxHashSet;

use self::columns::Columns;
use self::table::{Limit, Table};
use crate::Notation;

/// What a report shows. The default is an overview of a screen or two.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// One table by these keys, in place of the overview.
    pub sort: Option<Vec<SortKey>>,
    pub children: Children,
    /// Lists every row with this percentage or more, in place of the first few.
    pub percent_limit: Option<f64>,
    /// `None` is the hot paths in an overview, and nothing after a table by other keys.
    pub calls: Option<Calls>,
    pub show_samples: bool,
    pub show_weights: bool,
    /// Names are shortened to keep lines within this.
    pub width: Option<usize>,
    pub notation: Notation,
    pub sources: SourceLocator,
}

impl Options {
    /// Whether some flag asks for a table or tree with every function, under its exact name.
    fn is_exact(&self) -> bool {
        self.sort.is_some()
            || self.percent_limit.is_some()
            || self.calls.is_some()
            || self.children != Children::Shown
    }

    fn sorted_cost<'r>(&self, row: &'r FlatRow) -> &'r Costs {
        if self.children == Children::SortedBy { &row.inclusive } else { &row.own }
    }
}

/// What to do with inclusive costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Children {
    #[default]
    Shown,
    SortedBy,
    Hidden,
}

/// How call stacks are shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calls {
    pub layout: Layout,
    pub direction: Direction,
    /// The least percentage that a branch must have.
    pub threshold: f64,
    /// The most levels to follow.
    pub depth: usize,
    /// The most branches to show under one function, or the most stacks.
    pub breadth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A tree, with shares of the whole.
    Graph,
    /// A tree, with shares of each branch's parent.
    Fractal,
    /// Whole stacks, with a line for each function.
    Flat,
    /// Whole stacks, each on one line.
    Folded,
    None,
}

const TOP_FUNCTIONS: usize = 15;
const TOP_OTHERS: usize = 5;
const TOP_SORTED: usize = 40;

pub fn write(out: &mut impl Write, selection: &Selection, options: &Options) -> io::Result<()> {
    // The header reads all samples for its warnings.
    let header = || {
        let mut text = Vec::new();
        header::write(&mut text, selection, options).map(|()| text)
    };
    let (mut body, samples) = (Vec::new(), selection.code().profile().samples.len());
    let (written, header) = join(samples, || write_body(&mut body, selection, options), header);
    written?;
    out.write_all(&[header?, body].concat())
}

fn write_body(out: &mut impl Write, selection: &Selection, options: &Options) -> io::Result<()> {
    let profile = selection.code().profile();
    if selection.is_empty() && profile.graph.is_some() {
        return writeln!(out, "\nThe file holds no costs.");
    } else if selection.is_empty() {
        return writeln!(out, "\nThere are no samples: the target did not run for long enough.");
    }
    let notation = Notation { readable_names: !options.is_exact(), ..options.notation };
    let options = &Options { notation, ..options.clone() };
    let report = Report::new(selection, options);
    if options.sort.is_none() {
        report.times(out)?;
    }
    // Idle threads would fill the overview, and the table of waits has told of them.
    let busy = (profile.run.off_cpu && !options.is_exact()).then(|| {
        Selection::new(
            selection.code(),
            &Filter { without_idle: true, ..selection.filter().clone() },
        )
    });
    let busy = busy.as_ref().filter(|busy| !busy.is_empty() && busy.total() != selection.total());
    if busy.is_some() {
        writeln!(out, "What follows is without the waits for work; --percent-limit 0 has them.")?;
    }
    write_costs(out, busy.unwrap_or(selection), options)
}

fn write_costs(out: &mut impl Write, selection: &Selection, options: &Options) -> io::Result<()> {
    let profile = selection.code().profile();
    let report = Report::new(selection, options);
    let stacks = selection.tree();
    // An overview takes the tree, so what follows the tables is written before them.
    let mut calls = Vec::new();
    counts::write(&mut calls, &report, &stacks)?;
    estimates::write(&mut calls, &report, &stacks)?;
    cycles::write(&mut calls, &report, &stacks)?;
    options.calls.map_or(Ok(()), |how| tree::write(&mut calls, &report, &stacks, how))?;
    let overview = match &options.sort {
        Some(keys) => {
            let limit = options.percent_limit.map_or(Limit::First(TOP_SORTED), Limit::Percent);
            report.table(out, None, keys, FlatProfile::reusing(&stacks, selection, keys), limit)?;
            None
        }
        None if options.is_exact() => {
            report.overview(out, None, FlatProfile::several(&stacks, Overview::TABLES))?;
            options.calls.is_none().then(|| Overview::of(stacks))
        }
        None => {
            let (overview, tables) = Overview::with_tables(stacks);
            report.overview(out, Some(&overview), tables)?;
            Some(overview)
        }
    };
    out.write_all(&calls)?;
    let overview = overview.filter(|_| profile.run.unwinding != Unwinding::None);
    overview.map_or(Ok(()), |overview| tree::write_hot_paths(out, &report, overview))
}

/// The parts of the overview that are about time, and not about code.
pub(crate) fn write_times(
    out: &mut impl Write,
    selection: &Selection,
    options: &Options,
) -> io::Result<()> {
    let report = Report::new(selection, options);
    header::write_activity(out, selection, options)?;
    report.times(out)?;
    report.processes(out, Limit::First(TOP_SORTED))
}

struct Report<'a> {
    selection: &'a Selection<'a>,
    options: &'a Options,
    columns: Columns,
}

impl<'a> Report<'a> {
    fn new(selection: &'a Selection<'a>, options: &'a Options) -> Self {
        Self { selection, options, columns: Columns::new(selection, options) }
    }

    fn times(&self, out: &mut impl Write) -> io::Result<()> {
        timed_calls::write(out, self)?;
        waits::write(out, self)
    }

    fn processes(&self, out: &mut impl Write, limit: Limit) -> io::Result<()> {
        let keys = &[SortKey::Pid];
        if processes::count(self.selection) < 2
            || self.selection.code().profile().processes.is_empty()
        {
            return Ok(());
        }
        self.table(out, Some("Processes"), keys, FlatProfile::new(self.selection, keys), limit)
    }

    fn overview(
        &self,
        out: &mut impl Write,
        folded: Option<&Overview>,
        [libraries, functions]: [FlatProfile; 2],
    ) -> io::Result<()> {
        let few = Limit::First(TOP_OTHERS);
        // What holds a build up is a process, more than a line.
        let is_latency = self.selection.code().profile().weighting == Some(Weighting::Latency);
        if is_latency {
            self.processes(out, few)?;
        }
        folded.map_or(Ok(()), |overview| lines::write(out, self, overview))?;
        let names: FxHashSet<&str> = self.selection.threads().map(|thread| &*thread.name).collect();
        if names.len() > 1 {
            let keys = &[SortKey::Comm];
            self.table(out, Some("Threads"), keys, FlatProfile::new(self.selection, keys), few)?;
        }
        if !is_latency {
            self.processes(out, few)?;
        }
        let keys = Overview::TABLES;
        self.table(out, Some("Libraries"), keys[0], libraries, few)?;
        let limit = self.options.percent_limit.map_or(Limit::First(TOP_FUNCTIONS), Limit::Percent);
        self.table(out, Some("Functions"), keys[1], functions, limit)
    }

    fn table(
        &self,
        out: &mut impl Write,
        title: Option<&str>,
        keys: &[SortKey],
        flat: FlatProfile,
        limit: Limit,
    ) -> io::Result<()> {
        writeln!(out)?;
        if let Some(title) = title {
            writeln!(out, "{title}")?;
        }
        Table { report: self, keys }.write(out, flat, limit)
    }

    /// For the title of what is computed from stacks.
    fn caveat(&self) -> &'static str {
        if self.selection.code().profile().graph.is_some() { ", estimated" } else { "" }
    }

    /// The room for a name after `used` columns. A very narrow terminal has to wrap.
    fn room(&self, used: usize) -> usize {
        const LEAST: usize = 30;
        self.options.width.map_or(usize::MAX, |width| width.saturating_sub(used).max(LEAST))
    }

    /// A function's name followed by `notes`, within `room`.
    fn function(&self, name: &str, notes: &[(bool, &str)], room: usize) -> String {
        self.options.notation.function(name, notes, room)
    }
}
