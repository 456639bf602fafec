//! Keeps Criterion's own work out of a profile, and a profiled run out of its baselines.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;

use super::build;

/// Has Criterion only run each benchmark, for as long as it would measure it.
pub const PROFILE_TIME: &str = "--profile-time=5";

/// It names the folder of Criterion's results.
pub const HOME: &str = "CRITERION_HOME";

pub fn is_harness_of(program: &OsStr) -> bool {
    std::fs::read(program).is_ok_and(|binary| {
        let reads = |variable: &str| memmem::find(&binary, variable.as_bytes()).is_some();
        // The second is the standard harness's, with which Criterion may merely be linked.
        reads(HOME) && !reads("RUST_TEST_THREADS")
    })
}

/// Whether the arguments ask for nothing but benchmarks.
pub fn allows_profile_time(arguments: &[OsString]) -> bool {
    let options = arguments.iter().filter(|word| word.as_encoded_bytes().starts_with(b"-"));
    options.filter(|option| *option != "--exact").eq(["--bench"])
}

/// The folder of results, if Criterion would run Cargo to find it.
pub fn unknown_home() -> Option<PathBuf> {
    [HOME, "CARGO_TARGET_DIR"].iter().all(|name| std::env::var_os(name).is_none()).then_some(())?;
    let question = ["metadata", "--no-deps", "--format-version=1"];
    let answer = Command::new(build::cargo()).args(question).output().ok()?.stdout;
    let metadata: serde_json::Value = serde_json::from_slice(&answer).ok()?;
    Some(Path::new(metadata["target_directory"].as_str()?).join("criterion"))
}
