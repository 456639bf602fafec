//! `rprof --tool=callgrind`, which takes Valgrind's command line.

mod options;

use std::ffi::OsString;
use std::fs::File;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rprof_callgrind::FileName;
use rprof_sampler::live::{Options, Target, real_counters};
use rprof_sampler::spec;

use super::branch_flags::BranchFlags;
use super::callgrind_flags::{self, yes_or_no};
use super::flags::SamplingFlags;
use super::inherited;
use super::job::Job;
use crate::messages::StatusLine;

/// Stand in for `valgrind --tool=callgrind`, at native speed
#[derive(Parser)]
#[command(name = "rprof", version, args_override_self = true)]
#[command(override_usage = "rprof --tool=callgrind [OPTIONS] PROGRAM [ARGS]...")]
// The flags for sampling refer to one that only other targets have.
#[command(group = clap::ArgGroup::new("cpus"))]
pub struct Valgrind {
    #[arg(long, value_parser = ["callgrind"], hide = true)]
    tool: String,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    /// Say which libraries are loaded and which dumps are made
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

    /// Write messages to this file, in whose name %p is the pid
    #[arg(long, value_name = "FILE")]
    log_file: Option<OsString>,

    /// Write messages to this descriptor
    #[arg(long, value_name = "N")]
    log_fd: Option<u32>,

    /// Profile the programs that children run too
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    trace_children: Option<bool>,

    /// Sample the real caches' misses, where there are hardware counters
    #[arg(long, alias = "simulate-cache", value_name = "yes|no")]
    #[arg(value_parser = yes_or_no(), hide_possible_values = true)]
    cache_sim: Option<bool>,

    /// Sample the real mispredicted branches, where there are hardware counters
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    branch_sim: Option<bool>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,

    #[command(flatten)]
    controls: callgrind_flags::Flags,

    #[command(flatten)]
    sampling: SamplingFlags,

    #[command(flatten)]
    branches: BranchFlags,

    #[arg(skip)]
    remarks: Vec<String>,
}

impl Valgrind {
    /// `None` unless a `--tool` comes before the first word that is no option.
    pub fn from_command_line() -> Option<Valgrind> {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        let is_option =
            |word: &&OsString| word.as_encoded_bytes().starts_with(b"-") && *word != "--";
        let end = 1 + words.iter().skip(1).take_while(is_option).count();
        let is_tool = |word: &OsString| word.as_encoded_bytes().starts_with(b"--tool=");
        words.get(1..end)?.iter().any(is_tool).then_some(())?;
        let reads_defaults = !words[1..end].iter().any(|word| word == "--command-line-only=yes");
        let defaults = if reads_defaults { options::defaults() } else { Vec::new() };
        let (options, remarks) = options::translate(&[&defaults, &words[1..end]].concat());
        words.splice(1..end, options);
        Some(Valgrind { remarks, ..Valgrind::parse_from(words) })
    }

    pub fn run(self) -> Result<ExitCode> {
        let mut line = match self.log()? {
            Some(log) => StatusLine::to_log(self.quiet, log),
            None => StatusLine::new(self.quiet),
        };
        self.remarks.iter().for_each(|remark| line.warn(remark));
        let mut options = self.sampling.resolve(self.controls.starts_paused())?;
        let simulated = [self.cache_sim, self.branch_sim].map(|flag| flag == Some(true));
        add_real_counters(&mut options, simulated, &mut line);

        let mut controls = self.controls.resolve(true)?;
        options.branches = self.branches.resolve(controls.files.options.jumps);
        controls.rules.client_requests = true;
        controls.rules.skips_other_programs = self.trace_children != Some(true);
        let command = inherited::command(&self.program[0], &self.program[1..]);
        let (target, verbose) = (Target::Command(command), self.verbose > 0);
        Job { target, options, controls, output: None, delay: None, duration: None, verbose }
            .run(line)
    }

    fn log(&self) -> Result<Option<File>> {
        match (&self.log_file, self.log_fd) {
            (Some(name), _) => {
                let name = FileName::parse(name).context("--log-file is not understood")?;
                Ok(Some(rprof_output::create(&name.path(std::process::id()), |_| Ok(()))?))
            }
            (None, None | Some(2)) => Ok(None),
            (None, Some(fd)) => {
                Ok(Some(rprof_output::append(format!("/proc/self/fd/{fd}").as_ref())?))
            }
        }
    }
}

fn add_real_counters(options: &mut Options, [caches, branches]: [bool; 2], line: &mut StatusLine) {
    for (flag, is_asked, is_caches) in [("cache", caches, true), ("branch", branches, false)] {
        let counters = if is_asked { real_counters(is_caches, !is_caches) } else { continue };
        if counters.is_empty() {
            line.warn(format_args!(
                "ignoring --{flag}-sim: this machine has no such hardware counters"
            ));
        } else if options.events.is_empty() {
            options.events = ["cycles", "instructions"].map(spec::generic).into();
        }
        options.events.extend(counters);
    }
}
