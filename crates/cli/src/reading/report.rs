//! `rprof report`.

use std::borrow::Cow;
use std::io::{self, Write};
use std::mem::take;

use anyhow::{Result, ensure};
use rprof_api::Error;
use rprof_profile::analysis::{Direction, SortKey};
use rprof_view::interactive::{self, Settings};
use rprof_view::report::{self, Calls, Children, Layout, Options};

use super::{annotate, call_graph, filter, input, notation, values};
use crate::messages::progress;

/// As in perf. A tree of callers can be as large as the square of the deepest stack.
const DEFAULT_CALLERS: usize = 127;

const DEFAULT_THRESHOLD: f64 = 0.5;

/// Show where the time went
///
/// On a terminal the report is interactive, unless a flag asks for some text. There, ? lists the keys.
#[derive(clap::Args)]
pub struct Args {
    /// Print text, even to a terminal
    #[arg(long)]
    stdio: bool,

    /// Print JSON: every row, and with -g the tree
    #[arg(long)]
    json: bool,

    /// Print one table by these keys, in place of the overview
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Option<Vec<Key>>,

    /// Sort by total cost, which includes callees
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Leave total costs out of the tables, and have -g show callers
    #[arg(long)]
    no_children: bool,

    /// Print the call tree: any of graph|fractal|flat|folded|none, a threshold in percent, a limit
    /// on branches, caller|callee and percent|period|count, between commas
    #[arg(short = 'g', long, value_name = "HOW", num_args = 0..=1)]
    #[arg(default_missing_value = "graph", value_parser = call_graph::parse)]
    call_graph: Option<call_graph::Spec>,

    /// The same as -g caller
    #[arg(short = 'G', long, hide = true)]
    inverted: bool,

    /// Follow the call tree for N levels [default: all callees, or 127 callers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_stack: Option<u32>,

    /// List every row with this share or more; 0 lists all
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    percent_limit: Option<f64>,

    /// Add the number of samples to each share
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Add the event's count to each share
    #[arg(long)]
    show_total_period: bool,

    /// Do not shorten names to fit the line
    #[arg(long, conflicts_with = "short_names")]
    full_names: bool,

    #[command(flatten)]
    notation: notation::Args,

    #[command(flatten)]
    files: annotate::FileArgs,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Key {
    Comm,
    Pid,
    Tid,
    Dso,
    #[value(alias = "symbol")]
    Sym,
    Srcline,
}

impl From<Key> for SortKey {
    fn from(key: Key) -> Self {
        match key {
            Key::Comm => Self::Comm,
            Key::Pid => Self::Pid,
            Key::Tid => Self::Tid,
            Key::Dso => Self::Library,
            Key::Sym => Self::Symbol,
            Key::Srcline => Self::SourceLine,
        }
    }
}

impl Args {
    pub fn run(mut self) -> Result<()> {
        if let Some(file) = self.call_graph.as_mut().and_then(|spec| spec.file.take()) {
            ensure!(self.input.take_file(&file), "`{}` is not a value of -g", file.display());
        }
        // Scripts rely on a Callgrind file's own events and calls.
        self.input.no_recording |= self.json;
        let may_interact = !self.wants_text(&self.options()) && interactive::is_possible();
        // The interactive report weighs by itself, since a key changes that.
        let weighting = may_interact.then(|| take(&mut self.input.weighting).resolve()).flatten();
        let profile = self.input.load()?;
        let mut shown = Cow::Borrowed(&profile);
        if let Some(weighting) = weighting {
            weighting.apply(shown.to_mut()).map_err(|source| Error::Weigh { weighting, source })?;
        }
        let code = self.filter.code(&shown);
        let mut filter = self.filter.resolve(&shown)?;
        // Callgrind has up to twenty events, which no line has room for.
        if profile.graph.is_some() && filter.events.is_empty() && !self.json {
            filter = filter.for_one_event(&profile);
        }
        let selection = progress::during("filtering", || filter::Args::apply(&filter, &code))?;
        let files = self.files.resolve(self.input.finder())?;
        let options = Options { sources: files.sources.clone(), ..self.options() };
        if may_interact && !selection.is_empty() {
            drop(selection);
            drop(shown);
            let settings = Settings {
                filter,
                weighting,
                inlining: self.filter.inlining(),
                project: self.filter.project,
                notation: options.notation,
                by_total: self.children,
                files,
            };
            return Ok(interactive::run(profile, &settings, None)?);
        }
        let mut text = Vec::new();
        let write = if self.json { report::json::write } else { report::write };
        progress::during("adding up", || write(&mut text, &selection, &options))?;
        io::stdout().write_all(&text)?;
        // Freeing each name would take a tenth as long as the report did.
        std::mem::forget(selection);
        std::mem::forget(code);
        drop(shown);
        std::mem::forget(profile);
        Ok(())
    }

    fn wants_text(&self, options: &Options) -> bool {
        let shapes_text =
            options.sort.is_some() || options.calls.is_some() || options.percent_limit.is_some();
        let adds_text = options.show_samples || options.show_weights || self.full_names;
        self.stdio || self.json || self.no_children || shapes_text || adds_text
    }

    fn options(&self) -> Options {
        let wants_tree = self.call_graph.is_some() || self.inverted || self.max_stack.is_some();
        let spec = self.call_graph.clone().unwrap_or_default();
        Options {
            sort: self.sort.as_ref().map(|keys| keys.iter().map(|&key| key.into()).collect()),
            children: match (self.children, self.no_children) {
                (true, _) => Children::SortedBy,
                (_, true) => Children::Hidden,
                _ => Children::Shown,
            },
            percent_limit: self.percent_limit,
            calls: wants_tree.then(|| self.calls(&spec)),
            show_samples: self.show_nr_samples || spec.show_samples,
            show_weights: self.show_total_period || spec.show_weights,
            width: (!self.full_names).then(notation::width),
            notation: self.notation.resolve(),
            ..Options::default()
        }
    }

    fn calls(&self, spec: &call_graph::Spec) -> Calls {
        let upward = self.no_children && !self.inverted;
        let direction =
            spec.direction.unwrap_or(if upward { Direction::BottomUp } else { Direction::TopDown });
        let depth = if direction == Direction::BottomUp { DEFAULT_CALLERS } else { usize::MAX };
        Calls {
            layout: spec.layout.unwrap_or(Layout::Graph),
            direction,
            threshold: spec.threshold.or(self.percent_limit).unwrap_or(DEFAULT_THRESHOLD),
            depth: self.max_stack.map_or(depth, |depth| depth as usize),
            breadth: spec.breadth.unwrap_or(usize::MAX),
        }
    }
}
