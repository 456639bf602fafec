//! The flags for recordings that go on for days.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rprof_push::Pyroscope;
use rprof_sampler::live::Options;
use rprof_sampler::{Retention, SwitchOutput, spec};

use super::flags;

/// A dump is a recording then, and no Callgrind file.
const CALLGRIND_DUMPS: [&str; 7] = [
    "dump_before",
    "dump_after",
    "dump_every",
    "dump_every_bb",
    "callgrind_out_file",
    "separate_threads",
    "client_requests",
];

/// Files are named to the hundredth of a second, and each names its addresses again.
const SHORTEST: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Long runs")]
#[command(group = clap::ArgGroup::new("files").conflicts_with_all(CALLGRIND_DUMPS))]
pub struct LongRunFlags {
    /// Complete the file as FILE.TIMESTAMP and begin another: every 10min, at 100M, or only on SIGUSR2
    #[arg(long, value_name = "TIME|SIZE|signal", value_parser = switch_output, group = "files")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "signal")]
    switch_output: Option<SwitchOutput>,

    /// Hold only the latest TIME, in memory. It is written on `rprof control dump`, on SIGUSR2 and at the end
    #[arg(long, value_name = "TIME", value_parser = length, group = "files")]
    keep: Option<Duration>,

    /// Remove the oldest FILE.TIMESTAMP of this run when there are more than N
    #[arg(long, value_name = "N", requires = "files")]
    switch_max_files: Option<NonZeroUsize>,

    /// Also write what is held when a timed call takes longer than this: milliseconds, or a time such as 2s
    #[arg(long, value_name = "TIME", value_parser = flags::milliseconds, requires_all = ["keep", "time_calls"])]
    dump_slower_than: Option<Duration>,

    /// Also send the samples to the Grafana Pyroscope server at URL, as PYROSCOPE_* variables say
    #[arg(long, value_name = "URL")]
    push: Option<String>,
}

impl LongRunFlags {
    pub fn resolve(self, options: &mut Options) -> Result<Option<Pyroscope>> {
        let retention =
            self.switch_output.map(Retention::Switch).or(self.keep.map(Retention::Keep));
        options.retention = retention.unwrap_or_default();
        options.max_files = self.switch_max_files.map(usize::from);
        options.slow_call = self.dump_slower_than;
        let Some(url) = self.push else { return Ok(None) };
        // Pyroscope's CPU profile is of time, and the cycles of different machines do not add up.
        if options.events.is_empty() && !options.off_cpu {
            options.events = spec::parse("cpu-clock")?;
        }
        Ok(Some(
            Pyroscope::new(&url, |name| std::env::var(name).ok()).context("cannot use --push")?,
        ))
    }
}

fn switch_output(text: &str) -> Result<SwitchOutput> {
    if text == "signal" {
        return Ok(SwitchOutput::OnRequest);
    }
    if let Some(size) = flags::size(text) {
        ensure!(size >= 1 << 10, "it must be at least 1K");
        return Ok(SwitchOutput::Size(size));
    }
    let time = humantime::parse_duration(text);
    let time = time
        .ok()
        .context("give a time such as 30s or 1h, a size such as 500K or 1G, or `signal`")?;
    Ok(SwitchOutput::Time(long_enough(time)?))
}

fn length(text: &str) -> Result<Duration> {
    long_enough(flags::seconds(text)?)
}

fn long_enough(time: Duration) -> Result<Duration> {
    ensure!(time >= SHORTEST, "it must be at least {SHORTEST:?}");
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_in_perf_a_small_m_is_minutes_and_a_capital_one_megabytes() {
        let expected = [SwitchOutput::Time(Duration::from_secs(120)), SwitchOutput::Size(2 << 20)];
        assert_eq!(["2m", "2M"].map(|text| switch_output(text).unwrap()), expected);
        assert!(
            ["", "5", "0s", "12B", "-1G", "soon"].iter().all(|text| switch_output(text).is_err())
        );
    }
}
