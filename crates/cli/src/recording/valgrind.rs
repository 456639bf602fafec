//! `rprof --tool=callgrind`, which takes Valgrind's command line.

use std::ffi::OsString;
use std::fs::File;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rprof_sampler::live::{Options, Target, real_counters};
use rprof_sampler::spec;

use super::controls::{self, FileName, Manner, yes_or_no};
use super::flags::SamplingFlags;
use super::job::Job;
use super::status_line::StatusLine;
use crate::reading::output;

/// Options that only tune Valgrind's machinery, its error reports or a file's encoding.
const WITHOUT_EFFECT: &str = "alignment allow-mismatched-debuginfo aspace-minaddr \
    avg-transtab-entry-size child-silent-after-fork command-line-only compress-pos \
    default-suppressions dsymutil error-exitcode error-limit error-markers exit-on-first-error \
    fair-sched fullpath-after gen-suppressions input-fd keep-debuginfo kernel-variant \
    main-stacksize max-stackframe max-threads merge-recursive-frames num-callers \
    num-transtab-sectors px-default px-file-backed read-inline-info read-var-info redzone-size \
    resync-filter run-cxx-freeres run-libc-freeres show-below-main show-emwarns show-error-list \
    sigill-diagnostics sim-hints smc-check soname-synonyms suppressions time-stamp \
    unw-stack-scan-frames unw-stack-scan-thresh valgrind-stacksize vex-guest-max-insns \
    vex-iropt-register-updates vgdb-poll vgdb-shadow-registers";

/// Options that rprof cannot honour: their names, the value that asks for nothing, and why.
const UNHONOURED: [(&str, &str, &str); 9] = [
    ("collect-jumps trace-jump", "no", "a sampler sees no jumps"),
    ("collect-bus collect-alloc", "no", "a sampler does not count these"),
    ("collect-systime", "no", "time in the kernel is sampled like any other, as root"),
    ("simulate-wb simulate-hwpref cacheuse I1 D1 LL L2", "no", "no cache is simulated"),
    ("fn-skip skip-plt skip-direct-rec dump-bb dump-bbs", "", "stacks are written as they are"),
    ("dump-line compress-strings demangle", "yes", "files always have lines, ids and plain names"),
    ("trace-children-skip trace-children-skip-by-arg", "", "all children are traced, or none"),
    (
        "vgdb-error vgdb-stop-at track-fds xml xml-fd xml-file xml-socket",
        "no",
        "this is no debugger",
    ),
    ("log-socket extra-debuginfo-path debuginfo-server", "", "rprof has no such setting"),
];

/// Stand in for `valgrind --tool=callgrind`, at native speed
#[derive(Parser)]
#[command(name = "rprof", version, args_override_self = true)]
#[command(override_usage = "rprof --tool=callgrind [OPTIONS] PROGRAM [ARGS]...")]
// The flags for sampling refer to one that only other targets have.
#[command(group = clap::ArgGroup::new("cpus"))]
pub struct Valgrind {
    #[arg(long, value_parser = ["callgrind"], hide = true)]
    tool: String,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    /// Say which libraries are loaded and which dumps are made
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

    /// Write messages to this file, in whose name %p is the pid
    #[arg(long, value_name = "FILE")]
    log_file: Option<OsString>,

    /// Write messages to this descriptor
    #[arg(long, value_name = "N")]
    log_fd: Option<u32>,

    /// Profile the programs that children run too
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    trace_children: Option<bool>,

    /// Sample the real caches' misses, where there are hardware counters
    #[arg(long, alias = "simulate-cache", value_name = "yes|no")]
    #[arg(value_parser = yes_or_no(), hide_possible_values = true)]
    cache_sim: Option<bool>,

    /// Sample the real mispredicted branches, where there are hardware counters
    #[arg(long, value_name = "yes|no", value_parser = yes_or_no(), hide_possible_values = true)]
    branch_sim: Option<bool>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,

    #[command(flatten)]
    controls: controls::Flags,

    #[command(flatten)]
    sampling: SamplingFlags,

    #[arg(skip)]
    remarks: Vec<String>,
}

impl Valgrind {
    /// `None` unless a `--tool` comes before the first word that is no option.
    pub fn from_command_line() -> Option<Valgrind> {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        let is_option =
            |word: &&OsString| word.as_encoded_bytes().starts_with(b"-") && *word != "--";
        let end = 1 + words.iter().skip(1).take_while(is_option).count();
        let is_tool = |word: &OsString| word.as_encoded_bytes().starts_with(b"--tool=");
        words.get(1..end)?.iter().any(is_tool).then_some(())?;
        let (options, remarks) = translate(&words[1..end]);
        words.splice(1..end, options);
        Some(Valgrind { remarks, ..Valgrind::parse_from(words) })
    }

