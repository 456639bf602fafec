//! What a recording lacks and what to do about it, in words.

#[cfg(test)]
mod tests;

use rprof_profile::analysis::{EventQuality, Quality, TruncatedStacks, python, share};
use rprof_profile::{
    BranchKind, Event, Library, LibraryKind, NameQuality, Profile, Protection, Truncation, Unit,
    Unsampled, Unwinding,
};

use crate::numbers::{amount, counted, duration, percent};
use crate::plain;

/// Below these shares, a gap would not change what a reader concludes.
const NOTABLE_TRUNCATED: f64 = 0.01;
const NOTABLE_UNNAMED: f64 = 0.02;
const NOTABLE_UNSAMPLED: f64 = 0.05;
const NOTABLE_IN_KERNEL: f64 = 0.1;
const NOTABLE_IN_PYTHON: f64 = 0.2;

/// How many libraries or causes are named for one kind of gap.
const MOST_CAUSES: usize = 3;

const NOT_HERE: &str = "no file here has its build id. Bring one with `perf archive` or --symfs; \
                        `perf record --buildid-mmap` notes every id.";

/// Such as `12,345 samples over 3.1 s, 99.9% of stacks whole`.
pub fn summary(profile: &Profile) -> String {
    summary_of(profile, &Quality::of(profile))
}

/// A sentence or two for each gap that matters.
pub fn warnings(profile: &Profile) -> Vec<String> {
    warnings_of(profile, &Quality::of(profile))
}

/// For `--collect-jumps`, if there are none to write.
pub fn why_no_jumps(profile: &Profile) -> Option<&'static str> {
    if profile.graph.is_some() {
        Some("there are no jumps: those of a Callgrind file are not kept")
    } else if profile.branch_stacks.is_empty() {
        Some(
            "there are no jumps: the recording has no branch records, which `record -b` takes on a \
             CPU that has them",
        )
    } else if profile.branches.iter().all(|branch| branch.kind == BranchKind::Unknown) {
        Some(
            "there are no jumps: the code of the branch records is not here; --symfs can point to it",
        )
    } else {
        None
    }
}

pub fn summary_of(profile: &Profile, quality: &Quality) -> String {
    let &Quality { samples, whole, unchecked, .. } = quality;
    let mut text =
        format!("{} over {}", counted(samples, "sample"), duration(profile.status.duration));
    if unchecked < samples {
        text += &format!(", {} of stacks whole", percent(whole, samples));
        if unchecked > 0 {
            text += &format!(", {} unchecked", percent(unchecked, samples));
        }
    }
    text
}

pub fn warnings_of(profile: &Profile, quality: &Quality) -> Vec<String> {
    let mut warnings = Vec::new();
    if !profile.status.finished {
        warnings.push(format!(
            "The recording is unfinished: the recorder is still running, was killed or could not \
             write on. It holds the first {}.",
            duration(profile.status.duration)
        ));
    }
    if profile.status.calls_missed {
        let warning =
            "Some calls may have gone uncounted, so the counts of calls are lower bounds.";
        warnings.push(warning.to_owned());
    }
    warnings.extend(untimed(profile));
    warnings.extend(left_out(profile));
    warnings.extend(without_python_frames(profile, quality));
    if share(quality.truncated_samples(), quality.samples) >= NOTABLE_TRUNCATED {
        let causes =
            quality.truncated.iter().map(|group| (group.samples, truncation(profile, group)));
        warnings.push(with_causes("of stacks are cut", causes.collect(), quality.samples));
    }
    // The other events would name the same libraries again.
    if let Some(event) = quality.events.iter().find(|event| event.sampled.weight > 0) {
        let weight = event.unnamed.iter().map(|it| it.1).fold(0, u64::saturating_add);
        let total = event.sampled.weight;
        if share(weight, total) >= NOTABLE_UNNAMED {
            let cause =
                |&(library, weight)| (weight, unnamed(profile, &profile.libraries[library]));
            let causes = event.unnamed.iter().map(cause).collect();
            warnings.push(with_causes("of the cost has no function name", causes, total));
        }
    }
    for (event, quality) in profile.events.iter().zip(&quality.events) {
        let gaps = [
            lost(event, quality),
            throttled(event, quality),
            in_kernel(profile, event, quality),
            unsampled(event, quality),
            missing(event, quality),
        ];
        warnings.extend(gaps.into_iter().flatten());
    }
    warnings.extend(crate::events::warnings(profile));
    warnings
}

