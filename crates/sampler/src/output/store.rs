//! Where the bytes of a recording go: to one file, to one file after another, or to memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::mem::{replace, take};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use rprof_output::{Destination, Error, Series};
use rprof_profile::Record;
use rprof_profile::file::Writer;

/// What becomes of a recording that goes on for long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retention {
    #[default]
    OneFile,
    /// Each file is renamed when it is complete, and another begins.
    Switch(SwitchOutput),
    /// Memory holds at least this much of the latest time, and nothing is written until it is asked for.
    Keep(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchOutput {
    Time(Duration),
    /// In bytes.
    Size(u64),
    OnRequest,
}

/// The file that was made of the segments so far, or why there is none.
pub type Saved = Result<PathBuf, Error>;

pub struct Store {
    /// Known once the file is in place, and before a segment ends.
    pub path: PathBuf,
    file: File,
    /// How many bytes the file has.
    pub size: u64,
    /// It holds what is not in the file.
    writer: Writer<Vec<u8>>,
    pub retention: Retention,
    /// The segments in memory, each with the time of its end.
    kept: VecDeque<(u64, Box<[u8]>)>,
    series: Series,
}

impl Store {
    pub fn new(file: File, retention: Retention, max_files: Option<usize>) -> io::Result<Self> {
        let (path, kept, series) = (PathBuf::new(), VecDeque::new(), Series::new(max_files));
        let writer = Writer::new(Vec::new())?;
        let mut store = Self { path, file, size: 0, writer, retention, kept, series };
        store.pass_on().map(|()| store)
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.writer.write(record)?;
        self.pass_on()
    }

    fn pass_on(&mut self) -> io::Result<()> {
        if let Retention::Keep(_) = self.retention {
            return Ok(());
        }
        let bytes = take(self.writer.get_mut());
        self.size += bytes.len() as u64;
        self.file.write_all(&bytes)
    }

    /// `time` is in nanoseconds since the run began.
    pub fn end_segment(&mut self, time: u64) -> io::Result<()> {
        let bytes = replace(&mut self.writer, Writer::new(Vec::new())?).into_inner();
        if let Retention::Keep(length) = self.retention {
            self.kept.push_back((time, bytes.into()));
            self.kept.retain(|&(end, _)| Duration::from_nanos(time.saturating_sub(end)) < length);
        }
        Ok(())
    }

    /// To be called between two segments. The outer error means that nothing more can be written.
    pub fn save(&mut self) -> io::Result<Saved> {
        if let Retention::Keep(_) = self.retention {
            return Ok(self.series.create(&self.path, |out| write_all(out, &self.kept)));
        }
        let saved = self.series.rename(&self.path);
        // If it is still there, it becomes the `.old` one.
        self.file.unlock().ok();
        let next = Destination::prepare(&self.path).map_err(io::Error::other)?;
        (self.file, self.size) = (next.file()?, 0);
        next.commit(0).map_err(io::Error::other)?;
        Ok(saved)
    }

    /// Returns the path of the last file.
    pub fn finish(mut self, time: u64) -> io::Result<PathBuf> {
        match self.retention {
            Retention::OneFile => Ok(self.path),
            Retention::Switch(_) => self.series.rename(&self.path).map_err(io::Error::other),
            Retention::Keep(_) => {
                self.end_segment(time)?;
                write_all(&mut self.file, &self.kept).map(|()| self.path)
            }
        }
    }

    pub fn read_from(&self, offset: u64) -> io::Result<BufReader<File>> {
        let mut file = File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(BufReader::new(file))
    }
}

fn write_all(out: &mut impl Write, kept: &VecDeque<(u64, Box<[u8]>)>) -> io::Result<()> {
    kept.iter().try_for_each(|(_, bytes)| out.write_all(bytes))
}
