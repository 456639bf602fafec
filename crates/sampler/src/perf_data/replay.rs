//! Plays the kernel's records to the recorder.

use perf_event_open_sys::bindings::*;
use rprof_profile::{EventId, Status};
use rprof_symbols::DebugFileLocator;
use rustc_hash::FxHashMap;

use super::builder::{ProfileBuilder, describe_run};
use super::description::Description;
use super::events::Events;
use super::host::FileHost;
use super::kernel::Kernel;
use super::rounds::Round;
use super::{Error, Loaded};
use crate::decode::{Layout, Raw};
use crate::{Payload, PerfRecord, RawSample, Recorder};

/// Frames are named on another thread, while later records are read.
const SAMPLES_IN_A_BATCH: u64 = 2048;

/// `perf record --off-cpu` gives its sums times from here on, to put them last.
const MADE_UP_TIMES: u64 = u64::MAX << 32;

pub struct Replay<'e> {
    events: &'e Events,
    recorder: Recorder,
    host: FileHost,
    kernel: Kernel,
    builder: ProfileBuilder,
    /// How many samples the assembly has.
    flushed: u64,
    /// The count of each member of a group at its latest sample, by id and thread.
    counts: FxHashMap<(u64, u32), u64>,
    /// For each thread, the samples whose user frames are yet to come.
    deferred: FxHashMap<u32, Vec<Vec<u8>>>,
    /// What perf read from each event when it stopped.
    lost_in_all: FxHashMap<EventId, u64>,
    /// The time of the first record that has one.
    start: Option<u64>,
}

impl<'e> Replay<'e> {
    pub fn new(
        description: Description,
        events: &'e Events,
        locator: &DebugFileLocator,
    ) -> Result<Self, Error> {
        let sampled = events.sampled();
        if sampled.is_empty() {
            return Err(Error::Header("it lists no event that takes samples"));
        }
        // Downloads are left to the caller, who can show their progress.
        let locator = DebugFileLocator { debuginfod: None, ..locator.clone() };
        let mut replay = Self {
            events,
            recorder: Recorder::new(events.unwinding(), sampled.len(), 0),
            builder: ProfileBuilder::start(locator.clone())?,
            host: FileHost::new(description, locator),
            kernel: Kernel::default(),
            flushed: 0,
            counts: FxHashMap::default(),
            deferred: FxHashMap::default(),
            lost_in_all: FxHashMap::default(),
            start: None,
        };
        replay.builder.profile.events = sampled;
        Ok(replay)
    }

    /// Plays what is left of the `previous` round, and what is older in the `next`.
    pub fn play_round(&mut self, previous: &mut Round, next: &mut Round) {
        let description = &mut self.host.description;
        for record in next.user_records() {
            description.damaged += u64::from(description.learn(record).is_err());
        }
        self.kernel.build_id = self.kernel.build_id.take().or(description.kernel_build_id.clone());
        // What perf found running has no time, and was there by the first record that has.
        if self.host.time == 0 {
            self.host.time = next.first_time().filter(|&time| time < MADE_UP_TIMES).unwrap_or(0);
        }
        previous.play_with(next, |record| self.play(record));
    }

    fn play(&mut self, record: Raw) {
        let Some((kind, flags, _)) = record.open() else { return };
        let is_played = self.events.evsel_of(record).and_then(|evsel| match kind {
            PERF_RECORD_KSYMBOL => self.kernel.add_symbol(record),
            PERF_RECORD_CALLCHAIN_DEFERRED => {
                self.play_deferred(evsel.layout.stamp(record)?.task.tid, record.deferred_chain());
                Some(())
            }
            PERF_RECORD_SAMPLE if evsel.id.is_none() => Some(()),
            _ => {
                let perf_record =
                    evsel.layout.decode(record, evsel.id.unwrap_or(EventId::new(0)))?;
                self.observe(perf_record, &evsel.layout, record, (kind, flags));
                Some(())
            }
        });
        self.host.description.damaged +=
            u64::from(is_played.is_none() && kind == PERF_RECORD_SAMPLE);
        if self.recorder.sample_count >= self.flushed + SAMPLES_IN_A_BATCH {
            self.flush();
        }
    }

    fn observe(
        &mut self,
        mut perf_record: PerfRecord,
        layout: &Layout,
        record: Raw,
        (kind, flags): (u32, u32),
    ) {
        let (has_time, task) = (self.keep_time(&mut perf_record), perf_record.task);
        let mode = flags & PERF_RECORD_MISC_CPUMODE_MASK;
        if let Payload::Comm { name, exec: true } = &perf_record.payload {
            self.host.description.first_exec.get_or_insert_with(|| name.clone());
        }
        match perf_record.payload {
            Payload::Sample(ref sample) if sample.cookie().is_some() => {
                self.deferred.entry(task.tid).or_default().push(record.0.to_vec());
            }
            Payload::Sample(_) => self.play_sample(perf_record, layout, record),
            Payload::Mmap(mapping) if mode == PERF_RECORD_MISC_KERNEL => self.kernel.map(mapping),
            Payload::Mmap(_) if mode != PERF_RECORD_MISC_USER => {}
            // A process that perf found running has long lost its parent's mappings.
            Payload::Fork { parent }
                if flags & PERF_RECORD_MISC_FORK_EXEC != 0 && parent.pid != task.pid => {}
            Payload::Exit if task.tid == task.pid => {
                self.recorder.process_ended(task.pid, perf_record.time)
            }
            // A CPU's samples of a thread go on after its exit. Its id's next owner replaces it.
            Payload::Exit | Payload::Switch(_) => {}
            Payload::Lost(count) if kind == PERF_RECORD_LOST_SAMPLES && !has_time => {
                let sum = self.lost_in_all.entry(perf_record.event).or_default();
                *sum = sum.saturating_add(count);
            }
            _ => self.recorder.observe(perf_record, &mut self.host),
        }
    }

