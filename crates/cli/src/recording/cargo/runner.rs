//! What Cargo runs in place of each program.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rprof_sampler::live::Target;

use super::shared_folder::{Entry, VARIABLE};
use super::{arguments, build, criterion};
use crate::messages::{StatusLine, warn};

pub const RUNNER: &str = "cargo-runner";

/// Record one program for `cargo rprof`
#[derive(clap::Args)]
pub struct Runner {
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl Runner {
    pub fn run(mut self) -> Result<ExitCode> {
        let (mut entry, flags) = Entry::create().context("`cargo rprof` is not running")?;
        let is_criterion = criterion::is_harness_of(&self.program[0]);
        let is_timed = is_criterion && criterion::allows_profile_time(&self.program[1..]);
        self.program.extend(is_timed.then(|| criterion::PROFILE_TIME.into()));
        let mut record = arguments::record(&flags, &self.program);
        if is_timed {
            StatusLine::new(record.quiet).say(format_args!(
                "giving Criterion {}, so that its statistics are not profiled",
                criterion::PROFILE_TIME
            ));
        }
        if let Some(path) = entry.temporary_output() {
            // The sum is what the user is told of.
            (record.output, record.quiet) = (path, record.quiet || record.verbose == 0);
        }
        let line = StatusLine::new(record.quiet);
        let mut job = record.into_job()?;
        if let Target::Command(command) = &mut job.target {
            let home = is_criterion.then(criterion::unknown_home).flatten();
            command.envs(home.map(|home| (criterion::HOME, home)));
            // A test may run Cargo itself.
            for variable in build::runner_variables().iter().map(String::as_str).chain([VARIABLE]) {
                command.env_remove(variable);
            }
        }
        job.run_and_tell(line, |path| {
            if let Err(error) = entry.announce(path) {
                warn(format_args!("the report will lack {}: {error}", path.display()));
            }
        })
    }
}
