//! `rprof convert`.

mod callgrind;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use rprof_convert::{dot, firefox, flamegraph, folded, html, pprof};
use rprof_profile::Profile;
use rprof_profile::analysis::{Code, Selection, plain};
use rprof_profile::parallel::join;
use rprof_text::numbers::counted;

use super::output::{self, Output};
use super::values::percentage;
use super::{filter, input};
use crate::messages::{say, warn};

/// As in gprof2dot.
const DOT_THRESHOLDS: dot::Thresholds = dot::Thresholds { node: 0.5, edge: 0.1 };

const NOT_HTML: [&str; 6] = ["flamegraph", "callgrind", "dot", "pprof", "firefox", "folded"];

/// Write a recording as a web page, a picture, or for another tool
#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output [default: see the format]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Write a Callgrind file for each thread, or begin each folded stack with its thread
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(default_value = "no", default_missing_value = "yes")]
    #[arg(conflicts_with_all = ["html", "flamegraph", "dot", "pprof", "firefox"])]
    separate_threads: bool,

    /// Leave out functions under this share [default: 0.5 for --dot, 0.02 for --flamegraph]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    #[arg(conflicts_with_all = ["html", "callgrind", "pprof", "firefox", "folded"])]
    node_thres: Option<f64>,

    /// Leave the calls under this share out of --dot [default: 0.1]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    #[arg(conflicts_with_all = ["html", "flamegraph", "callgrind", "pprof", "firefox", "folded"])]
    edge_thres: Option<f64>,

    /// Leave source code out of --html
    #[arg(long, conflicts_with_all = NOT_HTML)]
    no_source: bool,

    /// Look for the source files of --html in DIR first
    #[arg(long, value_name = "DIR", conflicts_with_all = NOT_HTML)]
    source_dir: Vec<PathBuf>,

    /// Let --html quote any file that the profile names, and not only source code
    #[arg(long, conflicts_with_all = NOT_HTML)]
    trust_paths: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    callgrind: callgrind::Flags,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Formats")]
struct Format {
    /// A viewer in one file, which needs no network [rprof.html]
    #[arg(long)]
    html: bool,

    /// A flame graph that a browser can zoom and search [rprof.svg]
    #[arg(long)]
    flamegraph: bool,

    /// For KCachegrind, callgrind_annotate, gprof2dot and Qt Creator [callgrind.out.PID]
    #[arg(long)]
    callgrind: bool,

    /// A call graph for Graphviz [standard output]
    #[arg(long)]
    dot: bool,

    /// For `go tool pprof` [rprof.pb.gz]
    #[arg(long)]
    pprof: bool,

    /// For the Firefox Profiler [rprof.json.gz]
    #[arg(long)]
    firefox: bool,

    /// A line for each stack, for flame graph tools [standard output]
    #[arg(long)]
    folded: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Format { html, flamegraph, callgrind, dot, pprof, firefox, .. } = self.format;
        if let Some(path) = self.output.as_deref().filter(|_| pprof || firefox) {
            output::refuse_terminal(path)?;
        }
        // The page adds up running and waiting time by itself, and so can tell them apart.
        let shows_waits = html && !self.filter.names_events();
        let mut profile =
            if shows_waits { self.input.load_with_waits()? } else { self.input.load()? };
        if callgrind {
            return self.write_callgrind(profile);
        }
        let weighed = if html {
            html::weigh(&self.filter.resolve(&profile)?, &mut profile)
        } else {
            Vec::new()
        };
        let code = self.filter.code(&profile);
        let selection = &self.select(&code)?;
        if html {
            return self.write_page(selection, &weighed);
        }
        if pprof {
            return self.export("rprof.pb.gz", |out| pprof::write(out, selection));
        }
        if self.filter.resolve(&profile)?.selected_events(&profile).len() > 1 {
            let name = &profile.events[selection.events()[0]].name;
            warn(format!("the format holds one event; this is {name}, and --event picks another"));
        }
        if flamegraph {
            let threshold = self.node_thres.unwrap_or(flamegraph::DEFAULT_THRESHOLD);
            self.export("rprof.svg", |out| flamegraph::write(out, selection, threshold))
        } else if dot {
            let node = self.node_thres.unwrap_or(DOT_THRESHOLDS.node);
            let edge = self.edge_thres.unwrap_or(DOT_THRESHOLDS.edge);
            self.export("-", |out| dot::write(out, selection, dot::Thresholds { node, edge }))
        } else if firefox {
            self.export("rprof.json.gz", |out| firefox::write(out, selection))
        } else {
            self.export("-", |out| folded::write(out, selection, self.separate_threads))
        }
    }

    fn select<'a>(&self, code: &'a Code) -> Result<Selection<'a>> {
        let Format { html, flamegraph, callgrind, dot, pprof, .. } = self.format;
        let select = || match html || callgrind || pprof {
            true => self.filter.select(code),
            false => self.filter.select_one_event(code),
        };
        let warnings = || rprof_text::quality::warnings(code.profile());
        let (selection, warnings) = join(code.profile().samples.len(), select, warnings);
        let selection = selection?;
        // The pictures say so themselves.
        let needs_stacks = !(callgrind || dot) || selection.is_estimated();
        if code.profile().graph.is_some() && needs_stacks && !(html || flamegraph) {
            warn("a Callgrind file has no stacks, so these costs are estimated from its calls");
        }
        warnings.iter().for_each(warn);
        Ok(selection)
    }

    fn write_page(&self, selection: &Selection, weighed: &[Profile]) -> Result<()> {
        let codes = Vec::from_iter(weighed.iter().map(|profile| self.filter.code(profile)));
        let weighed =
            Vec::from_iter(codes.iter().map(|code| Selection::new(code, selection.filter())));
        let files =
            input::source_locator(&self.source_dir, &self.input.finder(), self.trust_paths)?;
        let files = (!self.no_source).then_some(&files);
        let mut quoted = BTreeSet::new();
        self.export("rprof.html", |out| {
            html::write(out, selection, &weighed, files).map(|it| quoted = it)
        })?;
        if !quoted.is_empty() {
            let (count, list) = (counted(quoted.len() as u64, "source file"), by_folder(&quoted));
            say(format_args!(
                "it quotes {count} near the lines with cost; --no-source leaves that out{list}"
            ));
        }
        Ok(())
    }

    fn export(
        &self,
        default: &str,
        contents: impl FnOnce(&mut Output) -> std::io::Result<()>,
    ) -> Result<()> {
        let path = self.output.as_deref().unwrap_or(Path::new(default));
        output::export(path, &[self.input.path()], "", contents)
    }
}

/// A line such as `  /src: a.c, b.c` for each folder, after a line break.
fn by_folder(paths: &BTreeSet<PathBuf>) -> String {
    let text = |path: Option<&std::ffi::OsStr>| {
        plain(&path.unwrap_or_default().to_string_lossy()).into_owned()
    };
    let mut folders: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for path in paths {
        let folder = text(path.parent().map(Path::as_os_str));
        folders.entry(folder).or_default().push(text(path.file_name()));
    }
    folders.iter().map(|(folder, names)| format!("\n  {folder}: {}", names.join(", "))).collect()
}