    /// Returns whether it has a time of its own. If not, it gets the latest.
    fn keep_time(&mut self, perf_record: &mut PerfRecord) -> bool {
        let has_time = (1..MADE_UP_TIMES).contains(&perf_record.time);
        if has_time {
            self.host.time = self.host.time.max(perf_record.time);
            self.start = Some(self.start.unwrap_or(u64::MAX).min(perf_record.time));
        } else {
            perf_record.time = self.host.time;
        }
        has_time
    }

    /// A sample that carries counts is one of each event that has advanced.
    fn play_sample(&mut self, perf_record: PerfRecord, layout: &Layout, record: Raw) {
        let (Payload::Sample(sample), Some(counts)) = (&perf_record.payload, layout.counts(record))
        else {
            return self.recorder.observe(perf_record, &mut self.host);
        };
        let thread = if layout.is_inherited { perf_record.task.tid } else { 0 };
        for (id, count) in counts {
            let before = self.counts.insert((id, thread), count).unwrap_or(0);
            // A count that fell is that of a new thread with an old id.
            let weight = count.checked_sub(before).unwrap_or(count);
            let event = self.events.index_of(id).and_then(|index| self.events.all[index].id);
            if let Some(event) = event.filter(|_| weight > 0) {
                let is_own = event == perf_record.event;
                let branches = Some(sample.branches).filter(|it| is_own || it.is_call_stack());
                let branches = branches.unwrap_or_default();
                let payload = Payload::Sample(RawSample { weight, branches, ..sample.clone() });
                self.recorder.observe(PerfRecord { event, payload, ..perf_record }, &mut self.host);
            }
        }
    }

    /// Plays the samples that a thread has waiting, with the user frames that have the `cookie`.
    fn play_deferred(&mut self, tid: u32, frames: Option<(u64, &[[u8; 8]])>) {
        for bytes in self.deferred.remove(&tid).unwrap_or_default() {
            let record = Raw(&bytes);
            let Some(evsel) = self.events.evsel_of(record) else { continue };
            let layout = evsel.layout;
            let Some(mut perf_record) = evsel.id.and_then(|id| layout.decode(record, id)) else {
                continue;
            };
            let Payload::Sample(sample) = &perf_record.payload else { continue };
            let user = frames.filter(|&(cookie, _)| sample.cookie() == Some(cookie));
            let (kernel, marker) = (&sample.chain[..sample.chain.len() - 2], PERF_CONTEXT_USER);
            let chain = [kernel, &[marker.to_le_bytes()], user.map_or(&[], |it| it.1)].concat();
            perf_record.payload = Payload::Sample(RawSample { chain: &chain, ..sample.clone() });
            self.keep_time(&mut perf_record);
            self.play_sample(perf_record, &layout, record);
        }
    }

    fn flush(&mut self) {
        self.builder.add(self.recorder.flush(), self.kernel.origin());
        self.flushed = self.recorder.sample_count;
    }

    /// Calls `waiting` now and then until the last frames have their names.
    pub fn finish(mut self, waiting: &mut dyn FnMut()) -> Loaded {
        let mut threads = Vec::from_iter(self.deferred.keys().copied());
        threads.sort_unstable();
        threads.into_iter().for_each(|tid| self.play_deferred(tid, None));
        self.flush();
        let Self { builder, recorder, host, kernel, .. } = self;
        let mut profile = builder.finish(&host, waiting);
        kernel.set_modules_apart(&mut profile);

        let mut tallies = recorder.tallies.raw;
        // Some kernels count missed timer ticks there too, so it only adds to a known loss.
        let lost: u64 = tallies.iter().fold(0, |sum, tally| sum.saturating_add(tally.lost));
        let read: u64 = self.lost_in_all.values().fold(0, |sum, &it| sum.saturating_add(it));
        for (event, tally) in tallies.iter_mut().enumerate().filter(|_| (1..=read).contains(&lost))
        {
            tally.lost = self.lost_in_all.get(&EventId::new(event)).copied().unwrap_or(0);
        }
        let start = self.start.unwrap_or(0);
        profile.samples.update(|it| it.time = it.time.saturating_sub(start));
        profile.branch_stacks.iter_mut().for_each(|it| it.time = it.time.saturating_sub(start));
        for mut process in std::mem::take(&mut profile.processes).into_values() {
            process.start = process.start.saturating_sub(start);
            process.end = process.end.map(|end| end.saturating_sub(start));
            profile.processes.insert((process.pid, process.start), process);
        }
        let (duration, finished) = (host.time.saturating_sub(start), host.description.is_finished);
        profile.status = Status { duration, finished, tallies, ..Status::default() };
        let damaged = host.description.damaged;
        let damage =
            (damaged > 0).then(|| format!("{damaged} of its parts are damaged, and left out"));
        describe_run(&mut profile, host.description, start);
        let is_used = |path: &String| profile.libraries.iter().any(|it| it.path == *path);
        let unverified = host.unverified.into_iter().filter(|(mapped, _)| is_used(mapped));
        profile.run.unverified = unverified.map(|(_, copy)| copy).collect();
        Loaded { profile, damage: damage.into_iter().collect() }
    }
}