/// The sum, and then the largest `causes`: each an amount, and words that begin with a place.
fn with_causes(what: &str, causes: Vec<(u64, String)>, total: u64) -> String {
    let sum = causes.iter().map(|&(amount, _)| amount).fold(0, u64::saturating_add);
    let head = format!("{} {what}", percent(sum, total));
    if let [(_, only)] = &causes[..] {
        return head + only;
    }
    let mut text = head + ".";
    for (rank, (amount, cause)) in causes.iter().take(MOST_CAUSES).enumerate() {
        if rank == 0 || share(*amount, sum) >= 0.1 {
            text += &format!(" {}{cause}", percent(*amount, total));
        }
    }
    text
}

/// What ran, and is not in the recording.
fn left_out(profile: &Profile) -> Vec<String> {
    let protected = profile.status.protected.iter().map(|program| {
        let cause = match program.cause {
            Protection::SetUserId => "is set-user-ID",
            Protection::SetGroupId => "is set-group-ID",
            Protection::Capabilities => "has file capabilities",
            Protection::ExecuteOnly => "may be run but not read",
        };
        let cure = if profile.run.by_root { "" } else { " Record as root." };
        let name = plain(&program.name);
        format!("{name} {cause}, so the kernel let neither it nor its children be sampled.{cure}")
    });
    let mut names: Vec<_> = profile.status.outliving.iter().map(|name| plain(name)).collect();
    let count = names.len() as u64;
    names.dedup();
    let more = if names.len() > MOST_CAUSES { ", ..." } else { "" };
    let outliving = (count > 0).then(|| {
        format!(
            "The recording ended with its target, which left {} behind ({}{more}). \
             --wait-for-children goes on until they have exited.",
            if count == 1 { "a child".to_owned() } else { format!("{count} children") },
            names[..names.len().min(MOST_CAUSES)].join(", "),
        )
    });
    protected.chain(outliving).collect()
}

/// For the timed functions that were called, and have no time.
pub fn untimed(profile: &Profile) -> Option<String> {
    let names = &profile.status.untimed;
    let listed = Vec::from_iter(names.iter().take(MOST_CAUSES).map(|name| plain(name)));
    let more = if names.len() > MOST_CAUSES { ", ..." } else { "" };
    let cure = if profile.run.by_root { "" } else { ", time fewer functions, or record as root" };
    (!names.is_empty()).then(|| {
        format!(
            "No call of {}{more} has a time: none returned, or no breakpoint was there to see it. \
             Time a caller{cure}.",
            listed.join(", ")
        )
    })
}

fn without_python_frames(profile: &Profile, quality: &Quality) -> Option<String> {
    let (id, event) = quality.events.iter_enumerated().find(|(_, it)| it.sampled.weight > 0)?;
    let (weight, total) = (python::weight_without_frames(profile, id), event.sampled.weight);
    (share(weight, total) >= NOTABLE_IN_PYTHON).then(|| {
        format!(
            "For Python's functions, run `python -X perf` (3.12 and later): {} of the cost is in \
             CPython, without them.",
            percent(weight, total)
        )
    })
}

