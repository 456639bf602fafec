//! The `rprof` command: flags, wiring, messages and exit codes.

mod allocator;
mod callgrind_files;
mod counting;
mod doctor;
mod manual;
mod messages;
mod reading;
mod recording;
mod top;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::messages::say;

/// A sampling CPU profiler with whole stacks and Callgrind output.
#[derive(Parser)]
#[command(version)]
#[command(
    after_help = "`rprof --tool=callgrind PROGRAM` stands in for Valgrind: add --help for its options."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    #[command(flatten)]
    Recording(recording::Command),
    Top(Box<top::Args>),
    #[command(flatten)]
    Reading(reading::Command),
    #[command(flatten)]
    Counting(counting::Command),
    Doctor(doctor::Doctor),
    #[command(flatten)]
    Manual(manual::Command),
}

fn main() -> ExitCode {
    rprof_callgrind::stand_in_if_asked();
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("RPROF_LOG", "off")).init();
    rprof_symbols::install_sigbus_handler();
    let outcome = match recording::Valgrind::from_command_line() {
        Some(valgrind) => {
            allocator::return_large_blocks();
            valgrind.and_then(recording::Valgrind::run)
        }
        None => match Cli::parse_from(command_line()).command {
            Command::Recording(command) => {
                allocator::return_large_blocks();
                command.run()
            }
            Command::Top(top) => {
                allocator::return_large_blocks();
                top.run().map(|()| ExitCode::SUCCESS)
            }
            Command::Reading(command) => command.run(),
            Command::Counting(command) => command.run(),
            Command::Doctor(doctor) => doctor.run(),
            Command::Manual(command) => command.run(),
        },
    };
    outcome.unwrap_or_else(|error| {
        if is_unread_output(&error) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn command_line() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if words.iter().any(|word| word == "-p" || word == "--pid")
        && let Some(command) = Cli::command().find_subcommand(&words[1])
        && command.get_arguments().any(|flag| flag.get_id() == "no_inherit")
    {
        recording::flags::join_pids(&mut words, command);
    }
    words
}

/// `rprof report | head` has not failed. A recording that could not be saved has.
fn is_unread_output(error: &anyhow::Error) -> bool {
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed_pipe)
        && !error.is::<rprof_callgrind::Error>()
}
