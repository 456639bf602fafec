//! The command line and the environment that have Cargo build for profiling, and run through rprof.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use super::RUNNER;
use super::arguments::{Arguments, Verb};
use crate::recording::inherited;

/// With a profile of its own, the user's build is neither replaced nor made again afterwards.
const PROFILE: &str = "rprof";

/// Those whose programs rprof can record. A runner for `cfg(…)` would lose to one of the user's.
const TARGETS: [&str; 6] = [
    "X86_64_UNKNOWN_LINUX_GNU",
    "X86_64_UNKNOWN_LINUX_MUSL",
    "I686_UNKNOWN_LINUX_GNU",
    "I686_UNKNOWN_LINUX_MUSL",
    "I586_UNKNOWN_LINUX_GNU",
    "I586_UNKNOWN_LINUX_MUSL",
];

pub fn runner_variables() -> [String; TARGETS.len()] {
    TARGETS.map(|target| format!("CARGO_TARGET_{target}_RUNNER"))
}

/// The one that has started rprof, if any has.
pub fn cargo() -> OsString {
    std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

pub fn command(arguments: &Arguments) -> Result<Command> {
    let mut command = inherited::command(&cargo(), &[arguments.verb.name().into()]);
    let usual = if arguments.verb == Verb::Bench { "bench" } else { "release" };
    let parent = arguments.profile.as_deref().unwrap_or(usual);
    // With line tables alone, an inlined function has neither its path nor its first line.
    let mut settings = vec!["debug='limited'".to_owned(), "strip='none'".to_owned()];
    settings.extend((parent != PROFILE).then(|| format!("inherits={parent:?}")));
    command.args(settings.iter().map(|setting| format!("--config=profile.{PROFILE}.{setting}")));
    command.args(["--profile", PROFILE]).args(&arguments.cargo);

    // Doctests do not follow the profile. Cargo adds this to the flags of its configuration.
    let mut flags = std::env::var_os("CARGO_BUILD_RUSTDOCFLAGS").unwrap_or_default();
    flags.push(" -Cdebuginfo=1");
    flags.push(if ["dev", "test"].contains(&parent) { "" } else { " -Copt-level=3" });
    command.env("CARGO_BUILD_RUSTDOCFLAGS", flags);

    let runner = runner()?;
    command.envs(runner_variables().map(|variable| (variable, &runner)));
    Ok(command)
}

/// Cargo splits it at spaces, and takes only UTF-8.
fn runner() -> Result<OsString> {
    let path = std::env::current_exe()?.into_os_string().into_string().ok();
    let path = path.filter(|path| !path.contains(char::is_whitespace));
    let path = path.unwrap_or_else(|| format!("/proc/{}/exe", std::process::id()));
    Ok(format!("{path} {RUNNER}").into())
}
