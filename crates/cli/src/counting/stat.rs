//! `rprof stat`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rprof_sampler::live::{Counted, StatSession, Target};
use rprof_sampler::spec::EventSpec;
use rprof_stat::{Layout, Measured, rows};

use super::topdown::TopdownFlag;
use crate::messages::say;
use crate::recording::flags::{self, TargetFlags};
use crate::recording::signals::{Signals, Stop};

const USUAL: &str = "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,\
                     branches,branch-misses";

/// What each -d adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// Count a program's events, as `perf stat` does
#[derive(clap::Args)]
#[command(args_override_self = true)]
#[command(override_usage = "rprof stat [OPTIONS] [--] COMMAND [ARGS]...\n       \
                            rprof stat [OPTIONS] -p PID [-- sleep SECONDS]")]
pub struct Args {
    /// Events to count, as `rprof list` names them [default: time, cycles, instructions, branches]
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,

    /// Count the caches too; twice for the TLBs, and three times for prefetches
    #[arg(short, long, action = clap::ArgAction::Count)]
    detailed: u8,

    #[command(flatten)]
    topdown: TopdownFlag,

    /// Run the command N times, and give the mean and its standard error
    #[arg(short, long, value_name = "N", default_value_t = 1, requires = "command")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,

    /// Print the counts of each interval: milliseconds, or a time such as 2s
    #[arg(short = 'I', long = "interval-print", value_name = "TIME", conflicts_with = "repeat")]
    #[arg(value_parser = flags::milliseconds)]
    interval: Option<Duration>,

    /// Print a line of fields for each event, with this between them
    #[arg(short = 'x', long = "field-separator", value_name = "TEXT")]
    separator: Option<String>,

    /// Print a line of JSON for each event
    #[arg(short, long, alias = "json-output", conflicts_with = "separator")]
    json: bool,

    /// Write to a file, and not to standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Add to that file
    #[arg(long, requires = "output")]
    append: bool,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    inherit: flags::InheritFlag,
}

/// One run of the target.
struct Outcome {
    subject: String,
    measured: Measured,
    status: ExitCode,
    was_stopped: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let shortest = Duration::from_millis(1);
        ensure!(self.interval.is_none_or(|it| it >= shortest), "the shortest interval is 1 ms");
        let mut signals = Signals::catch()?;
        let is_usual = self.events.is_empty() && !self.topdown.is_given;
        let mut lists = if is_usual { vec![USUAL.into()] } else { self.events.clone() };
        lists.extend(DETAILS.iter().take(self.detailed.into()).map(|&list| list.into()));
        let mut specs = flags::events(&lists)?;
        specs.extend(self.topdown.counted(&self.target.clone().resolve()?)?);
        let mut out = Output::open(&self)?;

        let mut runs = Vec::new();
        let last = loop {
            let outcome = self.measure(&specs, &mut signals, &mut out)?;
            runs.push(outcome.measured.clone());
            if outcome.was_stopped || runs.len() == self.repeat as usize {
                break outcome;
            }
        };
        if self.interval.is_none() {
            out.write(&self.layout().totals(&last.subject, &rows(&specs, &runs), &runs))?;
        }
        if self.layout() == Layout::Table && last.measured.counted.contains(&Counted::Forbidden) {
            say(
                "events within the kernel are counted only for root, or with kernel.perf_event_paranoid below 2",
            );
        }
        Ok(last.status)
    }

    fn layout(&self) -> Layout<'_> {
        match self.separator.as_deref() {
            Some(r"\t") => Layout::Fields("\t"),
            Some(separator) => Layout::Fields(separator),
            None if self.json => Layout::Json,
            None => Layout::Table,
        }
    }

    fn measure(
        &self,
        specs: &[EventSpec],
        signals: &mut Signals,
        out: &mut Output,
    ) -> Result<Outcome> {
        let target = self.target.clone().resolve()?;
        let (is_launched, used_before) = (matches!(target, Target::Command(_)), children_times()?);
        let (mut stat, child) = StatSession::start(target, specs, self.inherit.no_inherit)?;
        signals.pass_on_to(child.as_ref(), false);
        let read = |stat: &StatSession| Measured {
            elapsed: stat.elapsed(),
            counted: stat.read(),
            cpu_times: None,
        };
        let (mut previous, mut due) = (None, self.interval.unwrap_or(Duration::MAX));
        let (mut measured, stop): (Measured, Option<Stop>) = loop {
            let is_gone = stat.wait(signals.as_fd(), due.saturating_sub(stat.elapsed()));
            let stop = signals.received();
            let is_over = is_gone || stop.is_some();
            if !is_over && stat.elapsed() < due {
                continue;
            }
            let now = read(&stat);
            if let Some(interval) = self.interval {
                let rows = rows(specs, &[now.since(previous.as_ref())]);
                out.write(&self.layout().interval(now.elapsed, &rows, previous.is_none()))?;
                let passed = now.elapsed.as_nanos() / interval.as_nanos();
                due = interval.saturating_mul(u32::try_from(passed + 1).unwrap_or(u32::MAX));
            }
            if is_over {
                break (now, stop);
            }
            previous = Some(now);
        };
        let status = child.map(|child| signals.wait_for(child, stop)).transpose()?;
        let used = children_times()?;
        measured.cpu_times = is_launched.then(|| [0, 1].map(|it| used[it] - used_before[it]));
        let (status, was_stopped) = (status.unwrap_or(ExitCode::SUCCESS), stop.is_some());
        Ok(Outcome { subject: stat.subject, measured, status, was_stopped })
    }
}

/// The user and system time of the children that have been waited for.
fn children_times() -> Result<[Duration; 2]> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let times = [usage.user_time(), usage.system_time()];
    Ok(times.map(|time| Duration::from_micros(time.num_microseconds() as u64)))
}

/// A file is opened before the target runs, and emptied only when there is something to write.
struct Output {
    file: Option<File>,
    is_stale: bool,
}

impl Output {
    fn open(args: &Args) -> Result<Output> {
        let path = args.output.as_deref().filter(|path| *path != "-");
        let file = path.map(crate::reading::output::append).transpose()?;
        let is_regular = |file: &File| file.metadata().is_ok_and(|it| it.is_file());
        Ok(Output { is_stale: !args.append && file.as_ref().is_some_and(is_regular), file })
    }

    fn write(&mut self, text: &str) -> Result<()> {
        let Some(file) = &mut self.file else {
            return Ok(io::stderr().write_all(text.as_bytes())?);
        };
        if std::mem::take(&mut self.is_stale) {
            file.set_len(0)?;
        }
        file.write_all(text.as_bytes()).context("cannot write the counts")
    }
}
