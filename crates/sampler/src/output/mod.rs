//! Names and saves what the recorder produces, on threads of their own, so that neither a large
//! debug file nor a slow disk holds up sampling.

mod destination;

use std::fs::File;
use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, unbounded};
pub use destination::{Destination, OutputError};
use rprof_profile::file::Writer;
use rprof_profile::{Digest, Names, Profile, Record};
use rprof_symbols::{Namer, Progress};

use crate::recorder::{Batch, Unnamed};

pub struct Output {
    records: Sender<Record>,
    unnamed: Sender<Unnamed>,
    writing: JoinHandle<io::Result<Digest>>,
    naming: JoinHandle<Namer>,
}

impl Output {
    pub fn start(file: File, mut namer: Namer) -> io::Result<Output> {
        let mut writer = Writer::new(file)?;
        let (records, to_write) = unbounded();
        let writing = thread::Builder::new().name("writer".into()).spawn(move || {
            let mut digest = Digest::default();
            for record in to_write {
                writer.write(&record)?;
                digest.apply(record).map_err(io::Error::other)?;
            }
            Ok(digest)
        })?;
        let (unnamed, to_name) = unbounded::<Unnamed>();
        let named = records.clone();
        let naming = thread::Builder::new().name("namer".into()).spawn(move || {
            for unnamed in to_name {
                send_names(&named, unnamed.name(&mut namer));
            }
            namer
        })?;
        Ok(Output { records, unnamed, writing, naming })
    }

    /// What cannot be written is dropped: [`Output::finish`] says why.
    pub fn write(&self, record: Record) {
        self.records.send(record).ok();
    }

    pub fn add(&self, batch: Batch) {
        batch.records.into_iter().for_each(|record| self.write(record));
        self.unnamed.send(batch.unnamed).ok();
    }

    pub fn has_failed(&self) -> bool {
        self.writing.is_finished()
    }

    /// Writes the remaining names and then `last`. Returns the profile with its samples folded.
    pub fn finish(self, last: Record, progress: &mut dyn FnMut(Progress)) -> io::Result<Profile> {
        let Output { records, unnamed, writing, naming } = self;
        drop(unnamed);
        let mut namer = join(naming);
        send_names(&records, namer.finish(progress));
        records.send(last).ok();
        drop(records);
        // Freeing parsed debug information takes time that nobody should wait for.
        thread::spawn(move || drop(namer));
        join(writing).map(Digest::into_profile)
    }
}

fn send_names(records: &Sender<Record>, names: Names) {
    if names != Names::default() {
        records.send(Record::Names(names)).ok();
    }
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
