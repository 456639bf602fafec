//! `cargo rprof`, which is `rprof cargo` under the name that Cargo looks for.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let beside = std::env::current_exe().map(|own| own.with_file_name("rprof"));
    let rprof = beside.ok().filter(|path| path.exists()).unwrap_or_else(|| "rprof".into());
    // Cargo repeats the name of the subcommand.
    let mut arguments = std::env::args_os().skip(1).peekable();
    arguments.next_if(|word| word == "rprof");
    let error = Command::new(&rprof).arg("cargo").args(arguments).exec();
    writeln!(io::stderr(), "cargo-rprof: cannot run {}: {error}", rprof.display()).ok();
    ExitCode::FAILURE
}
