//! `rprof diff`.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rprof_convert::flamegraph;
use rprof_profile::analysis::{Selection, plain};
use rprof_profile::diff::{self, Comparison, Run, Scale};
use rprof_profile::merge::is_same_event;
use rprof_profile::{Event, Profile};
use rprof_text::change::regression;
use rprof_view::diff::Options;

use super::{filter, input, notation, output};
use crate::messages::{progress, say, warn};

/// Show what got slower or faster, and what is only noise
#[derive(clap::Args)]
pub struct Args {
    /// The earlier recording, or a folder of several runs [default: rprof.data.old]
    #[arg(value_name = "OLD", conflicts_with = "old")]
    old_path: Option<PathBuf>,

    /// The later one [default: rprof.data]
    #[arg(value_name = "NEW")]
    new_path: Option<PathBuf>,

    /// Several earlier runs
    #[arg(long, value_name = "FILE", num_args = 1..)]
    old: Vec<PathBuf>,

    /// Several later runs
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "new_path")]
    new: Vec<PathBuf>,

    /// Exit with 1 if the elapsed time, the total or a function grew by more than this, and by more than noise
    #[arg(long, value_name = "PERCENT", value_parser = growth)]
    fail_above: Option<f64>,

    /// Compare shares of the total, for recordings of different amounts of work
    #[arg(long)]
    shares: bool,

    /// Compare the cost for each call of FUNCTION, which --count-calls has counted
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["shares", "blame"])]
    per: Option<String>,

    #[command(flatten)]
    weighting: input::WeightingFlags,

    /// List total costs, which include callees, in place of self costs
    #[arg(long)]
    children: bool,

    /// List every function
    #[arg(long)]
    all: bool,

    /// Do not shorten names to fit the line
    #[arg(long)]
    full_names: bool,

    /// Print every function as JSON
    #[arg(long)]
    json: bool,

    /// Also write a differential flame graph
    #[arg(long)]
    flamegraph: bool,

    /// Where the flame graph goes, or - for standard output
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "rprof.diff.svg",
        requires = "flamegraph"
    )]
    output: PathBuf,

    #[command(flatten)]
    filter: filter::Args,
}

fn growth(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|&percent: &f64| percent >= 0.0);
    percent.ok_or_else(|| format!("`{text}` is not a percentage of 0 or more"))
}

/// The recordings of the old or the new program.
struct Side {
    name: String,
    paths: Vec<PathBuf>,
}

impl Side {
    fn new(several: &[PathBuf], one: Option<&PathBuf>, default: &str) -> Result<Self> {
        let mut given = Vec::from_iter(several.iter().chain(one).cloned());
        if given.is_empty() {
            let hint = "`rprof record` twice, or name the recordings to compare";
            ensure!(Path::new(default).exists(), "there is no {default} here: run {hint}");
            given.push(default.into());
        }
        let name =
            format!("{}{}", given[0].display(), if given.len() > 1 { " and others" } else { "" });
        let paths = given.iter().map(|path| recordings_at(path)).collect::<Result<Vec<_>>>()?;
        Ok(Self { name, paths: paths.concat() })
    }
}

