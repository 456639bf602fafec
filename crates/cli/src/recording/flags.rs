//! The flags that say what to sample, and how. They keep perf's spelling.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rprof_profile::{Rate, Unwinding};
use rprof_sampler::live::{
    DEFAULT_FREQUENCY, MAX_STACK_COPY, Options, SystemWide, Target, processes_named,
};
use rprof_sampler::spec::{self, EventSpec};

use super::inherited;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Target")]
#[group(required = true, multiple = true)]
pub struct TargetFlags {
    /// Attach to running processes and their descendants: ids, as `pgrep` prints them, or names
    #[arg(short, long = "pid", value_name = "PID|NAME", value_delimiter = ',')]
    pids: Vec<String>,

    /// Attach to running threads
    #[arg(short, long = "tid", value_name = "TID", value_delimiter = ',')]
    tids: Vec<u32>,

    /// Watch every process, on all CPUs
    #[arg(short, long, conflicts_with_all = ["pids", "tids"])]
    all_cpus: bool,

    /// Watch every process on these CPUs, such as 0-3,8
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = cpus)]
    #[arg(conflicts_with_all = ["pids", "tids"])]
    cpus: Option<Cpus>,

    /// Watch only the processes in this cgroup and below it
    #[arg(short = 'G', long, value_name = "NAME", conflicts_with_all = ["pids", "tids"])]
    cgroup: Option<PathBuf>,

    /// The command to profile. After another target it only sets the time, as in `-- sleep 5`
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// How far a target extends. It is apart from [`TargetFlags`], since it is no target by itself.
#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Target")]
pub struct InheritFlag {
    /// Leave out child processes, and keep to the command or the ids given
    #[arg(long, conflicts_with_all = ["all_cpus", "cpus", "cgroup"])]
    pub no_inherit: bool,
}

// With this name, clap takes a list for one value.
type Cpus = Vec<u32>;

impl TargetFlags {
    pub fn resolve(self) -> anyhow::Result<Target> {
        let Self { pids, tids, all_cpus, cpus, cgroup, command } = self;
        let pids = pids.iter().map(|it| processes(it)).collect::<Result<Vec<_>, _>>()?.concat();
        let command =
            command.split_first().map(|(program, rest)| inherited::command(program, rest));
        Ok(match command {
            timer if all_cpus || cpus.is_some() || cgroup.is_some() => {
                Target::SystemWide { wide: SystemWide { cpus, cgroup }, timer }
            }
            Some(command) if pids.is_empty() && tids.is_empty() => Target::Command(command),
            timer => Target::Running { pids, tids, timer },
        })
    }
}

fn processes(text: &str) -> anyhow::Result<Vec<u32>> {
    ensure!(!text.trim().is_empty(), "-p got an empty list: if pgrep made it, nothing matched");
    let ids: Result<Vec<u32>, _> = text.split_whitespace().map(str::parse).collect();
    Ok(ids.or_else(|_| processes_named(text))?)
}

