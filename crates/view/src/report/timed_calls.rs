//! The calls that `--time-calls` timed, and what sets the slow ones apart.

use std::io::{self, Write};

use rprof_profile::TimedCall;
use rprof_profile::analysis::{CallTimes, Contrast};
use rprof_text::numbers::{counted, grouped, precise_duration};
use rprof_text::plain;
use rprof_text::timed_calls::{bound, time};

use super::Report;

const FUNCTIONS: usize = 5;
const SLOWEST: usize = 5;
const BAR: usize = 40;

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let all = CallTimes::all(report.selection);
    let listed =
        if report.options.percent_limit.is_some() { all.len() } else { all.len().min(FUNCTIONS) };
    for times in &all[..listed] {
        let name = report.function(
            report.selection.code().readable_name(times.function),
            &[],
            report.room(40),
        );
        match report.selection.filter().slower_than {
            Some(limit) => write_contrast(out, report, times, &name, limit)?,
            None => write_distribution(out, report, times, &name)?,
        }
    }
    if listed < all.len() {
        let more = counted((all.len() - listed) as u64, "more timed function");
        writeln!(out, "… and {more} (--percent-limit 0 lists all)")?;
    }
    Ok(())
}

fn write_distribution(
    out: &mut impl Write,
    report: &Report,
    times: &CallTimes,
    name: &str,
) -> io::Result<()> {
    let profile = report.selection.code().profile();
    let [median, p99, most] = [50, 99, 100].map(|percent| times.percentile(percent));
    writeln!(out, "\n{} of {name}", counted(times.calls.len() as u64, "timed call"))?;
    writeln!(
        out,
        "  median {}, 99th percentile {}, maximum {}",
        time(median),
        time(p99),
        time(most)
    )?;
    let histogram = times.histogram();
    let fullest = histogram.iter().map(|it| it.1).max().unwrap_or(1);
    for (range, count) in &histogram {
        let (from, to, bar) =
            (bound(range.start), bound(range.end), "█".repeat((BAR * count).div_ceil(fullest)));
        writeln!(
            out,
            "{}",
            format!("  {from:>6} to {to:<6}{:>11}  {bar}", grouped(*count as u64)).trim_end()
        )?;
    }
    if let Some(unfinished @ 1..) = times.unfinished {
        let more = counted(unfinished, "more call");
        writeln!(
            out,
            "  {more} had no time: left by an exception, or with no breakpoint at the return"
        )?;
        if unfinished > times.calls.len() as u64 / 10 {
            writeln!(out, "  The timed ones may not be typical: a caller's times would cover all")?;
        }
    }
    let rate = profile.timed_calls.len() as f64 * 1e9 / profile.status.duration.max(1) as f64;
    if rate > TimedCall::HARMLESS_RATE {
        writeln!(
            out,
            "  Timing {} calls a second slowed the target: time a caller",
            grouped(rate as u64)
        )?;
    }
    write_slowest(out, report, &times.calls)?;
    // The first bound at which a call is far from usual.
    let limit = histogram
        .iter()
        .map(|it| it.0.start)
        .find(|&it| it >= p99.min(median.saturating_mul(4)).max(median + 1));
    limit.map_or(Ok(()), |it| {
        writeln!(out, "  --slower-than {} shows what the slow ones do", bound(it))
    })
}

fn write_slowest(out: &mut impl Write, report: &Report, calls: &[TimedCall]) -> io::Result<()> {
    let threads = &report.selection.code().profile().threads;
    writeln!(out, "{:>11}  {:<21}  Thread", "Slowest", "--time")?;
    calls.iter().take(SLOWEST).try_for_each(|call| {
        let (thread, [start, end]) =
            (&threads[call.thread], [call.start, call.span().end].map(|it| it as f64 / 1e9));
        let window = format!("{start:.6},{end:.6}");
        writeln!(
            out,
            "{:>11}  {window:<21}  {}:{}",
            time(call.duration),
            thread.tid,
            plain(&thread.name)
        )
    })
}

fn write_contrast(
    out: &mut impl Write,
    report: &Report,
    times: &CallTimes,
    name: &str,
    limit: u64,
) -> io::Result<()> {
    let (slow, all) = (times.split(limit).0, counted(times.calls.len() as u64, "call"));
    writeln!(out, "\n{} of {all} of {name} took over {}", grouped(slow.len() as u64), time(limit))?;
    if let Some(contrast) = times.contrast(report.selection, limit) {
        writeln!(out, "{:>11}{:>11}{:>11}  Mean time in a call", "Slow", "Usual", "Extra")?;
        contrast.notable().into_iter().try_for_each(|row| write_callee(out, report, row))?;
    }
    if slow.is_empty() { Ok(()) } else { write_slowest(out, report, slow) }
}

fn write_callee(
    out: &mut impl Write,
    report: &Report,
    (depth, contrast): (usize, &Contrast),
) -> io::Result<()> {
    let time = |time: f64| if time > 0.0 { precise_duration(time) } else { "-".to_owned() };
    let [slow, usual, extra] = [contrast.slow, contrast.usual, contrast.extra()].map(time);
    let start = format!("{slow:>11}{usual:>11}{extra:>11}  {}", "  ".repeat(depth));
    let name = contrast.function.map_or("[not sampled, as when waiting for a CPU]", |it| {
        report.selection.code().readable_name(it)
    });
    writeln!(out, "{start}{}", report.function(name, &[], report.room(start.len())))
}
