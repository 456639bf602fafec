//! Plays the kernel's records to the recorder, and collects the profile.

use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use perf_event_open_sys::bindings::*;
use rprof_profile::{EventId, LibraryKind, Names, Profile, Record, Run, Status};
use rprof_symbols::{Finder, KernelOrigin, Namer};
use rustc_hash::FxHashMap;

use super::description::Description;
use super::host::FileHost;
use super::kernel::Kernel;
use super::{Error, Loaded};
use crate::decode::{Layout, Raw};
use crate::recorder::Unnamed;
use crate::{Observation, RawSample, Recorder, What};

/// Frames are named on another thread, while later records are read.
const RECORDS_IN_A_BATCH: u32 = 4096;

/// `perf record --off-cpu` gives its sums times from here on, to put them last.
const MADE_UP_TIMES: u64 = u64::MAX << 32;

pub struct Replay {
    recorder: Recorder,
    host: FileHost,
    kernel: Kernel,
    profile: Profile,
    unflushed: u32,
    unnamed: Sender<(KernelOrigin, Unnamed)>,
    names: Receiver<Names>,
    naming: JoinHandle<()>,
    /// The count of each member of a group at its latest sample, by id and thread.
    counts: FxHashMap<(u64, u32), u64>,
    /// For each thread, the samples whose user frames are yet to come.
    deferred: FxHashMap<u32, Vec<Vec<u8>>>,
    /// What perf read from each event when it stopped.
    lost_in_all: FxHashMap<EventId, u64>,
    /// The time of the first record that has one.
    start: Option<u64>,
}

impl Replay {
    pub fn new(mut description: Description, finder: &Finder) -> Result<Self, Error> {
        let events = description.events.sampled();
        if events.is_empty() {
            return Err(Error::Header("it lists no event that takes samples"));
        }
        if description.is_foreign {
            description.events.all.iter_mut().for_each(|source| source.layout.register_mask = 0);
        }
        let ((unnamed, to_name), (named, names)) = (unbounded(), unbounded());
        // Downloads are left to the caller, who can show their progress.
        let finder = Finder { debuginfod: None, ..finder.clone() };
        let mut namer = Namer::new(finder.clone(), 0);
        let naming = thread::Builder::new().name("namer".into()).spawn(move || {
            for (origin, unnamed) in to_name {
                namer.set_kernel_origin(origin);
                named.send(Unnamed::name(unnamed, &mut namer)).ok();
            }
            // Nobody should wait for parsed debug information to be freed.
            thread::spawn(move || drop(namer));
        })?;
        let (mut profile, mut kernel) = (Profile::default(), Kernel::default());
        kernel.build_id = description.kernel_build_id.clone();
        let recorder = Recorder::new(description.events.unwinding(), events.len(), 0);
        profile.events = events;
        let (counts, deferred, lost_in_all, start, unflushed) = Default::default();
        let host = FileHost::new(description, finder);
        #[rustfmt::skip]
        let replay = Self {
            recorder, host, kernel, profile, unflushed, unnamed, names, naming, counts, deferred,
            lost_in_all, start,
        };
        Ok(replay)
    }

    /// Takes one of perf's own records from among the kernel's.
    pub fn learn(&mut self, record: Raw) {
        let description = &mut self.host.description;
        description.damaged += u64::from(description.learn(record).is_err());
        self.kernel.build_id = self.kernel.build_id.take().or(description.kernel_build_id.clone());
    }

    pub fn time_of(&mut self, record: Raw) -> u64 {
        let source = self.host.description.events.source_of(record);
        let time = source.and_then(|it| it.layout.stamp(record)).map_or(0, |stamp| stamp.time);
        // What perf found running has no time, and is played when the first that has is known.
        if self.host.time == 0 && time < MADE_UP_TIMES {
            self.host.time = time;
        }
        self.unflushed += 1;
        time
    }

    pub fn play(&mut self, record: Raw) {
        let Some((kind, flags, _)) = record.open() else { return };
        if kind == PERF_RECORD_KSYMBOL {
            self.kernel.add_symbol(record);
        }
        let source = self.host.description.events.source_of(record);
        let source =
            source.map(|it| (it.layout, it.id.filter(|&id| id < self.profile.events.len())));
        let observed = source.and_then(|(layout, event)| {
            if kind == PERF_RECORD_CALLCHAIN_DEFERRED {
                self.play_deferred(layout.stamp(record)?.task.tid, record.deferred_chain());
                return Some(());
            }
            let mut observation = layout.decode(record, event.unwrap_or(EventId::new(0)))?;
            let has_time = self.keep_time(&mut observation);
            let of_user = flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_USER;
            match observation.what {
                What::Sample(_) if event.is_none() => {}
                What::Sample(ref sample) if sample.cookie().is_some() => {
                    self.deferred.entry(observation.task.tid).or_default().push(record.0.to_vec());
                }
                What::Sample(_) => self.play_sample(observation, &layout, record),
                What::Mapped(mapping) if !of_user => {
                    if flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL {
                        self.kernel.map(mapping);
                    }
                }
                // A process that perf found running has had its parent's mappings replaced.
                What::Born { parent }
                    if flags & PERF_RECORD_MISC_FORK_EXEC != 0
                        && parent.pid != observation.task.pid => {}
                // A CPU's samples of a thread go on after its exit. Its id's next owner replaces it.
                What::Exited => {}
                What::Lost(count) if kind == PERF_RECORD_LOST_SAMPLES && !has_time => {
                    let sum = self.lost_in_all.entry(observation.event).or_default();
                    *sum = sum.saturating_add(count);
                }
                What::Switched(_) => {}
                _ => self.recorder.observe(observation, &mut self.host),
            }
            Some(())
        });
        self.host.description.damaged +=
            u64::from(observed.is_none() && kind == PERF_RECORD_SAMPLE);
    }

