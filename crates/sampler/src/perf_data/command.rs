//! Finds the profiled command in perf's own command line.

/// The kernel cuts a task's name to this: `TASK_COMM_LEN - 1`.
const LONGEST_COMM: usize = 15;

/// The command that perf launched and sampled, or `None` if it watched something else.
/// `first_exec` is the name in the first `PERF_RECORD_COMM` that an exec caused.
pub fn launched<'w>(words: &'w [String], first_exec: Option<&str>) -> Option<&'w [String]> {
    let is_program = |word: &str| {
        let name = word.rsplit('/').next().unwrap_or_default().as_bytes();
        first_exec == Some(&String::from_utf8_lossy(&name[..name.len().min(LONGEST_COMM)]))
    };
    // The first two words are `perf record`.
    let start = (2..words.len()).find(|&at| match words[at - 1].as_str() {
        "--" => true,
        "-o" | "--output" | "-e" | "--event" | "--call-graph" => false,
        _ => is_program(&words[at]),
    })?;
    let (flags, command) = words.split_at(start);
    (!flags.iter().any(|flag| chooses_target(flag))).then_some(command)
}

/// With such a flag, a command only says for how long to record.
fn chooses_target(flag: &str) -> bool {
    let long = ["--all-cpus", "--cpu", "--pid", "--tid", "--uid", "--cgroup"];
    // Short flags without values may come first, as in `-ga`.
    let short =
        flag.strip_prefix('-').map(|it| it.trim_start_matches(|c| "bBdginNPqRsTvW".contains(c)));
    long.iter().any(|it| flag.starts_with(it))
        || short.is_some_and(|it| it.starts_with(['a', 'C', 'p', 't', 'u', 'G']))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_begins_at_the_program_that_ran() {
        for (line, comm, expected) in [
            ("-g -F 99 ./app -a 1", "app", "./app -a 1"),
            ("-o app -g /bin/app x", "app", "/bin/app x"),
            ("cargo run -- input", "cargo", "cargo run -- input"),
            ("-D 20 -- ./app -- x", "other", "./app -- x"),
            ("./a-name-of-twenty-bytes", "a-name-of-twent", "./a-name-of-twenty-bytes"),
            ("-ga sleep 5", "sleep", ""),
            ("-p 42 -- sleep 5", "other", ""),
            ("--pid=42", "other", ""),
        ] {
            let words = Vec::from_iter(format!("perf record {line}").split(' ').map(String::from));
            let command = super::launched(&words, Some(comm)).unwrap_or_default();
            assert_eq!(command.join(" "), expected);
        }
    }
}
