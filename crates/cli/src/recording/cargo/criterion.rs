//! Keeps Criterion's statistics and plots out of a profile, and a profiled run out of its baselines.

use std::ffi::OsString;

use memchr::memmem;

/// Has Criterion only run each benchmark, for as long as it would measure it.
pub const PROFILE_TIME: &str = "--profile-time=5";

/// Whether `program` is a Criterion benchmark whose options ask for nothing else.
pub fn wants_profile_time(program: &[OsString]) -> bool {
    let options = program[1..].iter().filter(|word| word.as_encoded_bytes().starts_with(b"-"));
    options.filter(|option| *option != "--exact").eq(["--bench"])
        && std::fs::read(&program[0]).is_ok_and(|binary| {
            let reads = |variable: &str| memmem::find(&binary, variable.as_bytes()).is_some();
            // The standard harness refuses the option, whatever else is linked with it.
            reads("CRITERION_HOME") && !reads("RUST_TEST_THREADS")
        })
}
