//! Shell completions and man pages, made from the definitions of the flags.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, such as ~/.local/share/man/man1
    Man { folder: PathBuf },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut rprof = crate::Cli::command();
        match self {
            Command::Completions { shell } => {
                // The generator panics if it cannot write, as into a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut rprof, "rprof", &mut script);
                io::stdout().write_all(&script)?;
            }
            Command::Man { folder } => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(rprof, &folder))
                .with_context(|| format!("cannot write into {}", folder.display()))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
