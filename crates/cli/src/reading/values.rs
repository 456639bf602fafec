//! Parses the values of flags: lists of names, percentages and spans of time.

use std::convert::Infallible;
use std::ops::Range;

use rprof_profile::analysis::Pattern;

// With these names, clap takes a list for one value of a flag that may be repeated.
pub type Names = Vec<Pattern>;
pub type Spans = Vec<Range<Moment>>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Moment {
    Seconds(f64),
    Percent(f64),
}

/// In nanoseconds since the start of `recording`, which is on CLOCK_MONOTONIC. A span is on that clock
/// too if it could not be meant otherwise.
pub fn in_recording(span: &Range<Moment>, recording: Range<u64>) -> Range<u64> {
    let duration = recording.end - recording.start;
    let (start, end) = (span.start.of(duration), span.end.of(duration));
    let is_monotonic = match start {
        0 => end > duration && recording.contains(&end),
        _ => start > duration && start < recording.end && end > recording.start,
    };
    let origin = if is_monotonic { recording.start } else { 0 };
    start.saturating_sub(origin)..end - origin
}

impl Moment {
    fn of(self, duration: u64) -> u64 {
        match self {
            Moment::Seconds(seconds) => (seconds * 1e9).round() as u64,
            // A recording that was cut short may have samples after its last known duration.
            Moment::Percent(100.0..) => u64::MAX,
            Moment::Percent(percent) => (duration as f64 * percent / 100.0).round() as u64,
        }
    }
}

pub fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| format!("`{text}` is not a percentage from 0 to 100"))
}

/// Splits at commas, but not at those within a name such as `f<int, int>(char, char)`.
pub fn names(list: &str) -> Result<Names, Infallible> {
    let mut depth = 0_usize;
    let ends_name = |character| {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    };
    Ok(list.split(ends_name).map(|name| name.trim().into()).collect())
}

/// As in perf, commas part spans in percent, and spaces part spans in seconds.
pub fn spans(text: &str) -> Result<Spans, String> {
    let spans: Option<Spans> = if text.contains('%') {
        text.split(',').map(|span| percent_span(span.trim())).collect()
    } else {
        text.split_whitespace().map(seconds_span).collect()
    };
    match spans {
        Some(spans) if spans.iter().any(Range::is_empty) => {
            Err("a span must end after it starts".into())
        }
        Some(spans) if !spans.is_empty() => Ok(spans),
        _ => Err("expected START,STOP in seconds, or a form such as 0%-10% or 10%/2".into()),
    }
}

fn seconds_span(text: &str) -> Option<Range<Moment>> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let seconds = |text: &str, default| match text {
        "" => Some(Moment::Seconds(default)),
        _ => text.parse().ok().filter(|&seconds| seconds >= 0.0).map(Moment::Seconds),
    };
    Some(seconds(start, 0.0)?..seconds(stop, f64::INFINITY)?)
}

fn percent_span(text: &str) -> Option<Range<Moment>> {
    let percent = |text: &str| percentage(text.strip_suffix('%')?).ok();
    let (start, stop) = match text.split_once('-') {
        Some((start, stop)) => (percent(start)?, percent(stop)?),
        None => {
            let (size, slice) = text.split_once('/').unwrap_or((text, "1"));
            let (size, before) = (percent(size)?, slice.parse::<u32>().ok()?.checked_sub(1)?);
            (size * f64::from(before), size * (f64::from(before) + 1.0))
        }
    };
    Some(Moment::Percent(start)..Moment::Percent(stop))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_within_a_name_do_not_split_it() {
        let expected = ["f<int, int>(char, char)", "A::operator->", "g"].map(Pattern::from);
        assert_eq!(names("f<int, int>(char, char),A::operator->, g").unwrap(), expected);
    }

    #[test]
    fn a_time_past_the_end_may_be_on_the_monotonic_clock() {
        let seconds = |text| {
            let span = in_recording(&spans(text).unwrap()[0], 500_000_000_000..510_000_000_000);
            [span.start, span.end].map(|it| (it / 1_000_000_000).min(999))
        };
        assert_eq!(
            ["502,503", "490,503", ",503", "502,"].map(seconds),
            [[2, 3], [0, 3], [0, 3], [2, 999]]
        );
        assert_eq!(
            ["2,3", "2,503", "20,30", "600,700"].map(seconds),
            [[2, 3], [2, 503], [20, 30], [600, 700]]
        );
    }

    #[test]
    fn times_are_spelled_as_in_perf() {
        let tenths = |text| {
            let tenth = |moment: Moment| (moment.of(10_000_000_000) / 100_000_000).min(999);
            spans(text).unwrap().iter().map(|s| (tenth(s.start), tenth(s.end))).collect::<Vec<_>>()
        };
        assert_eq!(tenths("1.5,3 ,1 8,"), [(15, 30), (0, 10), (80, 999)]);
        assert_eq!(tenths("10%/2,30%-45%,5%,50%/2"), [(10, 20), (30, 45), (0, 5), (50, 999)]);
        for bad in ["", "3,1", "-1,2", "x", "NaN,", "10%/0", "0%-200%", "10%-5"] {
            assert!(spans(bad).is_err(), "{bad}");
        }
    }
}
