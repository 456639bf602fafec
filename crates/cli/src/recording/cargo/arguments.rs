//! Which words of the command line are `record`'s, and which are Cargo's.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::{Arg, CommandFactory, Parser};

use crate::recording::record::Record;

/// Cargo's options whose value is the next word. They tell where a program's arguments begin.
const VALUED: &str = "-p --package --exclude --bin --example --test --bench -F --features -j --jobs \
    --target --target-dir -m --manifest-path --lockfile-path --message-format --color --config -Z";

/// The options that both commands have.
const OF_BOTH: &str = "-p -F -j -m -C -q --quiet -v --verbose";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Run,
    Test,
    Bench,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Verb::Run => "run",
            Verb::Test => "test",
            Verb::Bench => "bench",
        }
    }
}

#[derive(Debug)]
pub struct Arguments {
    pub record: Vec<OsString>,
    pub is_reported: bool,
    pub verb: Verb,
    /// From `--profile` or `--release`, which are left out of `cargo`.
    pub profile: Option<String>,
    /// What follows the verb.
    pub cargo: Vec<OsString>,
}

#[derive(Parser)]
#[command(name = "cargo rprof", no_binary_name = true)]
struct RecordLine {
    #[command(flatten)]
    record: Record,
}

/// Exits with a message if the flags are wrong.
pub fn record(flags: &[OsString], program: &[OsString]) -> Record {
    RecordLine::parse_from([flags, &["--".into()], program].concat()).record
}

impl Arguments {
    pub fn parse(words: Vec<OsString>) -> Result<Arguments> {
        let definition = RecordLine::command();
        let (mut record, mut cargo) = (Vec::new(), Vec::new());
        let (mut verb, mut profile, mut is_reported) = (None, None, true);
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let (name, value) = split_option(&text);
            let is_among = |names: &str| names.split_whitespace().any(|it| it == name);
            let is_records = verb.is_none() || !is_among(OF_BOTH);
            let flag = definition.get_arguments().find(|flag| is_records && is_named(flag, name));
            if let Some(flag) = flag {
                if ["pids", "tids", "all_cpus", "cpus", "cgroup"].contains(&flag.get_id().as_str())
                {
                    bail!(
                        "{name} would choose what to record, which Cargo does; its options follow the verb"
                    );
                }
                let takes_next = flag.get_action().takes_values() && !flag.is_require_equals_set();
                record.push(word);
                record.extend((takes_next && value.is_none()).then(|| words.next()).flatten());
            } else if text == "--no-report" {
                is_reported = false;
            } else if verb.is_none() {
                let found =
                    [Verb::Run, Verb::Test, Verb::Bench].into_iter().find(|it| it.name() == text);
                verb = Some(found.with_context(|| {
                    format!(
                        "expected run, test, bench or an option of `rprof record`, and not `{text}`"
                    )
                })?);
            } else if text == "-r" || text == "--release" {
                profile.get_or_insert("release".to_owned());
            } else if name == "--profile" {
                let next = || Some(words.next()?.to_string_lossy().into_owned());
                profile =
                    Some(value.map(str::to_owned).or_else(next).context("--profile needs a name")?);
            } else {
                cargo.push(word);
                if text == "--" || verb == Some(Verb::Run) && !text.starts_with('-') {
                    cargo.extend(words.by_ref());
                } else if is_among(VALUED) && value.is_none() {
                    cargo.extend(words.next());
                }
            }
        }
        let verb = verb.context("say what to profile: run, test or bench")?;
        Ok(Arguments { record, is_reported, verb, profile, cargo })
    }

    /// The command that a sum of recordings goes by.
    pub fn title(&self) -> Vec<String> {
        let rest = self.cargo.iter().map(|word| word.to_string_lossy().into_owned());
        ["cargo", self.verb.name()].map(String::from).into_iter().chain(rest).collect()
    }
}

/// The name of an option, and the value that is in the same word.
fn split_option(word: &str) -> (&str, Option<&str>) {
    let parts = match word.starts_with("--") {
        true => word.split_once('='),
        false => {
            word.split_at_checked(2).filter(|(_, rest)| word.starts_with('-') && !rest.is_empty())
        }
    };
    parts.map_or((word, None), |(name, value)| (name, Some(value)))
}

fn is_named(flag: &Arg, name: &str) -> bool {
    flag.get_long().is_some_and(|long| name.strip_prefix("--") == Some(long))
        || flag.get_short().is_some_and(|short| name == format!("-{short}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Record's words, the profile, and Cargo's words.
    fn split(line: &str) -> Result<[String; 3]> {
        let it = Arguments::parse(line.split(' ').map(OsString::from).collect())?;
        let join = |words: Vec<OsString>| words.join(" ".as_ref()).into_string().unwrap();
        Ok([join(it.record), it.profile.unwrap_or_default(), join(it.cargo)])
    }

    #[test]
    fn each_word_goes_to_the_command_that_it_is_for() {
        for (line, expected) in [
            ("-F 99 -o test run -F fast -p app", ["-F 99 -o test", "", "-F fast -p app"]),
            (
                "test name --freq=99 -oout -r -- -o x",
                ["--freq=99 -oout", "release", "name -- -o x"],
            ),
            ("run --bin app --off-cpu --profile dev -q", ["--off-cpu", "dev", "--bin app -q"]),
            ("-j any test -j 4 -j2", ["-j any", "", "-j 4 -j2"]),
            ("run --locked input -o out --release", ["", "", "--locked input -o out --release"]),
            ("-vv bench --profile=fast --test -o", ["-vv", "fast", "--test -o"]),
        ] {
            assert_eq!(split(line).unwrap(), expected, "{line}");
        }
        for line in ["build", "-o run", "-p app run", "run -a", "--bin app run", "test --profile"] {
            assert!(split(line).is_err(), "{line}");
        }
    }
}