/// A file, or the files in a folder but for hidden ones and those that `record` has replaced.
fn recordings_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let list = || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>();
    let mut paths: Vec<PathBuf> =
        list().with_context(|| format!("cannot read {}", path.display()))?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        path.is_file() && !name.starts_with(b".") && !name.ends_with(b".old")
    });
    ensure!(!paths.is_empty(), "there are no recordings in {}", path.display());
    paths.sort();
    Ok(paths)
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let old = Side::new(&self.old, self.old_path.as_ref(), "rprof.data.old")?;
        let new = Side::new(&self.new, self.new_path.as_ref(), "rprof.data")?;
        let paths: Vec<&Path> = old.paths.iter().chain(&new.paths).map(PathBuf::as_path).collect();
        // A server's waits depend on its load, so its cost for a call is what it runs.
        let split = self.filter.wants_split() || self.per.is_some() && !self.filter.names_events();
        let mut profiles = paths
            .iter()
            .map(|path| load(path, split, self.weighting))
            .collect::<Result<Vec<_>>>()?;
        progress::during("matching functions", || diff::align(&mut profiles, old.paths.len()));
        let codes = Vec::from_iter(profiles.iter().map(|profile| self.filter.code(profile)));
        let select = |(code, path): (_, &&Path)| {
            self.filter.select(code).with_context(|| format!("in {}", path.display()))
        };
        let selections = codes.iter().zip(&paths).map(select).collect::<Result<Vec<_>>>()?;
        let mut runs = runs_of_one_event(&selections, &paths)?;
        if let Some(name) = &self.per {
            for (run, path) in runs.iter_mut().zip(&paths) {
                run.calls = calls_of(name, run.selection)
                    .with_context(|| format!("in {}", path.display()))?;
            }
        }
        let (old_runs, new_runs) = runs.split_at(old.paths.len());
        let scale = match self.per {
            Some(_) => Scale::PerCall,
            None if self.shares => Scale::Shares,
            None => Scale::Absolute,
        };
        let comparison =
            progress::during("comparing", || Comparison::new(old_runs, new_runs, scale));

        if self.flamegraph {
            let title = format!("{} to {}", old.name, new.name);
            let is_estimated = profiles.iter().any(|profile| profile.graph.is_some());
            output::export(&self.output, &paths, "", |out| {
                flamegraph::write_diff(out, &title, &comparison, is_estimated)
            })?;
        }
        let printed = self.print(&comparison, [&old.name, &new.name]);
        // `rprof diff --fail-above=5 | head` must still fail.
        if let Some(percent) = self.fail_above.filter(|&it| comparison.fails_gate(it)) {
            explain_failure(&comparison, percent);
            return Ok(ExitCode::FAILURE);
        }
        Ok(printed.map(|()| ExitCode::SUCCESS)?)
    }

    fn print(&self, comparison: &Comparison, sides: [&str; 2]) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            let failed = self.fail_above.map(|it| comparison.fails_gate(it));
            writeln!(out, "{:#}", rprof_view::diff::json(comparison, failed))?;
        } else if self.output != Path::new("-") {
            let width = (!self.full_names).then(notation::width);
            let options = Options { sides, children: self.children, all: self.all, width };
            rprof_view::diff::write(&mut out, comparison, &options)?;
        }
        out.flush()
    }
}

fn calls_of(name: &str, selection: &Selection) -> Result<u64> {
    ensure!(!selection.code().profile().status.calls_missed, "some calls went uncounted");
    let calls = selection.calls_of(&name.into()).filter(|&calls| calls > 0);
    calls.with_context(|| {
        format!("no call of {0} was counted: record with --count-calls={0}", plain(name))
    })
}

fn load(path: &Path, split: bool, weighting: input::WeightingFlags) -> Result<Profile> {
    let mut input = input::Args::of(path, split);
    input.weighting = weighting;
    let profile = input.load()?;
    // It would pass any gate.
    ensure!(!profile.samples.is_empty(), "{} has no samples to compare", path.display());
    let lost = profile.status.tallies.iter().any(|tally| tally.lost + tally.throttled > 0);
    if lost || !profile.status.finished {
        warn(format!(
            "{} lacks some samples, so its costs are too low: see its report",
            path.display()
        ));
    }
    Ok(profile)
}

/// The first selected event that the last run has samples of, which the others must have sampled alike.
fn runs_of_one_event<'a>(selections: &'a [Selection<'a>], paths: &[&Path]) -> Result<Vec<Run<'a>>> {
    let events = |selection: &'a Selection| {
        selection.events().iter().map(|&id| &selection.code().profile().events[id])
    };
    let leading = |selection: &'a Selection| {
        events(selection).nth(selection.total().iter().position(|it| it.weight > 0).unwrap_or(0))
    };
    let wanted: &Event = selections.last().and_then(leading).context("there is no event")?;
    let last = paths[paths.len() - 1].display();
    let run = |(selection, path): (&'a Selection, &&Path)| {
        let (path, name) = (path.display(), plain(&wanted.name));
        let found = events(selection).enumerate().find(|(_, event)| is_same_event(event, wanted));
        let (column, event) = found.with_context(|| {
            let others = Vec::from_iter(events(selection).map(|event| plain(&event.name)));
            format!("{last} has {name}, and {path} has only {}", others.join(", "))
        })?;
        if event.user_only != wanted.user_only {
            warn(format!("only one of {path} and {last} has the cost in the kernel"));
        }
        let run = Run { selection, column, calls: 1 };
        ensure!(
            run.can_be_judged(),
            "{path} was sampled, and its numbers of samples are missing or filtered out: \
             compare the recordings"
        );
        Ok(run)
    };
    selections.iter().zip(paths).map(run).collect()
}

fn explain_failure(comparison: &Comparison, percent: f64) {
    if let Some(status) = comparison.new_failure() {
        say(format!("a new run failed with status {status}, and no old one did"));
    }
    for (subject, change) in comparison.regressions(percent) {
        say(regression(comparison, subject, &change, percent));
    }
}
