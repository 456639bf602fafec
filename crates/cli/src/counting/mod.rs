//! The commands that perf's users know, beside record and report.

mod list;
mod script;
mod stat;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Stat(stat::Args),
    Script(script::Args),
    List(list::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Stat(args) => return args.run(),
            Command::Script(args) => args.run()?,
            Command::List(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
