//! The commands that observe a running program.

pub mod flags;
mod record;
pub mod signals;
pub mod status_line;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Record(record::Record),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Record(record) => record.run(),
        }
    }
}