    pub fn run(self) -> Result<ExitCode> {
        let mut line = match self.log()? {
            Some(log) => StatusLine::to_log(self.quiet, log),
            None => StatusLine::new(self.quiet),
        };
        self.remarks.iter().for_each(|remark| line.warn(remark));
        let mut options = self.sampling.resolve(self.controls.starts_paused())?;
        let simulated = [self.cache_sim, self.branch_sim].map(|flag| flag == Some(true));
        add_real_counters(&mut options, simulated, &mut line);

        let mut controls = self.controls.resolve(Manner::Valgrind)?;
        controls.rules.client_requests = true;
        controls.rules.skips_other_programs = self.trace_children != Some(true);
        // There is no other file, so a run whose costs would be lost does not begin.
        let base = controls.files.name.path(std::process::id());
        ensure!(!base.is_dir(), "{} is a directory", base.display());
        if !base.starts_with("/dev") {
            let trial = tempfile::tempfile_in(output::folder_of(&base));
            trial.with_context(|| format!("cannot write {}", base.display()))?;
        }
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        let (target, verbose) = (Target::Command(command), self.verbose > 0);
        Job { target, options, controls, output: None, delay: None, duration: None, verbose }
            .run(line)
    }

    fn log(&self) -> Result<Option<File>> {
        let (path, is_new) = match (&self.log_file, self.log_fd) {
            (Some(name), _) => {
                let name = FileName::parse(name).context("--log-file is not understood")?;
                (name.path(std::process::id()), true)
            }
            (None, None | Some(2)) => return Ok(None),
            (None, Some(fd)) => (format!("/proc/self/fd/{fd}").into(), false),
        };
        let log =
            if is_new { File::create(&path) } else { File::options().append(true).open(&path) };
        log.map(Some).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn add_real_counters(options: &mut Options, [caches, branches]: [bool; 2], line: &mut StatusLine) {
    for (flag, is_asked, is_caches) in [("cache", caches, true), ("branch", branches, false)] {
        let counters = if is_asked { real_counters(is_caches, !is_caches) } else { continue };
        if counters.is_empty() {
            line.warn(format_args!(
                "ignoring --{flag}-sim: this machine has no such hardware counters"
            ));
        } else if options.events.is_empty() {
            options.events = ["cycles", "instructions"].map(spec::generic).into();
        }
        options.events.extend(counters);
    }
}

/// Puts Valgrind's options into rprof's spelling. Also says which are left out for a reason.
fn translate(words: &[OsString]) -> (Vec<OsString>, Vec<String>) {
    let (mut options, mut remarks) = (Vec::<OsString>::new(), Vec::new());
    for word in words {
        let text = word.to_str().unwrap_or_default();
        let text =
            text.strip_prefix("--callgrind:").or(text.strip_prefix("--")).unwrap_or_default();
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_among = |names: &str| names.split_whitespace().any(|it| it == name);
        if name == "toggle-collect" {
            // It implies --collect-atstart=no, and the later word counts.
            options.retain(|it| !it.as_encoded_bytes().starts_with(b"--collect-atstart="));
        }
        if let Some((_, harmless, reason)) = UNHONOURED.iter().find(|it| is_among(it.0)) {
            remarks.extend((value != *harmless).then(|| format!("ignoring --{name}: {reason}")));
        } else if matches!(stem, "separate-callers" | "separate-recs") && stem != name {
            options.push(format!("--{stem}={}={value}", &name[stem.len()..]).into());
        } else if !is_among(WITHOUT_EFFECT) && word != "-s" {
            options.push(if text.is_empty() { word.clone() } else { format!("--{text}").into() });
        }
    }
    remarks.dedup();
    (options, remarks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valgrinds_spellings_are_translated() {
        let line = "-q --smc-check=all --separate-callers3=f --collect-jumps=yes --collect-bus=no \
                    --collect-atstart=yes --callgrind:toggle-collect=g --separate-recs=1";
        let (options, remarks) =
            translate(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert_eq!(
            options,
            ["-q", "--separate-callers=3=f", "--toggle-collect=g", "--separate-recs=1"]
        );
        assert_eq!(remarks, ["ignoring --collect-jumps: a sampler sees no jumps"]);
    }
}
