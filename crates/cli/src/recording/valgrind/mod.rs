//! `rprof --tool=callgrind`, which takes Valgrind's command line.

mod options;
mod other_tools;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rprof_callgrind::FileName;
use rprof_output::Destination;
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
    #[arg(long, hide = true)]
    tool: String,

    /// The recording, with %p for the pid; /dev/null keeps none [default: rprof.data, beside the Callgrind files]
    #[arg(short, long, value_name = "FILE")]
    output: Option<OsString>,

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
    /// `None` unless a `--tool` comes before the first word that is no option. For any other tool
    /// than Callgrind, it returns only if the real Valgrind cannot be run.
    pub fn from_command_line() -> Option<Result<Valgrind>> {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        let is_option =
            |word: &&OsString| word.as_encoded_bytes().starts_with(b"-") && *word != "--";
        let end = 1 + words.iter().skip(1).take_while(is_option).count();
        let is_tool = |word: &&OsString| word.as_encoded_bytes().starts_with(b"--tool=");
        match words.get(1..end)?.iter().rfind(is_tool) {
            Some(tool) if tool == "--tool=callgrind" => {}
            // Under that name, no tool means Memcheck.
            None if !Path::new(&words[0]).ends_with("valgrind") => return None,
            _ => return Some(Err(other_tools::exec(&words[1..]))),
        }
        let reads_defaults = !words[1..end].iter().any(|word| word == "--command-line-only=yes");
        let defaults = if reads_defaults { options::defaults() } else { Vec::new() };
        let (options, remarks) = options::translate(&[&defaults, &words[1..end]].concat());
        words.splice(1..end, options);
        Some(Ok(Valgrind { remarks, ..Valgrind::parse_from(words) }))
    }

    pub fn run(mut self) -> Result<ExitCode> {
        let mut line = match self.log()? {
            Some(log) => StatusLine::to_log(self.quiet, log),
            None => StatusLine::new(self.quiet),
        };
        self.remarks.iter().for_each(|remark| line.warn(remark));
        self.sampling.off_cpu |= self.controls.times_calls();
        let mut options = self.sampling.resolve(self.controls.starts_paused())?;
        let simulated = [self.cache_sim, self.branch_sim].map(|flag| flag == Some(true));
        add_real_counters(&mut options, simulated, &mut line);

        let mut controls = self.controls.resolve(true)?;
        options.branches = self.branches.resolve(controls.files.options.jumps);
        controls.rules.client_requests = true;
        controls.rules.skips_other_programs = self.trace_children != Some(true);
        let command = inherited::command(&self.program[0], &self.program[1..]);
        let (target, verbose) = (Target::Command(command), self.verbose > 0);
        let output = match &self.output {
            Some(name) => Some(Destination::prepare(&own_path(name, "--output")?)?),
            None => usual_recording(&controls.files.name),
        };
        let (delay, duration, push) = (None, None, None);
        Job { target, options, controls, output, delay, duration, verbose, push }.run(line)
    }

    fn log(&self) -> Result<Option<File>> {
        match (&self.log_file, self.log_fd) {
            (Some(name), _) => {
                Ok(Some(rprof_output::create(&own_path(name, "--log-file")?, |_| Ok(()))?))
            }
            (None, None | Some(2)) => Ok(None),
            (None, Some(fd)) => {
                Ok(Some(rprof_output::append(format!("/proc/self/fd/{fd}").as_ref())?))
            }
        }
    }
}

fn own_path(pattern: &OsStr, flag: &str) -> Result<PathBuf> {
    let name = FileName::parse(pattern).with_context(|| format!("{flag} is not understood"))?;
    Ok(name.path(std::process::id()))
}

/// Valgrind has no such file, so a run must not fail for the sake of it: not when several run in one
/// folder, and not when the Callgrind file is a device.
fn usual_recording(files: &FileName) -> Option<Destination> {
    let pid = std::process::id();
    let base = files.path(pid);
    let is_device = base.metadata().is_ok_and(|file| !file.is_file())
        || base.is_symlink() && base.starts_with("/dev");
    let path =
        Some(base.with_file_name("rprof.data")).filter(|path| !is_device && *path != base)?;
    let destination = Destination::prepare_either(&path, format!("rprof.{pid}.data").into());
    destination.inspect_err(|error| log::debug!("keeping no recording: {error}")).ok()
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