fn truncation(profile: &Profile, group: &TruncatedStacks) -> String {
    let run = &profile.run;
    let library = group.library.map(|id| &profile.libraries[id]);
    let cause = match group.cause {
        Truncation::TooDeep if run.unwinding == Unwinding::FramePointer => {
            "they have more frames than the kernel follows. Record without `--call-graph fp`."
        }
        Truncation::TooDeep | Truncation::MissingPage if run.by_perf && run.stack_copy > 65000 => {
            "perf copied too little of them. Use `rprof record`."
        }
        Truncation::TooDeep | Truncation::MissingPage if run.by_perf => {
            "perf copied too little of them. Use `rprof record`, or `--call-graph dwarf,65528`."
        }
        Truncation::NoUnwindInfo if run.by_perf && library.is_some_and(is_missing) => NOT_HERE,
        Truncation::TooDeep if profile.status.dropped_copies > 0 => &format!(
            "they go on where rprof could not copy them, and BPF's ring buffer refused a copy {}. Lower -F.",
            counted(profile.status.dropped_copies, "time")
        ),
        Truncation::TooDeep if profile.status.stackless > group.samples / 2 => {
            "rprof was held up, as by a crowd of threads, and had no room for their stacks. Attach from another terminal or unit, or record as root."
        }
        Truncation::TooDeep if run.deep_stacks || run.by_root => {
            "they go on where rprof could not copy them. Their inner frames are right."
        }
        Truncation::TooDeep => &format!(
            "they go on past the copy of up to {} KiB, or in another stack. Record as root, on Linux 5.17 or later, to get them whole.",
            run.stack_copy.div_ceil(1024)
        ),
        Truncation::MissingPage if run.deep_stacks || run.by_root => {
            "a page of the stack was not in memory. Their inner frames are right."
        }
        Truncation::MissingPage => {
            "a page of the stack was not in memory. Record as root, on Linux 5.17 or later, to get past it."
        }
        Truncation::NoUnwindInfo => &no_unwind_info(profile, library),
        Truncation::BadUnwindInfo => "its unwind tables lead to no caller there.",
    };
    let place = library.map(|library| format!(" in {}", plain(library.name()))).unwrap_or_default();
    format!("{place}: {cause}")
}

fn no_unwind_info(profile: &Profile, library: Option<&Library>) -> String {
    let text = match (profile.run.unwinding, library.map(|library| (library.kind, library))) {
        (Unwinding::FramePointer, _) => {
            "it keeps no frame pointer. Record without `--call-graph fp`."
        }
        (_, Some((LibraryKind::Unreadable, library))) => return unreadable(library),
        (_, Some((LibraryKind::Kernel, _))) => "the program's registers were not saved yet.",
        (Unwinding::Dwarf, _) => {
            "that code has no unwind tables. Record without `--call-graph dwarf`."
        }
        (_, Some((LibraryKind::Jit, _))) if has_option(profile, "-XX:+PreserveFramePointer") => {
            "this generated code keeps no frame pointer."
        }
        (_, Some((LibraryKind::Jit, _))) => {
            "this generated code keeps no frame pointer. Have the runtime keep it (Java: \
             -XX:+PreserveFramePointer)."
        }
        (_, Some((_, library))) if library.lacks_cfi => {
            "it has neither unwind tables nor frame pointers. Build it with \
             -fasynchronous-unwind-tables or -fno-omit-frame-pointer."
        }
        _ => "no unwind table covers that code, and its instructions do not show its caller.",
    };
    text.to_owned()
}

fn has_option(profile: &Profile, option: &str) -> bool {
    profile.run.command.iter().any(|word| word == option)
}

fn unreadable(library: &Library) -> String {
    match &library.error {
        Some(error) => format!("the file could not be read: {}.", plain(error)),
        None => "the file could not be read.".to_owned(),
    }
}

fn is_missing(library: &Library) -> bool {
    matches!(
        (library.kind, library.names),
        (LibraryKind::Unreadable | LibraryKind::Kernel, NameQuality::Nothing)
    )
}

fn unnamed(profile: &Profile, library: &Library) -> String {
    let remedy = match (library.kind, library.names) {
        _ if profile.run.by_perf && is_missing(library) => NOT_HERE,
        (LibraryKind::Jit, _) if profile.run.by_perf => {
            "this is generated code. Use `perf inject --jit`, or `rprof record`."
        }
        (LibraryKind::Binary, NameQuality::Nothing | NameQuality::Exports) => {
            "it is stripped. Get its debug file, and read the recording with --debug-dir or \
             DEBUGINFOD_URLS."
        }
        (LibraryKind::Binary, _) => "no symbol covers that code. Assembly needs .type and .size.",
        (LibraryKind::Unreadable, _) => &unreadable(library),
        (LibraryKind::Kernel, NameQuality::Nothing) if profile.run.by_root => {
            "its addresses were hidden even from root, by kernel.kptr_restrict or for want of CAP_SYSLOG."
        }
        (LibraryKind::Kernel, NameQuality::Nothing) => {
            "/proc/kallsyms hid its addresses. Record as root."
        }
        (LibraryKind::Kernel, _) => "/proc/kallsyms does not list that code.",
        (LibraryKind::Jit, quality) if quality > NameQuality::Nothing => {
            "the runtime's perf map or jitdump does not list that code."
        }
        (LibraryKind::Jit, _) if has_option(profile, "-XX:+DumpPerfMapAtExit") => {
            "Java writes its perf map only when it exits. `jcmd PID Compiler.perfmap` does so sooner."
        }
        (LibraryKind::Jit, _) => {
            "this is generated code. Have the runtime write a perf map (node --perf-basic-prof, \
             java -XX:+DumpPerfMapAtExit, python -X perf)."
        }
        (LibraryKind::Unmapped, _) if profile.status.tallies.iter().any(|it| it.lost > 0) => {
            "no known mapping holds those addresses, and records were lost."
        }
        (LibraryKind::Unmapped | LibraryKind::Unsampled, _) => {
            "no known mapping holds those addresses."
        }
    };
    format!(" in {}: {remedy}", plain(library.name()))
}

