//! The commands that read a profile.

pub mod annotate;
mod call_graph;
mod convert;
mod diff;
mod filter;
mod input;
mod merge;
pub mod notation;
mod origin;
pub mod output;
mod report;
mod script;
mod sibling_files;
mod values;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Report(Box<report::Args>),
    Annotate(Box<annotate::Args>),
    Convert(Box<convert::Args>),
    Diff(Box<diff::Args>),
    Merge(merge::Args),
    Script(Box<script::Args>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Report(args) => args.run()?,
            Command::Annotate(args) => args.run()?,
            Command::Convert(args) => args.run()?,
            Command::Diff(args) => return args.run(),
            Command::Merge(args) => args.run()?,
            Command::Script(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
