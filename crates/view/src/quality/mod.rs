//! What a recording lacks and what to do about it, in words.

#[cfg(test)]
mod tests;

use rprof_profile::analysis::{CutStacks, EventQuality, Quality, share};
use rprof_profile::{
    Event, Library, LibraryKind, NameQuality, Profile, Truncation, Unit, Unwinding,
};

use crate::numbers::{amount, counted, duration, percent};
use crate::plain;

/// Below these shares, a gap would not change what a reader concludes.
const NOTABLE_CUT: f64 = 0.01;
const NOTABLE_UNNAMED: f64 = 0.02;
const NOTABLE_UNSAMPLED: f64 = 0.1;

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

pub(crate) fn summary_of(profile: &Profile, quality: &Quality) -> String {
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

pub(crate) fn warnings_of(profile: &Profile, quality: &Quality) -> Vec<String> {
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
    if share(quality.cut_samples(), quality.samples) >= NOTABLE_CUT {
        let is_notable = |(rank, group): &(usize, &CutStacks)| {
            *rank == 0 || share(group.samples, quality.samples) >= NOTABLE_CUT / 2.0
        };
        let groups = quality.cut.iter().take(MOST_CAUSES).enumerate().filter(is_notable);
        warnings.extend(groups.map(|(_, group)| cut(profile, group, quality.samples)));
    }
    // The other events would name the same libraries again.
    if let Some(event) = quality.events.iter().find(|event| event.sampled.weight > 0) {
        let total = event.sampled.weight;
        for &(library, weight) in event.unnamed.iter().take(MOST_CAUSES) {
            if share(weight, total) >= NOTABLE_UNNAMED {
                warnings.push(unnamed(
                    profile,
                    &profile.libraries[library],
                    &percent(weight, total),
                ));
            }
        }
    }
    for (event, quality) in profile.events.iter().zip(&quality.events) {
        let gaps = [lost, throttled, unsampled];
        warnings.extend(gaps.iter().filter_map(|gap| gap(event, quality)));
    }
    warnings.extend(crate::events::warnings(profile));
    warnings
}

fn cut(profile: &Profile, group: &CutStacks, samples: u64) -> String {
    let run = &profile.run;
    let library = group.library.map(|id| &profile.libraries[id]);
    let cause = match group.cause {
        Truncation::TooDeep if run.unwinding == Unwinding::FramePointer => {
            "they have more frames than the kernel follows. Record without `--call-graph fp`."
        }
        Truncation::TooDeep | Truncation::MissingPage if run.by_perf => {
            "perf copied too little of them. Use `rprof record`, or `--call-graph dwarf,65528`."
        }
        Truncation::NoUnwindInfo if run.by_perf && library.is_some_and(is_missing) => NOT_HERE,
        Truncation::TooDeep if run.deep_stacks => {
            "they go on where rprof could not copy them. Their inner frames are right."
        }
        Truncation::TooDeep => &format!(
            "they go on past the {} KiB that were copied, or in another stack. Record as root to get them whole.",
            run.stack_copy.div_ceil(1024)
        ),
        Truncation::MissingPage if run.deep_stacks => {
            "a page of the stack was not in memory. Their inner frames are right."
        }
        Truncation::MissingPage => {
            "a page of the stack was not in memory. Record as root to get past it."
        }
        Truncation::NoUnwindInfo => {
            no_unwind_info(run.unwinding, library.map(|library| library.kind))
        }
        Truncation::BadUnwindInfo => {
            "its unwind tables do not match its code. Hand-written assembly needs correct .cfi \
             directives."
        }
    };
    let place = library.map(|library| format!(" in {}", plain(library.name()))).unwrap_or_default();
    format!("{} of stacks are cut{place}: {cause}", percent(group.samples, samples))
}

fn no_unwind_info(unwinding: Unwinding, kind: Option<LibraryKind>) -> &'static str {
    match (unwinding, kind) {
        (Unwinding::FramePointer, _) => {
            "it keeps no frame pointer. Record without `--call-graph fp`."
        }
        (_, Some(LibraryKind::Unreadable)) => {
            "the file could not be read. Record while it is in place, as a user who may read it."
        }
        (Unwinding::Dwarf, _) => "it has no unwind tables. Record without `--call-graph dwarf`.",
        (_, Some(LibraryKind::Jit)) => {
            "this generated code keeps no frame pointer. Have the runtime keep it (Java: \
             -XX:+PreserveFramePointer)."
        }
        (_, Some(LibraryKind::Binary)) => {
            "it has neither unwind tables nor frame pointers. Build it with \
             -fasynchronous-unwind-tables or -fno-omit-frame-pointer."
        }
        _ => "no callers could be found. Their inner frames are right.",
    }
}

fn is_missing(library: &Library) -> bool {
    matches!(
        (library.kind, library.names),
        (LibraryKind::Unreadable | LibraryKind::Kernel, NameQuality::Nothing)
    )
}

fn unnamed(profile: &Profile, library: &Library, percent: &str) -> String {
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
        (LibraryKind::Unreadable, _) => {
            "the file was gone, replaced or unreadable. Record while it is in place, as a user \
             who may read it."
        }
        (LibraryKind::Kernel, NameQuality::Nothing) => {
            "/proc/kallsyms hid its addresses. Record as root."
        }
        (LibraryKind::Kernel, _) => "/proc/kallsyms does not list that code.",
        (LibraryKind::Jit, _) => {
            "this is generated code. Have the runtime write a perf map (node --perf-basic-prof, \
             java -XX:+DumpPerfMapAtExit, python -X perf)."
        }
        (LibraryKind::Unmapped | LibraryKind::Unsampled, _) => {
            "no known mapping holds those addresses. If records were lost, raise -m."
        }
    };
    format!("{percent} of the cost has no function name, in {}: {remedy}", plain(library.name()))
}

fn lost(event: &Event, quality: &EventQuality) -> Option<String> {
    let lost = quality.tally.lost;
    (lost > 0).then(|| {
        format!(
            "Lost {} of {} ({}): the recorder fell behind. Raise the buffer size with -m, or \
             lower -F.",
            counted(lost, "sample"),
            plain(&event.name),
            percent(lost, lost.saturating_add(quality.sampled.samples))
        )
    })
}

fn throttled(event: &Event, quality: &EventQuality) -> Option<String> {
    (quality.tally.throttled > 0).then(|| {
        format!(
            "The kernel throttled the sampling of {} {}, so busy stretches count for too little. \
             Lower -F.",
            plain(&event.name),
            counted(quality.tally.throttled, "time")
        )
    })
}

fn unsampled(event: &Event, quality: &EventQuality) -> Option<String> {
    let total = quality.tally.counted?;
    if share(quality.unsampled, total) < NOTABLE_UNSAMPLED {
        return None;
    }
    // A clock runs on in the kernel even if it may not sample there; a hardware counter stops.
    let cause = if event.user_only && event.unit == Unit::Nanoseconds {
        "time in the kernel, which was not sampled (record as root), or tasks that end between \
         two samples (raise -F)"
    } else {
        "tasks that end between two samples (raise -F)"
    };
    Some(format!(
        "Samples cover only {} of the {} counted. The usual cause is {cause}.",
        percent(quality.sampled.weight, total),
        amount(total, event),
    ))
}
