//! Callgrind's controls, as `record` and `--tool=callgrind` share them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use rprof_callgrind::{DumpFiles, FileName, Interval, Role, Rules, Settings};
use rprof_convert::callgrind::Options;
use rprof_profile::analysis::Pattern;

use crate::callgrind_files::Detail;

pub const HEADING: &str = "Callgrind's controls";

/// A FUNCTION is a whole name, in which `*` and `?` are wildcards.
#[derive(clap::Args)]
#[command(next_help_heading = HEADING)]
#[group(id = "controls")]
pub struct Flags {
    /// Dump on entering FUNCTION: a whole name, in which * and ? are wildcards
    #[arg(long, value_name = "FUNCTION")]
    dump_before: Vec<String>,

    /// Dump on leaving FUNCTION
    #[arg(long, value_name = "FUNCTION")]
    dump_after: Vec<String>,

    /// Drop the costs since the latest dump on entering FUNCTION
    #[arg(long, value_name = "FUNCTION")]
    zero_before: Vec<String>,

    /// Flip collection on entering and leaving FUNCTION, so as to collect only within it
    #[arg(long, value_name = "FUNCTION")]
    toggle_collect: Vec<String>,

    /// Count the calls of FUNCTION exactly, by caller
    #[arg(long, value_name = "FUNCTION")]
    count_calls: Vec<String>,

    /// Time every call of FUNCTION, for `report --slower-than`. It implies --off-cpu
    #[arg(long, value_name = "FUNCTION")]
    time_calls: Vec<String>,

    /// Whether a thread collects at first [default: yes, but no with --toggle-collect]
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    collect_atstart: Option<bool>,

    /// With no, begin paused
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    instr_atstart: Option<bool>,

    /// Dump after each stretch of time (500ms, 2s) or number of events (300000, 50M, 2G)
    #[arg(long, value_name = "TIME|EVENTS", value_parser = every)]
    dump_every: Option<Every>,

    /// Dump after about as much work as N basic blocks are
    #[arg(long, value_name = "N", conflicts_with = "dump_every")]
    dump_every_bb: Option<u64>,

    /// After N dumps by functions, macros or events, keep all costs for the last part; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    max_dumps: u64,

    /// The name of the dumps, with %p for the pid and %q{VAR} for a variable [default: callgrind.out.%p]
    #[arg(long, value_name = "FILE")]
    callgrind_out_file: Option<OsString>,

    /// Append all dumps to one file
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    combine_dumps: Option<bool>,

    /// Write a file for each thread
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    separate_threads: Option<bool>,

    #[command(flatten)]
    detail: Detail,

    /// With no, do not answer callgrind_control
    #[arg(long, value_name = "yes|no", value_parser = ["yes", "no", "full"], hide_possible_values = true)]
    vgdb: Option<String>,

    /// How the files for callgrind_control begin [default: $TMPDIR/vgdb-pipe]
    #[arg(long, value_name = "PATH")]
    vgdb_prefix: Option<PathBuf>,
}

pub fn yes_or_no() -> BoolishValueParser {
    BoolishValueParser::new()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Every {
    Time(Duration),
    Events(u64),
}

fn every(text: &str) -> Result<Every> {
    let factors = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("", 1.0)];
    let scaled = |(suffix, factor)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * factor);
    if let Some(events) = factors.into_iter().find_map(scaled) {
        ensure!(events >= 1.0, "it must be at least one event");
        return Ok(Every::Events(events as u64));
    }
    let time = humantime::parse_duration(text).context("it is no time and no number of events")?;
    ensure!(time >= Duration::from_millis(1), "it must be at least 1ms");
    Ok(Every::Time(time))
}

impl Flags {
    pub fn times_calls(&self) -> bool {
        !self.time_calls.is_empty()
    }

    pub fn starts_paused(&self) -> bool {
        self.instr_atstart == Some(false)
    }

    /// `is_valgrind` for the defaults of `--tool=callgrind`.
    pub fn resolve(mut self, is_valgrind: bool) -> Result<Settings> {
        let name = self.callgrind_out_file.as_deref().unwrap_or("callgrind.out.%p".as_ref());
        let name = FileName::parse(name).context("--callgrind-out-file is not understood")?;
        let for_qt_creator = is_valgrind && name.is_qt_creators();
        if for_qt_creator {
            // It puts `()` after the name, whatever the parameters are.
            for function in &mut self.toggle_collect {
                function.truncate(function.trim_end_matches("()").len());
            }
        }
        let lists = [
            (Role::DumpBefore, &self.dump_before),
            (Role::DumpAfter, &self.dump_after),
            (Role::ZeroBefore, &self.zero_before),
            (Role::ToggleCollect, &self.toggle_collect),
            (Role::CountCalls, &self.count_calls),
            (Role::TimeCalls, &self.time_calls),
        ];
        let functions = lists.into_iter().flat_map(|(role, names)| {
            names.iter().map(move |name| (role, Pattern::from(name.as_str())))
        });
        let blocks = self.dump_every_bb.filter(|&count| count > 0).map(Interval::BasicBlocks);
        let (dump_every, interval) = match self.dump_every {
            Some(Every::Time(time)) => (Some(time), None),
            Some(Every::Events(count)) => (None, Some(Interval::Events(count))),
            None => (None, blocks),
        };
        let by_thread = self.separate_threads == Some(true);
        let rules = Rules {
            functions: functions.collect(),
            starts_uncollected: !self.collect_atstart.unwrap_or(self.toggle_collect.is_empty()),
            per_thread: by_thread,
            dump_every: interval,
            max_dumps: Some(self.max_dumps).filter(|&most| most > 0),
            ..Rules::default()
        };
        self.detail.dump_instr.get_or_insert(!is_valgrind);
        let files = DumpFiles {
            by_process: is_valgrind && name.has_pid(),
            name,
            is_named_by_user: self.callgrind_out_file.is_some(),
            is_always_written: is_valgrind || self.callgrind_out_file.is_some(),
            is_cumulative: for_qt_creator,
            is_combined: self.combine_dumps == Some(true),
            by_thread,
            options: Options { for_qt_creator, ..self.detail.options(0) },
        };
        let vgdb_prefix =
            self.vgdb_prefix.unwrap_or_else(|| std::env::temp_dir().join("vgdb-pipe"));
        let vgdb_prefix = (self.vgdb.as_deref() != Some("no")).then_some(vgdb_prefix);
        Ok(Settings { is_valgrind, rules, files, dump_every, vgdb_prefix })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_a_time_only_with_a_unit_of_time() {
        let parsed = ["2m", "2M", "1.5k", "300"].map(|text| every(text).unwrap());
        let events = [2_000_000, 1500, 300].map(Every::Events);
        assert_eq!((parsed[0], &parsed[1..]), (Every::Time(Duration::from_secs(120)), &events[..]));
        assert!(["", "0", "-5", "NaN", "0s", "soon"].iter().all(|text| every(text).is_err()));
    }
}
