//! The commands that observe a running program.

mod branch_flags;
mod callgrind_flags;
mod cargo;
mod control;
pub mod flags;
#[allow(unsafe_code)]
mod inherited;
mod job;
mod long_run_flags;
mod record;
pub mod signals;
mod valgrind;

use std::process::ExitCode;

pub use valgrind::Valgrind;

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Command {
    Record(record::Record),
    Cargo(cargo::Cargo),
    #[command(name = cargo::RUNNER, hide = true)]
    Runner(cargo::Runner),
    Control(control::Control),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Record(record) => record.run(),
            Command::Cargo(cargo) => cargo.run(),
            Command::Runner(runner) => runner.run(),
            Command::Control(control) => control.run(),
        }
    }
}