/// Joins the numbers after `-p`, which an unquoted `$(pgrep NAME)` leaves as several words.
/// `command` is the subcommand's definition.
pub fn join_pids(words: &mut Vec<OsString>, command: &clap::Command) {
    let is_number = |word: &OsString| word.to_str().is_some_and(|it| it.parse::<u32>().is_ok());
    let valued = || {
        command
            .get_arguments()
            .filter(|it| it.get_action().takes_values() && !it.is_require_equals_set())
    };
    let takes_next = |word: &str| match word.strip_prefix("--") {
        Some(long) => valued().any(|flag| flag.get_long() == Some(long)),
        // The rest of the word is the value of its first letter that takes one.
        None => {
            word.find(|letter| valued().any(|it| it.get_short() == Some(letter)))
                == Some(word.len() - 1)
        }
    };
    // The flags end where the command begins, whose words are its own.
    let mut index = 2;
    while let Some(flag) =
        words.get(index).and_then(|it| it.to_str()).filter(|it| it.starts_with('-') && *it != "--")
    {
        let is_pid = matches!(flag, "-p" | "--pid");
        index += 1 + usize::from(takes_next(flag));
        while is_pid && words.get(index).is_some_and(is_number) {
            let pid = words.remove(index);
            words[index - 1].extend([",".as_ref(), &*pid]);
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingFlags {
    /// Events to sample, as `rprof list` names them [default: $RPROF_EVENT, else cycles, or cpu-clock without hardware counters]
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,

    /// Samples a second of running time, or `max` [default: 999, and every hit of a tracepoint]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    freq: Option<u64>,

    /// Sample once in this many events, in place of a frequency
    #[arg(short, long, value_name = "N", conflicts_with = "freq")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,

    /// Record where threads are blocked too, and so wall-clock time
    #[arg(long, conflicts_with = "cpus")]
    pub off_cpu: bool,

    /// Record call stacks, as is done anyway
    #[arg(short = 'g')]
    _stacks: bool,

    /// How to find callers: auto, dwarf[,BYTES], fp or none
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = call_graph)]
    call_graph: (Unwinding, Option<u32>),

    /// Ring buffer for each CPU, in pages or with a unit (16M) [default: to suit the frequency]
    #[arg(short, long, value_name = "SIZE", value_parser = ring_size)]
    mmap_pages: Option<usize>,
}

impl SamplingFlags {
    pub fn resolve(self, paused: bool) -> anyhow::Result<Options> {
        let rate = self.count.map(Rate::Period).or(self.freq.map(Rate::Frequency));
        let mut events = match std::env::var("RPROF_EVENT") {
            Ok(usual) if !usual.is_empty() && self.events.is_empty() && !self.off_cpu => {
                spec::parse(&usual).context("cannot use RPROF_EVENT")?
            }
            _ => events(&self.events)?,
        };
        for event in &mut events {
            ensure!(event.tool.is_none(), "only `rprof stat` measures {}", event.name);
            if rate.is_none() && event.is_traced() {
                event.rate.get_or_insert(Rate::Period(1));
            }
        }
        let (unwinding, stack_copy) = self.call_graph;
        Ok(Options {
            events,
            rate: rate.unwrap_or(Rate::Frequency(DEFAULT_FREQUENCY)),
            unwinding,
            stack_copy,
            ring_size: self.mmap_pages,
            paused,
            off_cpu: self.off_cpu,
            limits_memory: true,
            exits_afterwards: true,
            ..Options::default()
        })
    }
}

/// Reads the arguments of `-e`.
pub fn events(lists: &[String]) -> Result<Vec<EventSpec>, spec::Error> {
    Ok(lists.iter().map(|list| spec::parse(list)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn cpus(text: &str) -> anyhow::Result<Cpus> {
    spec::number_list(text).context("expected a list such as 0-3,8")
}

fn frequency(text: &str) -> anyhow::Result<u64> {
    let frequency = if text == "max" { u64::MAX } else { text.parse()? };
    ensure!(frequency > 0, "it must be at least 1");
    Ok(frequency)
}

fn call_graph(text: &str) -> anyhow::Result<(Unwinding, Option<u32>)> {
    let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size)));
    let unwinding = match (mode, size) {
        ("auto", _) => Unwinding::Auto,
        ("dwarf", _) => Unwinding::Dwarf,
        ("fp", None) => Unwinding::FramePointer,
        ("none" | "no", None) => Unwinding::None,
        _ => bail!("the modes are auto, dwarf, dwarf,BYTES, fp and none"),
    };
    let size = size.map(str::parse::<u32>).transpose().context("the size is not a number")?;
    let range = 1..=MAX_STACK_COPY;
    ensure!(size.is_none_or(|size| range.contains(&size)), "the size must be 1 to {}", range.end());
    Ok((unwinding, size.map(|size| size.next_multiple_of(8))))
}

/// A bare number is pages.
fn ring_size(text: &str) -> anyhow::Result<usize> {
    let pages = text.parse::<u64>().ok().map(|pages| pages.saturating_mul(4096));
    let Some(size) = pages.or_else(|| size(&text.to_ascii_uppercase())) else {
        bail!("give a number of pages, or a size: the units are B, K, M and G");
    };
    ensure!((1..=1 << 30).contains(&size), "it must be 1 page to 1G");
    Ok(size as usize)
}

/// In bytes, as perf writes it.
pub fn size(text: &str) -> Option<u64> {
    let in_unit = |(unit, bits): (&str, u32)| {
        Some(text.strip_suffix(unit)?.parse::<u64>().ok()?.saturating_mul(1 << bits))
    };
    [("B", 0), ("K", 10), ("M", 20), ("G", 30)].into_iter().find_map(in_unit)
}

/// A bare number is seconds.
pub fn seconds(text: &str) -> anyhow::Result<Duration> {
    duration(text, 1.0)
}

/// A bare number is milliseconds.
pub fn milliseconds(text: &str) -> anyhow::Result<Duration> {
    duration(text, 1e-3)
}

fn duration(text: &str, unit: f64) -> anyhow::Result<Duration> {
    Ok(match text.parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number * unit)?,
        Err(_) => humantime::parse_duration(text)?,
    })
}