    /// Returns whether it has a time of its own. If not, it gets the latest.
    fn keep_time(&mut self, observation: &mut Observation) -> bool {
        let has_time = (1..MADE_UP_TIMES).contains(&observation.time);
        if has_time {
            self.host.time = self.host.time.max(observation.time);
            self.start = Some(self.start.unwrap_or(u64::MAX).min(observation.time));
        } else {
            observation.time = self.host.time;
        }
        has_time
    }

    /// A sample that carries counts is one of each event that has advanced.
    fn play_sample(&mut self, observation: Observation, layout: &Layout, record: Raw) {
        let (What::Sample(sample), Some(counts)) = (&observation.what, layout.counts(record))
        else {
            return self.recorder.observe(observation, &mut self.host);
        };
        let thread = if layout.is_inherited { observation.task.tid } else { 0 };
        for (id, count) in counts {
            let before = self.counts.insert((id, thread), count).unwrap_or(0);
            // A count that fell is that of a new thread with an old id.
            let weight = count.checked_sub(before).unwrap_or(count);
            let events = &self.host.description.events;
            let event = events.index_of(id).and_then(|index| events.all[index].id);
            if let Some(event) = event.filter(|&id| id < self.profile.events.len() && weight > 0) {
                let what = What::Sample(RawSample { weight, ..sample.clone() });
                self.recorder.observe(Observation { event, what, ..observation }, &mut self.host);
            }
        }
    }

    /// Plays the samples that a thread has waiting, with the user frames that have the `cookie`.
    fn play_deferred(&mut self, tid: u32, frames: Option<(u64, &[[u8; 8]])>) {
        for bytes in self.deferred.remove(&tid).unwrap_or_default() {
            let record = Raw(&bytes);
            let Some(source) = self.host.description.events.source_of(record) else { continue };
            let layout = source.layout;
            let Some(mut observation) = source.id.and_then(|id| layout.decode(record, id)) else {
                continue;
            };
            let What::Sample(sample) = &observation.what else { continue };
            let user = frames.filter(|&(cookie, _)| sample.cookie() == Some(cookie));
            let (kernel, marker) = (&sample.chain[..sample.chain.len() - 2], PERF_CONTEXT_USER);
            let chain = [kernel, &[marker.to_le_bytes()], user.map_or(&[], |it| it.1)].concat();
            observation.what = What::Sample(RawSample { chain: &chain, ..sample.clone() });
            self.keep_time(&mut observation);
            self.play_sample(observation, &layout, record);
        }
    }

    pub fn flush_if_due(&mut self) -> bool {
        let is_due = self.unflushed >= RECORDS_IN_A_BATCH;
        if is_due {
            self.flush();
        }
        is_due
    }

    fn flush(&mut self) {
        let batch = self.recorder.flush();
        for record in batch.records {
            self.profile.apply(record).expect("the recorder defines what it uses");
        }
        self.unnamed.send((self.kernel.origin(), batch.unnamed)).ok();
        self.unflushed = 0;
    }

    /// Calls `waiting` now and then until the last frames have their names.
    pub fn finish(mut self, waiting: &mut dyn FnMut()) -> Loaded {
        let mut threads = Vec::from_iter(self.deferred.keys().copied());
        threads.sort_unstable();
        threads.into_iter().for_each(|tid| self.play_deferred(tid, None));
        self.flush();
        let Self { mut profile, recorder, host, kernel, unnamed, names, naming, .. } = self;
        drop(unnamed);
        loop {
            match names.recv_timeout(Duration::from_millis(100)) {
                Ok(names) => profile.apply(Record::Names(names)).expect("the frames are defined"),
                Err(RecvTimeoutError::Timeout) => waiting(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        naming.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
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
        profile.samples.iter_mut().for_each(|it| it.time = it.time.saturating_sub(start));
        let (duration, finished) = (host.time.saturating_sub(start), host.description.is_finished);
        profile.status = Status { duration, finished, tallies };
        name_late(&mut profile, &host);
        describe(profile, host.description, start)
    }
}

/// `perf inject` puts a build id after the mapping that it is for.
fn name_late(profile: &mut Profile, host: &FileHost) {
    let mut any = false;
    for library in &mut profile.libraries {
        if library.kind == LibraryKind::Unreadable && library.build_id.is_none() {
            let listed = host.description.build_ids.get(Path::new(&library.path));
            library.build_id = listed.cloned().flatten();
            any |= library.build_id.is_some();
        }
    }
    if any {
        rprof_symbols::rename(profile, &host.finder, &mut |_| {});
    }
}

fn describe(mut profile: Profile, description: Description, clock_start: u64) -> Loaded {
    let of_day = description.clock.map(|(day, _)| Duration::from_nanos(day));
    let written = || description.written?.duration_since(std::time::UNIX_EPOCH).ok();
    let length = Duration::from_nanos(profile.status.duration);
    let started = of_day.or_else(|| written()?.checked_sub(length));
    profile.run = Run {
        pids: profile.threads.iter().map(|it| it.pid).filter(|&pid| pid > 0).take(1).collect(),
        started_at: started.unwrap_or_default().as_secs(),
        clock_start,
        unwinding: description.events.unwinding(),
        stack_copy: description.events.stack_copy(),
        by_perf: true,
        ..description.run
    };
    let damaged = description.damaged;
    let damage = (damaged > 0).then(|| format!("{damaged} of its parts are damaged, and left out"));
    Loaded { profile, damage: damage.into_iter().collect() }
}
