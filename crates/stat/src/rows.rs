//! What `stat` says of each event: its mean over the runs, and the metric beside it.

use std::time::Duration;

use rprof_profile::Unit;
use rprof_profile::analysis::Ratio;
use rprof_sampler::live::{Counted, Reading};
use rprof_sampler::spec::{EventSpec, Tool};

/// One run, or one interval.
#[derive(Clone, Debug)]
pub struct Measured {
    pub elapsed: Duration,
    /// One for each event.
    pub counted: Vec<Counted>,
    /// User and system time, for a command that has ended.
    pub cpu_times: Option<[Duration; 2]>,
}

impl Measured {
    pub fn since(&self, earlier: Option<&Measured>) -> Measured {
        let mut change = self.clone();
        let Some(earlier) = earlier else { return change };
        change.elapsed -= earlier.elapsed;
        for pair in change.counted.iter_mut().zip(&earlier.counted) {
            if let (Counted::Read { reading, .. }, Counted::Read { reading: before, .. }) = pair {
                *reading = reading.since(before);
            }
        }
        change
    }

    /// Whether an event was counted without the kernel, though it did not ask for that.
    pub(crate) fn leaves_kernel_out(&self, index: usize) -> bool {
        matches!(self.counted[index], Counted::Read { user_only: true, .. })
    }

    pub(crate) fn of(&self, index: usize, spec: &EventSpec) -> Result<Reading, &'static str> {
        let whole = self.elapsed.as_nanos() as u64;
        let time = match (spec.tool, self.counted[index]) {
            (None, Counted::Unsupported) => return Err("<not supported>"),
            (None, Counted::Read { reading, .. }) if reading.running > 0 => return Ok(reading),
            (None, _) => None,
            (Some(Tool::Duration), _) => Some(self.elapsed),
            (Some(Tool::User), _) => self.cpu_times.map(|[user, _]| user),
            (Some(Tool::System), _) => self.cpu_times.map(|[_, system]| system),
        };
        let count = time.ok_or(NOT_COUNTED)?.as_nanos() as u64;
        Ok(Reading { count, lost: 0, available: whole, running: whole })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mean {
    pub value: f64,
    /// Its standard error, if there are several runs.
    pub error: Option<f64>,
}

impl Mean {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Mean {
        let count = values.clone().count() as f64;
        let value = values.clone().sum::<f64>() / count;
        let variance = values.map(|it| (it - value).powi(2)).sum::<f64>() / (count - 1.0);
        Mean { value, error: (count > 1.0).then(|| (variance / count).sqrt()) }
    }

