//! Names and saves what the recorder produces, on threads of their own, so that neither a large
//! debug file nor a slow disk holds up sampling.

mod footprint;
mod store;
mod worker;
mod writing;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use crossbeam_channel::{Receiver, Sender, unbounded};
use rprof_profile::{Names, Profile, Record};
use rprof_symbols::{Progress, Symbolizer};

pub use self::store::{Retention, Saved, Store, SwitchOutput};
use self::worker::Worker;
pub use self::writing::{StretchReader, Writing};
use crate::recorder::{Batch, Unnamed};

/// Reads the running total.
pub type Inspection = Box<dyn FnOnce(&mut Writing) + Send>;

/// Hears what became of a file that was asked for.
pub type SavedHandler = Box<dyn FnOnce(Saved) + Send>;

/// The answer to the [`Progress`] of the work that is left after sampling has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Wait,
    /// Download no debug files. They can be had when the recording is read.
    SkipDownloads,
    /// Leave the file as it is.
    GiveUp,
}

/// A flush makes about ten messages, so this is over a minute's worth, or a hundred dumps.
const MOST_QUEUED: usize = 1024;

enum ToWriter {
    Record(Record),
    Task(Task),
}

type Task = Box<dyn FnOnce(&mut Writing) -> io::Result<()> + Send>;

enum ToSymbolizer {
    Unnamed(Unnamed),
    /// With its time on `CLOCK_MONOTONIC`, and the processes that live then.
    NextSegment(u64, Vec<u32>),
    /// To be passed on, after the names so far.
    Detour(ToWriter),
}

/// What these threads ask of the session.
#[derive(Default)]
pub struct Due {
    /// That the segment end, since it takes too much memory.
    pub segment: SegmentFlag,
    /// That the file end too, since it has its size.
    pub switch: SegmentFlag,
}

/// It is raised for one segment only, since these threads may still be at one that has ended.
#[derive(Default)]
pub struct SegmentFlag(AtomicU64);

impl SegmentFlag {
    fn raise_if(&self, condition: bool, segment: u64) {
        if condition {
            self.0.fetch_max(segment + 1, Ordering::Relaxed);
        }
    }

    pub fn is_raised(&self, segment: u64) -> bool {
        self.0.load(Ordering::Relaxed) > segment
    }
}

pub struct Output {
    records: Sender<ToWriter>,
    unnamed: Sender<ToSymbolizer>,
    /// How many messages for the writer are with the symbolizer. Later ones must not overtake them.
    detours: Arc<AtomicUsize>,
    /// Cancels the symbolizer's downloads.
    skips_downloads: Arc<AtomicBool>,
    pub due: Arc<Due>,
    /// Runs when everything has been named and written.
    pub last_inspection: Option<Inspection>,
    writing: Worker<io::Result<(Profile, Option<PathBuf>)>>,
    naming: Worker<Symbolizer>,
}

impl Output {
    /// Without a `store`, the records are only added up.
    pub fn start(
        store: Option<Store>,
        symbolizer: Symbolizer,
        skips_downloads: Arc<AtomicBool>,
    ) -> io::Result<Output> {
        let (detours, due) = <(Arc<AtomicUsize>, Arc<Due>)>::default();
        let mut state = Writing::new(store, due.clone());
        let (records, to_write) = unbounded();
        let writing = Worker::start("writer", move || {
            to_write.into_iter().try_for_each(|message| match message {
                ToWriter::Record(record) => state.write(record),
                ToWriter::Task(task) => task(&mut state),
            })?;
            state.finish()
        })?;
        let (unnamed, to_name) = unbounded();
        let (named, waiting, raised) = (records.clone(), detours.clone(), due.clone());
        let naming = Worker::start("symbolizer", move || {
            name_all(symbolizer, to_name, &named, &waiting, &raised.segment)
        })?;
        Ok(Output {
            records,
            unnamed,
            detours,
            skips_downloads,
            due,
            last_inspection: None,
            writing,
            naming,
        })
    }

    pub fn set_path(&self, path: PathBuf) {
        self.inspect(Box::new(|writing| writing.set_path(path)));
    }

    pub fn read_stretches(&self, read: StretchReader) {
        self.inspect(Box::new(|writing| writing.read_stretches(read)));
    }

    pub fn end_stretch(&self) {
        self.detour(ToWriter::Task(Box::new(Writing::end_stretch)));
    }