fn lost(event: &Event, quality: &EventQuality) -> Option<String> {
    let lost = quality.tally.lost;
    let (part, shown) = match quality.unsampled(Unsampled::Lost) {
        0 => (percent(lost, lost.saturating_add(quality.sampled.samples)), String::new()),
        weight => (
            percent(weight, quality.sampled.weight),
            format!(" Their cost is shown as {}.", Unsampled::Lost.label()),
        ),
    };
    (lost > 0).then(|| {
        format!(
            "Lost {} of {} ({part}): the recorder fell behind.{shown} Raise the buffer size with -m, \
             or lower -F.",
            counted(lost, "sample"),
            plain(&event.name)
        )
    })
}

fn throttled(event: &Event, quality: &EventQuality) -> Option<String> {
    (quality.tally.throttled > 0).then(|| {
        format!(
            "The kernel throttled the sampling of {} {}, so busy stretches have too few samples. \
             Lower -F.",
            plain(&event.name),
            counted(quality.tally.throttled, "time")
        )
    })
}

/// How to get the right to sample the kernel. Root in a container may lack it.
pub(crate) fn with_kernel(profile: &Profile) -> &'static str {
    if profile.run.by_root { "Give rprof CAP_PERFMON" } else { "Record as root" }
}

fn in_kernel(profile: &Profile, event: &Event, quality: &EventQuality) -> Option<String> {
    let (weight, total) = (quality.unsampled(Unsampled::Kernel), quality.sampled.weight);
    // A hardware counter stops in the kernel, so that share comes from the scheduler's ticks.
    let about = if event.unit == Unit::Count { "About " } else { "" };
    (share(weight, total) >= NOTABLE_IN_KERNEL).then(|| {
        format!(
            "{about}{} of {} is in the kernel, and is shown as {}. {} to see what calls it.",
            percent(weight, total),
            plain(&event.name),
            Unsampled::Kernel.label(),
            with_kernel(profile)
        )
    })
}

fn unsampled(event: &Event, quality: &EventQuality) -> Option<String> {
    let (weight, total) = (quality.unsampled(Unsampled::Missed), quality.sampled.weight);
    // With a handful of samples, the time after the last is much of the whole.
    (share(weight, total) >= NOTABLE_UNSAMPLED && weight > quality.period.saturating_mul(4)).then(
        || {
            format!(
                "{} of {} is shown as {}: the kernel samples no context switch, no end of an exit, \
             and no task that is shorter than the period.",
                percent(weight, total),
                plain(&event.name),
                Unsampled::Missed.label()
            )
        },
    )
}

/// For recordings that have no rows for what was not sampled.
fn missing(event: &Event, quality: &EventQuality) -> Option<String> {
    let total = quality.tally.counted?;
    // A clock runs on in the kernel even if it may not sample there; a hardware counter stops.
    let has_kernel = event.user_only && event.unit == Unit::Nanoseconds;
    (share(quality.missing, total) >= NOTABLE_IN_KERNEL).then(|| {
        format!(
            "Samples cover only {} of the {} counted{}.",
            percent(quality.sampled.weight, total),
            amount(total, event),
            if has_kernel { ", which includes time in the kernel" } else { "" }
        )
    })
}
