//! The flags that choose samples.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rprof_profile::analysis::{Code, Cycles, Filter, Inlining, Pattern, Project, Selection, plain};
use rprof_profile::{Profile, RUNNING, WAITING};
use rprof_text::numbers::precise_duration;

use super::values::{Names, Spans, in_recording, names, spans};
use crate::messages::warn;
use crate::recording::flags;

#[derive(clap::Args)]
#[group(id = "filter_flags")]
#[command(next_help_heading = "Filters (lists take commas; names take * and ?)")]
pub struct Args {
    /// Keep these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<u32>,

    /// Keep these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<u32>,

    /// Keep the threads and processes with these names
    #[arg(short, long, value_name = "NAMES", alias = "comm", value_parser = names)]
    comms: Vec<Names>,

    /// Keep the samples that landed in these libraries
    #[arg(short, long, value_name = "NAMES", alias = "dso", value_parser = names)]
    dsos: Vec<Names>,

    /// Keep the samples in these functions and in what they call
    #[arg(short = 'S', long, value_name = "NAMES", alias = "symbol", value_parser = names)]
    symbols: Vec<Names>,

    /// Leave out these threads and processes, and these functions with what they call
    #[arg(short = 'x', long, value_name = "NAMES", value_parser = names)]
    exclude: Vec<Names>,

    /// Leave out the time in which threads only wait for work
    #[arg(long)]
    no_idle: bool,

    /// Keep what happened within the calls of --time-calls that took longer: milliseconds, or a time
    /// such as 200us
    #[arg(long, value_name = "TIME", value_parser = flags::milliseconds)]
    slower_than: Option<Duration>,

    /// Keep a time: seconds into the recording or on CLOCK_MONOTONIC (1.5,3 or 1.5, or ,3), a part of
    /// it (0%-10%), or its second tenth (10%/2)
    #[arg(long, value_name = "SPANS", value_parser = spans)]
    time: Vec<Spans>,

    /// Keep these events
    #[arg(short, long, value_name = "NAMES", value_parser = names)]
    event: Vec<Names>,

    /// Count inlined functions as part of the function that holds them
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,

    #[arg(long, hide = true)]
    inline: bool,

    /// Show only this project's functions, and give them the cost of what else they call. The
    /// project is the code in DIR, or else all but the system's and packages'
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_parser = project)]
    pub project: Option<Project>,

    /// For a Callgrind file: add up the calls within cycles, though that counts costs twice
    #[arg(long)]
    no_cycles: bool,
}

impl Args {
    pub fn code<'p>(&self, profile: &'p Profile) -> Code<'p> {
        Code::of_project(profile, self.inlining(), self.project.as_ref())
    }

    pub fn inlining(&self) -> Inlining {
        if self.no_inline { Inlining::Hidden } else { Inlining::Shown }
    }

    /// The process that the output is about, if the filter says so.
    pub fn only_pid(&self) -> Option<u32> {
        <[u32; 1]>::try_from(&self.pid[..]).ok().map(|[pid]| pid)
    }

    pub fn names_events(&self) -> bool {
        !self.event.is_empty()
    }

    /// Whether it names one of the events that make up wall-clock time.
    pub fn wants_split(&self) -> bool {
        self.event.concat().iter().any(|name| [RUNNING, WAITING].map(Pattern::from).contains(name))
    }

    pub fn resolve(&self, profile: &Profile) -> Result<Filter> {
        let has_clock = profile.graph.is_none();
        ensure!(has_clock || self.time.is_empty(), "a Callgrind file has no times: use --part");
        if self.slower_than.is_some() && profile.timed_calls.is_empty() {
            let usual = || "no call was timed: record with --time-calls=FUNCTION".to_owned();
            anyhow::bail!(rprof_text::quality::untimed(profile).unwrap_or_else(usual));
        }
        ensure!(
            !self.no_idle || profile.run.off_cpu || profile.weighting.is_some(),
            "--no-idle leaves out waits, and there are none: record with --off-cpu"
        );
        let (start, duration) = (profile.run.target_clock_start(), profile.status.duration);
        let in_nanoseconds = |span| in_recording(span, start..start.saturating_add(duration));
        Ok(Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            comms: self.comms.concat(),
            libraries: self.dsos.concat(),
            symbols: self.symbols.concat(),
            times: self.time.iter().flatten().map(in_nanoseconds).collect(),
            events: self.event.concat(),
            excluded: self.exclude.concat(),
            without_idle: self.no_idle,
            state: None,
            slower_than: self.slower_than.map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX)),
            cycles: if self.no_cycles { Cycles::Ignored } else { Cycles::Detected },
        })
    }

    /// Fails if the filter keeps nothing.
    pub fn select<'a>(&self, code: &'a Code) -> Result<Selection<'a>> {
        Self::apply(&self.resolve(code.profile())?, code)
    }

    /// The same for a view that has room for one event.
    pub fn select_one_event<'a>(&self, code: &'a Code) -> Result<Selection<'a>> {
        Self::apply(&self.resolve(code.profile())?.for_one_event(code.profile()), code)
    }

    /// The same for a filter that has been resolved.
    pub fn apply<'a>(filter: &Filter, code: &'a Code) -> Result<Selection<'a>> {
        let (profile, selection) = (code.profile(), Selection::new(code, filter));
        let duration = profile.status.duration;
        let mut reasons: Vec<String> =
            filter.mismatches(code).iter().map(|m| m.to_string()).collect();
        if !selection.is_empty() || profile.samples.is_empty() {
            reasons.iter().for_each(warn);
            return Ok(selection);
        }
        if filter.times.iter().any(|span| span.start >= duration) {
            let [length, start] =
                [duration, profile.run.target_clock_start()].map(|it| it as f64 / 1e9);
            reasons.push(format!(
                "the recording ends after {length:.3} s, and began at {start:.3} on CLOCK_MONOTONIC"
            ));
        }
        let slowest = profile.timed_calls.iter().map(|call| call.duration).max();
        if let Some(slowest) = slowest.filter(|&it| filter.slower_than >= Some(it)) {
            reasons.push(format!("the slowest call took {}", precise_duration(slowest as f64)));
        }
        if let [event] = *selection.events()
            && !profile.samples.iter().any(|sample| sample.event == event)
        {
            reasons.push(format!("there are none of {}", plain(&profile.events[event].name)));
        }
        let colon = if reasons.is_empty() { "" } else { ": " };
        bail!("no sample matches the filter{colon}{}", reasons.join("; "))
    }
}

fn project(directory: &str) -> Result<Project> {
    if directory.is_empty() {
        return Ok(Project::Guessed);
    }
    // It need not exist: the program may have been built on another machine.
    let path = std::fs::canonicalize(directory).or_else(|_| std::path::absolute(directory));
    Ok(Project::Under(path.context("it is no directory")?.to_string_lossy().into_owned()))
}