    /// `times` are that of its end since the run began, and on `CLOCK_MONOTONIC`. With `on_saved`, the
    /// segments so far become a file of their own.
    pub fn end_segment(&self, times: [u64; 2], pids: Vec<u32>, on_saved: Option<SavedHandler>) {
        self.unnamed.send(ToSymbolizer::NextSegment(times[1], pids)).ok();
        self.detour(ToWriter::Task(Box::new(move |writing| {
            if let Some((saved, tell)) =
                writing.end_segment(times[0], on_saved.is_some())?.zip(on_saved)
            {
                tell(saved);
            }
            Ok(())
        })));
    }

    /// What cannot be written is dropped: [`Output::finish`] says why.
    pub fn write(&self, record: Record) {
        match self.detours.load(Ordering::Acquire) {
            0 => drop(self.records.send(ToWriter::Record(record))),
            _ => self.detour(ToWriter::Record(record)),
        }
    }

    /// Runs `inspection` on the writer's thread, between the earlier records and the later ones.
    pub fn inspect(&self, inspection: Inspection) {
        self.detour(inspecting(inspection));
    }

    fn detour(&self, message: ToWriter) {
        self.detours.fetch_add(1, Ordering::Relaxed);
        self.unnamed.send(ToSymbolizer::Detour(message)).ok();
    }

    pub fn add(&self, batch: Batch) {
        batch.records.into_iter().for_each(|record| self.write(record));
        self.unnamed.send(ToSymbolizer::Unnamed(batch.unnamed)).ok();
    }

    /// Whether nothing more should be added for now. That is what bounds the queues.
    pub fn is_congested(&self) -> bool {
        self.records.len() + self.unnamed.len() > MOST_QUEUED && !self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.writing.is_finished()
    }

    /// Writes the remaining names and then `last`. Returns the last segment with its samples folded,
    /// and the path of the last file.
    pub fn finish(
        self,
        last: Record,
        frees_memory: bool,
        progress: &mut dyn FnMut(Progress) -> Patience,
    ) -> io::Result<(Profile, Option<PathBuf>)> {
        let Output { records, unnamed, skips_downloads, last_inspection, writing, naming, .. } =
            self;
        drop(unnamed);
        let mut progress = |step| {
            let patience = progress(step);
            skips_downloads.fetch_or(patience != Patience::Wait, Ordering::Relaxed);
            patience
        };
        let progress = &mut progress;
        let mut symbolizer = naming.join(progress)?;
        send_names(&records, symbolizer.finish(&mut |step| _ = progress(step)));
        records.send(ToWriter::Record(last)).ok();
        if let Some(inspection) = last_inspection {
            records.send(inspecting(inspection)).ok();
        }
        drop(records);
        if !frees_memory {
            std::mem::forget(symbolizer);
        }
        writing.join(progress)?
    }
}

fn inspecting(inspection: Inspection) -> ToWriter {
    ToWriter::Task(Box::new(|writing| {
        inspection(writing);
        Ok(())
    }))
}

/// The symbolizer's thread.
fn name_all(
    mut symbolizer: Symbolizer,
    messages: Receiver<ToSymbolizer>,
    records: &Sender<ToWriter>,
    detours: &AtomicUsize,
    is_full: &SegmentFlag,
) -> Symbolizer {
    let (mut segment, mut address_spaces) = (0, 0);
    for message in messages {
        match message {
            ToSymbolizer::Unnamed(unnamed) => {
                address_spaces += footprint::of_address_spaces(&unnamed.address_spaces);
                send_names(records, unnamed.name(&mut symbolizer));
                let footprint = address_spaces + symbolizer.jit_footprint() as usize;
                is_full.raise_if(footprint > footprint::LIMIT, segment);
            }
            ToSymbolizer::NextSegment(time, pids) => {
                send_names(records, symbolizer.end_segment());
                symbolizer = symbolizer.into_next_segment(time, &pids);
                (segment, address_spaces) = (segment + 1, 0);
            }
            ToSymbolizer::Detour(message) => {
                records.send(message).ok();
                detours.fetch_sub(1, Ordering::Release);
            }
        }
    }
    symbolizer
}

fn send_names(records: &Sender<ToWriter>, names: Names) {
    if names != Names::default() {
        records.send(ToWriter::Record(Record::Names(names))).ok();
    }
}
