//! `rprof doctor`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use nix::unistd::geteuid;
use rprof_profile::{Frame, FrameId, FrameKind, LibraryId, NameQuality};
use rprof_sampler::Backing;
use rprof_sampler::live::{Abilities, Mapped, Options, PmuFault, Survey, survey};
use rprof_symbols::{Binary, DebugFileLocator, Process, SymbolSource, Symbolizer};
use rprof_text::plain;
use rprof_unwind::Image;

/// Say what this machine and user can record, and what a process's binaries lack
#[derive(clap::Args)]
pub struct Doctor {
    /// Also look at this process
    #[arg(short, long)]
    pid: Option<u32>,
}

/// One line of the answer.
struct Finding {
    fine: bool,
    subject: String,
    text: String,
}

fn finding(fine: bool, subject: &str, text: impl Into<String>) -> Finding {
    Finding { fine, subject: plain(subject).into_owned(), text: text.into() }
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let abilities = Abilities::probe(&Options::default())?;
        print("This machine and user", &machine(&abilities))?;
        if let Some(pid) = self.pid {
            let survey = survey(pid)?;
            let command = survey.command.join(" ");
            let title = format!("\nProcess {}: {}", survey.task.pid, plain(&command));
            print(&title, &process(&survey, &abilities))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print(title: &str, findings: &[Finding]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let width = findings.iter().map(|it| it.subject.chars().count()).max().unwrap_or(0);
    writeln!(out, "{title}")?;
    findings.iter().try_for_each(|Finding { fine, subject, text }| {
        writeln!(out, "  {:4}  {subject:width$}  {text}", if *fine { "ok" } else { "note" })
    })
}

fn machine(abilities: &Abilities) -> Vec<Finding> {
    let Abilities { pmu_fault, stack_copy, most_threads, cpus, .. } = *abilities;
    let level = abilities.paranoid_level.map_or("unknown".into(), |level| level.to_string());
    let in_kernel = !abilities.event.user_only;
    let kernel_names = name_quality(SymbolSource::Kernel, u64::MAX >> 1) > NameQuality::Nothing;
    let (ring, copy) = (abilities.ring_size >> 10, stack_copy.div_ceil(1024));
    let as_root = |cure| if geteuid().is_root() { "" } else { cure };
    let choose = |fine: bool, subject, good: &str, bad: &str| {
        finding(fine, subject, if fine { good } else { bad })
    };
    vec![
        match pmu_fault {
            None => finding(true, "hardware counters", "cycles are sampled"),
            Some(PmuFault::Absent) => finding(
                false,
                "hardware counters",
                "there are none, as in most virtual machines, so cpu-clock is sampled",
            ),
            Some(fault) => {
                finding(false, "hardware counters", format!("{fault}, so cpu-clock is sampled"))
            }
        },
        choose(
            in_kernel,
            "paranoid level",
            &format!("{level}: user and kernel code are sampled"),
            &format!(
                "{level}: only user code is sampled{}",
                as_root("; for the kernel too, record as root")
            ),
        ),
        choose(
            kernel_names,
            "kernel symbols",
            "readable",
            &format!("hidden{}", as_root("; record as root to name them")),
        ),
        choose(
            copy == 64,
            "locked memory",
            &format!("enough for {ring} KiB of ring a CPU and {copy} KiB of stack a sample"),
            &format!("only {copy} KiB of stack a sample; raise `ulimit -l` for 64 KiB"),
        ),
        deep_stacks(abilities),
        choose(
            most_threads >= 1000,
            "open files",
            &format!("enough for {most_threads} threads on {cpus} CPUs"),
            &format!("enough for only {most_threads} threads on {cpus} CPUs; raise `ulimit -Hn`"),
        ),
    ]
}

fn deep_stacks(abilities: &Abilities) -> Finding {
    let Err(error) = &abilities.deep_copies else {
        return finding(
            true,
            "deep stacks",
            match abilities.watchpoints {
                true => "copied by BPF, and the deepest proved by watchpoints",
                false => "copied by BPF, as far as 2% of the time allows",
            },
        );
    };
    let now = match abilities.watchpoints {
        true => "whole only while their outer frames last",
        false => "cut, since there are no watchpoints",
    };
    finding(false, "deep stacks", format!("{now}; {error}"))
}

fn process(survey: &Survey, abilities: &Abilities) -> Vec<Finding> {
    let fits = (survey.threads as u64) < abilities.most_threads;
    let cure = if fits { "" } else { "; raise `ulimit -Hn`, or choose some with -t" };
    let mut findings = vec![finding(fits, "threads", format!("{}{cure}", survey.threads))];
    let process = Process::capture(survey.task.pid);
    let mut generates_code = false;
    for Mapped { path, backing } in &survey.mapped {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match backing {
            Backing::Binary(binary) => {
                let (path, process) = (path.clone(), Some(process.clone()));
                let source = SymbolSource::Binary { binary: Arc::clone(binary), path, process };
                findings.push(library(&name, binary, source));
            }
            Backing::Unreadable(_, cause) => {
                let cause = cause.as_deref().unwrap_or("it cannot be read");
                let text = format!("has no names and may cut stacks: {cause}");
                findings.push(finding(false, &name, text));
            }
            Backing::Generated => generates_code |= !name.starts_with("[vsyscall"),
        }
    }
    if generates_code {
        let named = name_quality(SymbolSource::Jit { process }, 0) > NameQuality::Nothing;
        let text = match named {
            true => "named by its perf map",
            false => "it has no perf map (node --perf-basic-prof, java -XX:+DumpPerfMapAtExit)",
        };
        findings.push(finding(named, "generated code", text));
    }
    findings
}

fn library(name: &str, binary: &Binary, source: SymbolSource) -> Finding {
    let mut lacks = Vec::new();
    match name_quality(source, binary.entry_point().unwrap_or(0)) {
        NameQuality::DebugInfo => {}
        // The kernel ships it so, and no file can be had for it.
        _ if name == "[vdso]" => return finding(true, name, "names and unwind tables"),
        NameQuality::Symbols => lacks.push("no lines or inlined frames (build with -g)"),
        _ => lacks.push("stripped (install its debug package, or set DEBUGINFOD_URLS)"),
    }
    if binary.eh_frame().or_else(|| binary.debug_frame()).is_none() {
        lacks.push("no unwind tables, so some stacks may be cut");
    }
    match lacks.is_empty() {
        true => finding(true, name, "names, lines and unwind tables"),
        false => finding(false, name, lacks.join("; ")),
    }
}

/// What a recording would find, asked the way that a recording asks.
fn name_quality(source: SymbolSource, address: u64) -> NameQuality {
    let library = LibraryId::new(0);
    let mut symbolizer = Symbolizer::new(DebugFileLocator::default(), 0);
    symbolizer.add_library(library, source);
    let frame = Frame { library, address, kind: FrameKind::Interrupted };
    let names = symbolizer.name(&[(FrameId::new(0), frame)]);
    names.libraries.last().map_or(NameQuality::Nothing, |&(_, quality)| quality)
}