    pub fn error_percent(&self) -> Option<f64> {
        self.error.map(|error| if error == 0.0 { 0.0 } else { 100.0 * error / self.value })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CounterRow {
    pub name: String,
    /// In `unit`, or else why there is none.
    pub count: Result<Mean, &'static str>,
    pub unit: String,
    pub has_fraction: bool,
    /// Nanoseconds for which it was counting.
    pub running: u64,
    /// If it was multiplexed: the share of the time from which it was scaled up.
    pub multiplexed: Option<f64>,
    pub metric: Option<Metric>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub value: f64,
    pub decimals: usize,
    pub is_percentage: bool,
    pub meaning: &'static str,
}

pub(crate) const NOT_COUNTED: &str = "<not counted>";

/// perf's caption for each event that it divides by another. All but the first are shares.
const RATIOS: [(&str, &str); 10] = [
    ("instructions", "insn per cycle"),
    ("branch-misses", "of all branches"),
    ("cache-misses", "of all cache refs"),
    ("L1-dcache-load-misses", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "of all L1-icache accesses"),
    ("LLC-load-misses", "of all LL-cache accesses"),
    ("dTLB-load-misses", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "of all iTLB cache accesses"),
    ("stalled-cycles-frontend", "frontend cycles idle"),
    ("stalled-cycles-backend", "backend cycles idle"),
];

pub fn rows(specs: &[EventSpec], runs: &[Measured]) -> Vec<CounterRow> {
    let mut rows: Vec<CounterRow> =
        specs.iter().enumerate().map(|(at, it)| row(at, it, runs)).collect();
    let elapsed = Mean::of(runs.iter().map(|run| run.elapsed.as_secs_f64())).value;
    let only_on = |counted: &Counted| match *counted {
        Counted::Read { only_on, .. } => only_on,
        Counted::Unsupported | Counted::Forbidden => None,
    };
    let counts = specs.iter().zip(&rows).zip(&runs[0].counted).map(|((spec, row), counted)| {
        Some(Count { spec, value: row.count.ok()?.value, only_on: only_on(counted) })
    });
    let counts = Vec::from_iter(counts);
    for (row, own) in rows.iter_mut().zip(&counts) {
        row.metric = own.and_then(|own| metric(own, &counts, elapsed));
    }
    crate::topdown::replace(rows, specs, runs)
}

fn is_clock(spec: &EventSpec) -> bool {
    spec.unit() == Unit::Nanoseconds && spec.tool.is_none()
}

fn row(index: usize, spec: &EventSpec, runs: &[Measured]) -> CounterRow {
    let (scale, unit) = match &spec.scale {
        Some((scale, unit)) => (*scale, unit.as_str()),
        None if is_clock(spec) => (1e-6, "msec"),
        None => (1.0, if spec.tool.is_some() { "ns" } else { "" }),
    };
    let readings = runs.iter().filter_map(|run| run.of(index, spec).ok());
    let counts = readings.clone().map(|it| it.scale(it.count) as f64 * scale);
    let count = match runs[0].of(index, spec) {
        Err(reason) if counts.clone().next().is_none() => Err(reason),
        _ => Ok(Mean::of(counts)),
    };
    let sum = |field: fn(Reading) -> u64| readings.clone().map(field).sum::<u64>();
    let (available, running) = (sum(|it| it.available), sum(|it| it.running));
    // A clock runs on in the kernel whatever it is told.
    let left_kernel = runs[0].leaves_kernel_out(index);
    let mark = match spec.name.as_str() {
        _ if !left_kernel || is_clock(spec) => "",
        name if name.ends_with('/') || !spec.modifiers.are_none() => "u",
        _ => ":u",
    };
    CounterRow {
        name: spec.name.clone() + mark,
        count,
        unit: unit.to_owned(),
        has_fraction: scale.fract() != 0.0,
        running: running / runs.len() as u64,
        multiplexed: Reading { available, running, ..Reading::default() }.multiplexed(),
        metric: None,
    }
}

#[derive(Clone, Copy)]
struct Count<'a> {
    spec: &'a EventSpec,
    value: f64,
    only_on: Option<u32>,
}

/// An event is divided only by one that was counted on the same cores.
fn metric(own: Count, all: &[Option<Count>], elapsed: f64) -> Option<Metric> {
    let Count { spec, value: count, only_on } = own;
    let find = |wanted: &dyn Fn(&EventSpec) -> bool| {
        let mut others = all.iter().flatten().filter(|it| it.only_on == only_on && it.value > 0.0);
        others.find(|it| wanted(it.spec)).map(|it| it.value)
    };
    let plain = |value, meaning| Some(Metric { value, decimals: 3, is_percentage: false, meaning });
    if is_clock(spec) {
        return plain(count / 1e3 / elapsed, "CPUs utilized");
    }
    if let Some(&(part, meaning)) = RATIOS.iter().find(|(part, _)| spec.is(part))
        && let Some(whole) = Ratio::denominator_of(part)
        && let Some(whole) =
            find(&|other| other.is(&whole) && other.modifiers.cover_the_same(&spec.modifiers))
    {
        let is_percentage = !spec.is("instructions");
        let value = count / whole * if is_percentage { 100.0 } else { 1.0 };
        return Some(Metric { value, decimals: 2, is_percentage, meaning });
    }
    let seconds = find(&is_clock).filter(|_| spec.tool.is_none() && spec.scale.is_none())? / 1e3;
    match count / seconds {
        rate if spec.is("cycles") => plain(rate / 1e9, "GHz"),
        rate @ 1e9.. => plain(rate / 1e9, "G/sec"),
        rate @ 1e6.. => plain(rate / 1e6, "M/sec"),
        rate @ 1e3.. => plain(rate / 1e3, "K/sec"),
        rate => plain(rate, "/sec"),
    }
}
