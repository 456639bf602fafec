//! What was recorded, and what is wrong with it.

use std::io::{self, Write};

use rprof_profile::analysis::{
    Elapsed, Quality, Ratio, Selection, mean_running, share, threads_running,
};
use rprof_profile::{Graph, Profile};
use rprof_text::numbers::{amount, counted, percent, ratios};
use rprof_text::{latency, plain, quality, shorten};
use rustc_hash::FxHashSet;

use super::Options;
use super::processes::real_threads;

pub fn write(out: &mut impl Write, selection: &Selection, options: &Options) -> io::Result<()> {
    let profile = selection.code().profile();
    let quality = Quality::of(profile);
    let width = options.width.unwrap_or(usize::MAX);
    let tasks = tasks(selection);
    let room = width.saturating_sub(tasks.len()).max(width / 2);
    let command = profile.run.command.join(" ");
    writeln!(out, "{}{tasks}", shorten::elide(&plain(&command), room, room - room.div_ceil(3)))?;
    match &profile.graph {
        Some(graph) => write_graph(out, selection, graph, &quality, width)?,
        None => writeln!(out, "{}", quality::summary_of(profile, &quality))?,
    }
    for (&id, selected) in selection.events().iter().zip(selection.total()) {
        let (event, sampled) = (&profile.events[id], quality.events[id].sampled);
        if profile.graph.is_none() {
            let method = rprof_text::events::method(profile, id, sampled.weight);
            writeln!(out, "{}, {method}", amount(sampled.weight, event))?;
        }
        if *selected != sampled {
            let samples = match selected.samples {
                0 => amount(selected.weight, event),
                samples => counted(samples, "sample"),
            };
            let kept = percent(selected.weight, sampled.weight);
            writeln!(out, "The filter keeps {kept} of that ({samples}), which is 100% below.")?;
        }
    }
    if let Some(parts) = parts(profile) {
        writeln!(out, "{}", shorten::elide(&plain(&parts), width, width.saturating_sub(1)))?;
    }
    if let Some(figures) = ratios(&Ratio::all(selection), selection.total()) {
        write_wrapped(out, &figures, width)?;
    }
    write_activity(out, selection, options)?;
    for warning in quality::warnings_of(profile, &quality) {
        write_wrapped(out, &format!("Warning: {warning}"), width)?;
    }
    Ok(())
}

/// A chart of how many threads ran, and what follows from it.
pub fn write_activity(
    out: &mut impl Write,
    selection: &Selection,
    options: &Options,
) -> io::Result<()> {
    const COLUMNS: usize = 40;
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let profile = selection.code().profile();
    let times = &selection.filter().times;
    if let Some(Elapsed { peak: peak @ 2.., running, total, .. }) = latency::elapsed(profile) {
        let start = times.iter().map(|it| it.start).min().unwrap_or(0);
        let end = times.iter().map(|it| it.end).max().unwrap_or(u64::MAX);
        let means = threads_running(profile, start..end.min(profile.status.duration), COLUMNS);
        let bar = |&mean: &f64| {
            BARS[((8.0 * mean / peak as f64).round() as usize).clamp((mean > 0.0).into(), 8)]
        };
        let bars = String::from_iter(means.iter().map(bar));
        // The whole recording may have pauses, which do not count.
        let (mean, when) = match times[..] {
            [] => (share(running, total), ""),
            _ => (mean_running(profile, times), " in the whole run"),
        };
        writeln!(out, "Threads running ▕{bars}▏ mean {mean:.1}, at most {peak}{when}")?;
    }
    let advice = latency::advice(profile).filter(|_| options.sort.is_none() && times.is_empty());
    advice.map_or(Ok(()), |advice| write_wrapped(out, &advice, options.width.unwrap_or(usize::MAX)))
}

fn write_graph(
    out: &mut impl Write,
    selection: &Selection,
    graph: &Graph,
    quality: &Quality,
    width: usize,
) -> io::Result<()> {
    let events = &selection.code().profile().events;
    let totals =
        events.iter().zip(&quality.events).map(|(event, it)| amount(it.sampled.weight, event));
    write_wrapped(out, &totals.collect::<Vec<_>>().join(", "), width)?;
    if let ([shown], 2..) = (selection.events(), events.len()) {
        writeln!(out, "This shows {}; -e chooses other events.", plain(&events[*shown].name))?;
    }
    graph.notes.iter().try_for_each(|note| write_wrapped(out, &plain(note), width))?;
    let guessed = if selection.is_estimated() {
        "with this filter all costs are estimates"
    } else {
        "call trees and the totals of libraries and lines are estimates"
    };
    write_wrapped(out, &format!("A call graph has no stacks, so {guessed}."), width)
}

/// Such as `3 parts (--part N): 1 dump, 2 dump, 3 the rest`, if there were dumps.
fn parts(profile: &Profile) -> Option<String> {
    const MOST: usize = 6;
    let count = profile.dumps().count() + 1;
    let triggers = profile.dumps().map(|(_, trigger)| trigger).chain(["the rest"]);
    let listed = triggers
        .zip(1..=MOST)
        .map(|(trigger, part)| format!("{part} {trigger}").trim_end().to_owned());
    let listed: Vec<_> = listed.chain((count > MOST).then(|| "…".to_owned())).collect();
    (count > 1).then(|| format!("{count} parts (--part N): {}", listed.join(", ")))
}

/// Such as `  (pid 42, 3 threads)`.
fn tasks(selection: &Selection) -> String {
    let pids: FxHashSet<u32> = real_threads(selection).map(|thread| thread.pid).collect();
    let tids: FxHashSet<u32> = real_threads(selection).map(|thread| thread.tid).collect();
    let processes = match Vec::from_iter(&pids)[..] {
        [] => return String::new(),
        [pid] => format!("pid {pid}"),
        _ => counted(pids.len() as u64, "process"),
    };
    if tids.len() > pids.len() {
        format!("  ({processes}, {})", counted(tids.len() as u64, "thread"))
    } else {
        format!("  ({processes})")
    }
}

fn write_wrapped(out: &mut impl Write, text: &str, width: usize) -> io::Result<()> {
    crate::wrap(text, width).iter().try_for_each(|line| writeln!(out, "{line}"))
}
