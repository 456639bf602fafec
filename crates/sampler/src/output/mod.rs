//! Names and saves what the recorder produces, on threads of their own, so that neither a large
//! debug file nor a slow disk holds up sampling.

mod worker;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crossbeam_channel::{Sender, unbounded};
use rprof_profile::file::Writer;
use rprof_profile::{Aggregator, Names, Profile, Record};
use rprof_symbols::{Progress, Symbolizer};

use self::worker::Worker;
use crate::recorder::{Batch, Unnamed};

/// Reads the samples that no dump has claimed yet, folded and with their names.
pub type Inspection = Box<dyn FnOnce(&Profile) + Send>;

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
    Inspection(Inspection),
}

enum ToSymbolizer {
    Unnamed(Unnamed),
    /// To be passed on, after the names so far.
    Detour(ToWriter),
}

pub struct Output {
    records: Sender<ToWriter>,
    unnamed: Sender<ToSymbolizer>,
    /// How many messages for the writer are with the symbolizer. Later ones must not overtake them.
    detours: Arc<AtomicUsize>,
    /// Cancels the symbolizer's downloads.
    skips_downloads: Arc<AtomicBool>,
    /// Runs when everything has been named and written.
    pub last_inspection: Option<Inspection>,
    writing: Worker<io::Result<Aggregator>>,
    naming: Worker<Symbolizer>,
}

impl Output {
    /// Without a `file`, the records are only added up.
    pub fn start(
        file: Option<File>,
        mut symbolizer: Symbolizer,
        skips_downloads: Arc<AtomicBool>,
    ) -> io::Result<Output> {
        let mut writer = file.map(Writer::new).transpose()?;
        let (records, to_write) = unbounded();
        let writing = Worker::start("writer", move || {
            let mut aggregator = Aggregator::default();
            for message in to_write {
                match message {
                    ToWriter::Record(record) => {
                        if let Some(writer) = &mut writer {
                            writer.write(&record)?;
                        }
                        aggregator.apply(record).map_err(io::Error::other)?;
                    }
                    ToWriter::Inspection(inspect) => inspect(aggregator.profile()),
                }
            }
            Ok(aggregator)
        })?;
        let (unnamed, to_name) = unbounded();
        let detours = Arc::new(AtomicUsize::new(0));
        let (named, waiting) = (records.clone(), detours.clone());
        let naming = Worker::start("symbolizer", move || {
            for message in to_name {
                match message {
                    ToSymbolizer::Unnamed(unnamed) => {
                        send_names(&named, unnamed.name(&mut symbolizer))
                    }
                    ToSymbolizer::Detour(message) => {
                        named.send(message).ok();
                        waiting.fetch_sub(1, Ordering::Release);
                    }
                }
            }
            symbolizer
        })?;
        Ok(Output {
            records,
            unnamed,
            detours,
            skips_downloads,
            last_inspection: None,
            writing,
            naming,
        })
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
        self.detour(ToWriter::Inspection(inspection));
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

    /// Writes the remaining names and then `last`. Returns the profile with its samples folded.
    pub fn finish(
        self,
        last: Record,
        frees_memory: bool,
        progress: &mut dyn FnMut(Progress) -> Patience,
    ) -> io::Result<Profile> {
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
            records.send(ToWriter::Inspection(inspection)).ok();
        }
        drop(records);
        if !frees_memory {
            std::mem::forget(symbolizer);
        }
        writing.join(progress)?.map(Aggregator::into_profile)
    }
}

fn send_names(records: &Sender<ToWriter>, names: Names) {
    if names != Names::default() {
        records.send(ToWriter::Record(Record::Names(names))).ok();
    }
}
