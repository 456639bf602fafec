//! The flags that choose samples.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rprof_profile::analysis::{Code, Cycles, Filter, Inlining, Pattern, Project, Selection, plain};
use rprof_profile::{Profile, RUNNING, WAITING};
use rprof_text::numbers::precise_duration;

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

// With these names, clap takes a list for one value of a flag that may be repeated.
type Names = Vec<Pattern>;
type Spans = Vec<Range<Moment>>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Moment {
    Seconds(f64),
    Percent(f64),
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
        ensure!(
            self.slower_than.is_none() || !profile.timed_calls.is_empty(),
            "no call was timed: record with --time-calls=FUNCTION"
        );
        ensure!(
            !self.no_idle || profile.run.off_cpu || profile.weighting.is_some(),
            "--no-idle leaves out waits, and there are none: record with --off-cpu"
        );
        let (start, duration) = (profile.run.clock_start, profile.status.duration);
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
            let [length, start] = [duration, profile.run.clock_start].map(|it| it as f64 / 1e9);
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

/// In nanoseconds since the start of `recording`, which is on CLOCK_MONOTONIC. A span is on that clock
/// too if it could not be meant otherwise.
fn in_recording(span: &Range<Moment>, recording: Range<u64>) -> Range<u64> {
    let duration = recording.end - recording.start;
    let (start, end) = (span.start.of(duration), span.end.of(duration));
    let is_monotonic = match start {
        0 => end > duration && recording.contains(&end),
        _ => start > duration && start < recording.end && end > recording.start,
    };
    let origin = if is_monotonic { recording.start } else { 0 };
    start.saturating_sub(origin)..end - origin
}

impl Moment {
    fn of(self, duration: u64) -> u64 {
        match self {
            Moment::Seconds(seconds) => (seconds * 1e9).round() as u64,
            // A recording that was cut short may have samples after its last known duration.
            Moment::Percent(100.0..) => u64::MAX,
            Moment::Percent(percent) => (duration as f64 * percent / 100.0).round() as u64,
        }
    }
}

pub fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| format!("`{text}` is not a percentage from 0 to 100"))
}

fn project(directory: &str) -> Result<Project> {
    if directory.is_empty() {
        return Ok(Project::Guessed);
    }
    // It need not exist: the program may have been built on another machine.
    let path = std::fs::canonicalize(directory).or_else(|_| std::path::absolute(directory));
    Ok(Project::Under(path.context("it is no directory")?.to_string_lossy().into_owned()))
}

/// Splits at commas, but not at those within a name such as `f<int, int>(char, char)`.
fn names(list: &str) -> Result<Names, Infallible> {
    let mut depth = 0_usize;
    let ends_name = |character| {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    };
    Ok(list.split(ends_name).map(|name| name.trim().into()).collect())
}

/// As in perf, commas part spans in percent, and spaces part spans in seconds.
fn spans(text: &str) -> Result<Spans, String> {
    let spans: Option<Spans> = if text.contains('%') {
        text.split(',').map(|span| percent_span(span.trim())).collect()
    } else {
        text.split_whitespace().map(seconds_span).collect()
    };
    match spans {
        Some(spans) if spans.iter().any(Range::is_empty) => {
            Err("a span must end after it starts".into())
        }
        Some(spans) if !spans.is_empty() => Ok(spans),
        _ => Err("expected START,STOP in seconds, or a form such as 0%-10% or 10%/2".into()),
    }
}

fn seconds_span(text: &str) -> Option<Range<Moment>> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let seconds = |text: &str, default| match text {
        "" => Some(Moment::Seconds(default)),
        _ => text.parse().ok().filter(|&seconds| seconds >= 0.0).map(Moment::Seconds),
    };
    Some(seconds(start, 0.0)?..seconds(stop, f64::INFINITY)?)
}

fn percent_span(text: &str) -> Option<Range<Moment>> {
    let percent = |text: &str| percentage(text.strip_suffix('%')?).ok();
    let (start, stop) = match text.split_once('-') {
        Some((start, stop)) => (percent(start)?, percent(stop)?),
        None => {
            let (size, slice) = text.split_once('/').unwrap_or((text, "1"));
            let (size, before) = (percent(size)?, slice.parse::<u32>().ok()?.checked_sub(1)?);
            (size * f64::from(before), size * (f64::from(before) + 1.0))
        }
    };
    Some(Moment::Percent(start)..Moment::Percent(stop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_within_a_name_do_not_split_it() {
        let expected = ["f<int, int>(char, char)", "A::operator->", "g"].map(Pattern::from);
        assert_eq!(names("f<int, int>(char, char),A::operator->, g").unwrap(), expected);
    }

    #[test]
    fn a_time_past_the_end_may_be_on_the_monotonic_clock() {
        let seconds = |text| {
            let span = in_recording(&spans(text).unwrap()[0], 500_000_000_000..510_000_000_000);
            [span.start, span.end].map(|it| (it / 1_000_000_000).min(999))
        };
        assert_eq!(
            ["502,503", "490,503", ",503", "502,"].map(seconds),
            [[2, 3], [0, 3], [0, 3], [2, 999]]
        );
        assert_eq!(
            ["2,3", "2,503", "20,30", "600,700"].map(seconds),
            [[2, 3], [2, 503], [20, 30], [600, 700]]
        );
    }

    #[test]
    fn times_are_spelled_as_in_perf() {
        let tenths = |text| {
            let tenth = |moment: Moment| (moment.of(10_000_000_000) / 100_000_000).min(999);
            spans(text).unwrap().iter().map(|s| (tenth(s.start), tenth(s.end))).collect::<Vec<_>>()
        };
        assert_eq!(tenths("1.5,3 ,1 8,"), [(15, 30), (0, 10), (80, 999)]);
        assert_eq!(tenths("10%/2,30%-45%,5%,50%/2"), [(10, 20), (30, 45), (0, 5), (50, 999)]);
        for bad in ["", "3,1", "-1,2", "x", "NaN,", "10%/0", "0%-200%", "10%-5"] {
            assert!(spans(bad).is_err(), "{bad}");
        }
    }
}
