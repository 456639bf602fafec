//! Turns a profile into pprof files that Pyroscope accepts with its default limits.

use std::io;
use std::ops::Range;
use std::time::Duration;

use rprof_convert::pprof;
use rprof_profile::analysis::{Code, Filter, Inlining, Selection};
use rprof_profile::{Event, IndexVec, Profile, Rate, Sample, ThreadId, Unit, WALL_CLOCK, fold};
use rustc_hash::FxHashMap;

/// Its `validation.max-profile-stacktrace-samples` and `validation.max-profile-size-bytes`.
const MOST_SAMPLES: usize = 16_000;
const MOST_BYTES: u32 = 4 << 20;

/// It takes two profiles with the same labels and millisecond for replicas of one.
const APART: Duration = Duration::from_millis(1);

pub struct Upload {
    /// Since 1970.
    pub time: Range<Duration>,
    /// Of the first process, and of the machine.
    pub program: String,
    pub host: String,
    pub sample_rate: u64,
    pub pprof: Vec<u8>,
}

/// `start` is since 1970. There is none for a profile without samples.
pub fn uploads(mut profile: Profile, start: Duration) -> io::Result<Vec<Upload>> {
    let program = profile.run.command.first().and_then(|path| path.rsplit('/').next());
    let (program, host) = (program.unwrap_or_default().to_owned(), profile.run.host.clone());
    let end = start + Duration::from_nanos(profile.status.duration);
    let sample_rate = match profile.events.first().map(|event| event.rate) {
        Some(Rate::Frequency(hertz)) => hertz,
        _ => 0,
    };
    let mut files = Vec::new();
    for rows in prepare(&mut profile).chunks(MOST_SAMPLES) {
        encode(&mut profile, rows, &mut files)?;
    }
    let upload = |(pprof, number)| {
        let (start, program, host) = (start + number * APART, program.clone(), host.clone());
        Upload { time: start..end.max(start), program, host, sample_rate, pprof }
    };
    Ok(files.into_iter().zip(0..).map(upload).collect())
}

/// Returns one sample for each program, event and stack.
fn prepare(profile: &mut Profile) -> Vec<Sample> {
    profile.join_wall_clock();
    for (id, event) in profile.events.iter_mut_enumerated() {
        event.name = sample_type(event, id == 0);
    }
    // Arguments may hold secrets. Without a time of its own, a profile gets the request's.
    (profile.run.command, profile.run.started_at) = Default::default();

    // Each value of a label begins a series, and threads are often numbered.
    let mut programs = FxHashMap::default();
    let mut first_of_program = IndexVec::<ThreadId, ThreadId>::new();
    for (id, thread) in profile.threads.iter_mut_enumerated() {
        thread.name.clear();
        first_of_program.push(*programs.entry(thread.process.clone()).or_insert(id));
    }
    let of_program = |it: Sample| Sample { thread: first_of_program[it.thread], ..it };
    fold(profile.samples.iter().map(of_program)).into()
}

/// Pyroscope knows `cpu` and `wall`, and refuses a name with a hyphen.
fn sample_type(event: &Event, is_first: bool) -> String {
    match event.unit {
        _ if event.name == WALL_CLOCK => "wall".to_owned(),
        Unit::Nanoseconds if is_first => "cpu".to_owned(),
        _ => event.name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"),
    }
}

fn encode(profile: &mut Profile, rows: &[Sample], files: &mut Vec<Vec<u8>>) -> io::Result<()> {
    profile.samples = rows.iter().copied().collect();
    let (code, mut file) = (Code::new(profile, Inlining::Shown), Vec::new());
    pprof::write(&mut file, &Selection::new(&code, &Filter::default()))?;
    // gzip ends with the size of what it holds.
    let size = file.last_chunk().copied().map_or(0, u32::from_le_bytes);
    if size > MOST_BYTES && rows.len() > 1 {
        return rows.chunks(rows.len().div_ceil(2)).try_for_each(|it| encode(profile, it, files));
    }
    files.push(file);
    Ok(())
}

#[cfg(test)]
mod tests {
    use rprof_profile::testing;

    use super::*;

    #[test]
    fn time_without_samples_is_divided_among_the_pieces_too() {
        let stack = |n: usize| format!("a{};b{} 1\n", n / 200, n % 200);
        let mut profile = testing::profile(&String::from_iter((0..3 * MOST_SAMPLES).map(stack)));
        profile.samples.update(|sample| sample.count = 0);
        let uploads = uploads(profile, Duration::ZERO).unwrap();
        let size = |it: &Upload| u32::from_le_bytes(*it.pprof.last_chunk().unwrap());
        let sizes = Vec::from_iter(uploads.iter().map(size));
        assert!(sizes.len() == 3 && sizes[0].abs_diff(sizes[2]) < sizes[2] / 10, "{sizes:?}");
    }
}
