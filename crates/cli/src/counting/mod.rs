//! The commands that count events without sampling them, and list those that can be counted.

mod list;
mod stat;
pub mod topdown;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Stat(Box<stat::Args>),
    List(list::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Stat(args) => return args.run(),
            Command::List(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
