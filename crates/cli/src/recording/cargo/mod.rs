//! `cargo rprof`. Cargo chooses, builds and starts the programs, and rprof is their target runner.

mod arguments;
mod build;
mod criterion;
mod recordings;
mod runner;
mod shared_folder;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use arguments::{Arguments, Verb};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rprof_output::Destination;
use rprof_sampler::live::{shell_status, watch_exit};
pub use runner::{RUNNER, Runner};
use shared_folder::SharedFolder;

use super::inherited;
use super::signals::{Signals, Stop};
use crate::messages::say;

/// Profile what `cargo run`, `cargo test` or `cargo bench` runs; also known as `cargo rprof`
///
/// It builds with optimisation and line information, records each program, and shows the report.
/// Flags before the verb are those of `rprof record`. So are those after it that Cargo does not
/// have, such as -o and --freq.
#[derive(clap::Args)]
#[command(version, arg_required_else_help = true)]
#[command(override_usage = "cargo rprof [RECORD'S OPTIONS] [--no-report] run|test|bench \
                            [CARGO'S OPTIONS] [-- ARGS]")]
pub struct Cargo {
    /// The verb, and the options around it
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

impl Cargo {
    pub fn run(self) -> Result<ExitCode> {
        let arguments = Arguments::parse(self.words)?;
        // A mistake should not wait for the build.
        let record = arguments::record(&arguments.record, &["PROGRAM".into()]);
        let (output, is_quiet) = (record.output.clone(), record.quiet);
        let is_file =
            output.metadata().map_or(true, |file| file.is_file()) && output != Path::new("-");
        ensure!(is_file, "the report needs a file, and {} is none", output.display());
        anyhow::ensure!(
            record.into_job()?.options.retention == rprof_sampler::Retention::OneFile,
            "--switch-output and --keep are for `rprof record`: `cargo rprof` reports on whole runs"
        );

        let is_merged = arguments.verb != Verb::Run && !Destination::has_pid(&output);
        let mut flags = arguments.record.clone();
        // Tests run in the folders of their packages.
        flags.extend(["--output".into(), std::path::absolute(&output)?.into()]);
        let signals = Signals::catch()?;
        let folder =
            SharedFolder::create(&flags, is_merged).context("cannot make a temporary folder")?;
        let mut cargo = build::command(&arguments)?;
        let (code, stop) = wait(cargo.env(shared_folder::VARIABLE, folder.path()), &signals)?;
        let mut paths = folder.finish(|pid| _ = wait_for_exit(pid, stop, &signals))?;
        if paths.is_empty() {
            say("no program was recorded");
            return Ok(code.into());
        }

        let title = arguments.title();
        if is_merged {
            match recordings::save(&paths, &output, &title, is_quiet) {
                Ok(sum) => paths = vec![sum],
                Err(error) => {
                    let kept = folder.keep();
                    return Err(error.context(format!("the recordings are in {}", kept.display())));
                }
            }
        }
        if !arguments.is_reported || stop == Some(Stop::Other) {
            return Ok(code.into());
        }
        let whole = match &paths[..] {
            [only] => only.clone(),
            _ => recordings::save(&paths, &folder.path().join("all"), &title, true)?,
        };
        let (rprof, words) =
            (std::env::current_exe()?, ["report".into(), "--".into(), whole.into()]);
        let (report_code, _) = wait(&mut inherited::command(rprof.as_os_str(), &words), &signals)?;
        Ok(if code == 0 { report_code } else { code }.into())
    }
}

/// Runs `command` to its end. Gives its status as a shell would, and any request to stop.
fn wait(command: &mut Command, signals: &Signals) -> Result<(u8, Option<Stop>)> {
    let program = command.get_program().to_owned();
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let stop = wait_for_exit(child.id(), None, signals);
    Ok((shell_status(child.wait()?).unwrap_or(1) as u8, stop))
}

/// Passes on the requests to stop that the terminal has not given the process too.
fn wait_for_exit(pid: u32, mut stop: Option<Stop>, signals: &Signals) -> Option<Stop> {
    let (exit, mut latest) = (watch_exit(pid).ok()?, None);
    loop {
        if stop == Some(Stop::Other) {
            kill(Pid::from_raw(pid as i32), Signal::SIGTERM).ok();
        }
        let mut fds = [exit.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut fds, PollTimeout::NONE).ok();
        stop = signals.received();
        latest = stop.or(latest);
        if fds[0].any() == Some(true) {
            return latest;
        }
    }
}
