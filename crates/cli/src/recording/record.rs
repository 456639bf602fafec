//! `rprof record`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use rprof_output::Destination;
use rprof_sampler::live::Options;

use super::branch_flags::BranchFlags;
use super::callgrind_flags;
use super::flags::{self, InheritFlag, SamplingFlags, TargetFlags};
use super::job::Job;
use super::long_run_flags::LongRunFlags;
use crate::messages::StatusLine;

/// Sample a program's call stacks into a file
///
/// Threads and child processes are followed. Ctrl+C ends the recording.
#[derive(clap::Args)]
#[command(args_override_self = true)]
#[command(override_usage = "rprof record [OPTIONS] [--] COMMAND [ARGS]...\n       \
                            rprof record [OPTIONS] -p PID [-- sleep SECONDS]")]
pub struct Record {
    /// The file to write, with %p for the profiled pid. An earlier one gets `.old` added to its name
    #[arg(short, long, value_name = "FILE", default_value = "rprof.data")]
    pub output: PathBuf,

    /// Stop after sampling for this long: seconds, or a time such as 500ms or 2min
    #[arg(long, value_name = "TIME", value_parser = flags::seconds)]
    duration: Option<Duration>,

    /// Wait this long before sampling: milliseconds, or a time such as 2s
    #[arg(short = 'D', long, value_name = "TIME", value_parser = flags::milliseconds)]
    delay: Option<Duration>,

    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Say how sampling is set up, which libraries are loaded and which dumps are made
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,

    /// Accepted as in perf: an earlier file is never in the way
    #[arg(short = 'f', long = "force", hide_short_help = true)]
    _force: bool,

    /// Accepted as in perf: the file is always compressed
    #[arg(short = 'z', long = "compression-level", value_name = "N", hide_short_help = true)]
    #[arg(num_args = 0..=1, require_equals = true)]
    _compression: Option<Option<u32>>,

    #[command(flatten)]
    target: TargetFlags,

    #[command(flatten)]
    inherit: InheritFlag,

    /// When the target exits, go on until its children have too
    #[arg(long, conflicts_with_all = ["no_inherit", "delay", "all_cpus", "cpus", "cgroup"], help_heading = "Target")]
    wait_for_children: bool,

    #[command(flatten)]
    sampling: SamplingFlags,

    #[command(flatten)]
    topdown: crate::counting::topdown::TopdownFlag,

    #[command(flatten)]
    branches: BranchFlags,

    #[command(flatten)]
    long_run: LongRunFlags,

    /// Obey the program's CALLGRIND_* macros
    #[arg(long, help_heading = callgrind_flags::HEADING)]
    client_requests: bool,

    #[command(flatten)]
    controls: callgrind_flags::Flags,
}

impl Record {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let line = StatusLine::new(self.quiet);
        self.into_job()?.run(line)
    }

    pub fn into_job(mut self) -> anyhow::Result<Job> {
        anyhow::ensure!(
            self.output.as_os_str() != "-",
            "standard output is the command's: give -o a file or a named pipe"
        );
        // A call may be slow because it waits.
        self.sampling.off_cpu |= self.controls.times_calls();
        let paused = self.delay.is_some() || self.controls.starts_paused();
        let mut controls = self.controls.resolve(false)?;
        controls.rules.client_requests = self.client_requests;
        let mut job = Job {
            options: Options {
                branches: self.branches.resolve(controls.files.options.jumps),
                no_inherit: self.inherit.no_inherit,
                wait_for_children: self.wait_for_children,
                ..self.sampling.resolve(paused)?
            },
            target: self.target.resolve()?,
            controls,
            output: Some(Destination::prepare(&self.output)?),
            delay: self.delay,
            duration: self.duration,
            verbose: self.verbose > 0,
            push: None,
        };
        self.topdown.add_to(&mut job.options, &job.target)?;
        job.push = self.long_run.resolve(&mut job.options)?;
        Ok(job)
    }
}
