//! When each process of a table ran.

use rprof_profile::analysis::Selection;
use rprof_profile::{Process, Profile, Thread};
use rprof_text::numbers::precise_duration;
use rustc_hash::FxHashSet;

const CHART: usize = 20;

/// Without the one for the time that is no thread's.
pub fn real_threads<'a>(selection: &Selection<'a>) -> impl Iterator<Item = &'a Thread> {
    let is_weighed = selection.code().profile().weighting.is_some();
    selection.threads().filter(move |thread| !is_weighed || thread.pid != Thread::NONE)
}

pub fn count(selection: &Selection) -> usize {
    FxHashSet::from_iter(real_threads(selection).map(|thread| thread.pid)).len()
}

pub fn heading() -> String {
    columns("Start", "Elapsed", "")
}

/// Its start, its length and its place in the recording.
pub fn lifetime(profile: &Profile, process: Option<&Process>) -> String {
    let Some(&Process { start, end, .. }) = process else { return columns("", "", "") };
    let (duration, end) = (profile.status.duration.max(1), end.unwrap_or(profile.status.duration));
    let cell = |time: u64| ((time as f64 / duration as f64 * CHART as f64) as usize).min(CHART - 1);
    let chart = String::from_iter(
        (0..CHART).map(|at| if (cell(start)..=cell(end)).contains(&at) { '█' } else { '·' }),
    );
    columns(
        &format!("{:.3} s", start as f64 / 1e9),
        &precise_duration(end.saturating_sub(start) as f64),
        &chart,
    )
}

fn columns(start: &str, elapsed: &str, chart: &str) -> String {
    format!("{start:>9}  {elapsed:>9}  {chart:CHART$}  ")
}
