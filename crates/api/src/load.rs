//! The steps of [`Recording::open_with`](crate::Recording::open_with), for a caller that shows
//! progress: [`InputFile::open`], [`InputFile::read`] and [`LoadOptions::apply`].

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rprof_convert::callgrind;
use rprof_profile::analysis::Weighting;
use rprof_profile::{Profile, file};
use rprof_sampler::perf_data;
use rprof_symbols::{DebugFileLocator, Progress};

use crate::error::{Error, FormatError};

/// How much of a file it takes to know its format.
const SIGNATURE: u64 = 64;

/// The formats that can be read. They are known by content, never by a file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Recording,
    PerfData,
    /// It has no signature, so this stands for every other file too.
    Callgrind,
}

/// An open file or pipe, of which only the signature has been read.
pub struct InputFile {
    path: PathBuf,
    file: File,
    signature: Vec<u8>,
}

/// A profile as its file has it.
pub struct Contents {
    pub profile: Profile,
    /// What could not be read or does not add up, in words.
    pub damage: Vec<String>,
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|source| Error::Open { path: path.into(), source })?;
        let mut signature = Vec::new();
        match (&file).take(SIGNATURE).read_to_end(&mut signature) {
            Ok(0) => Err(FormatError::Empty),
            Ok(_) => Ok(Self { path: path.into(), file, signature }),
            Err(error) => Err(error.into()),
        }
        .map_err(|source| Error::Read { path: path.into(), source })
    }

    pub fn format(&self) -> Format {
        if perf_data::is_perf_data(&self.signature) {
            Format::PerfData
        } else if file::is_recording(&self.signature) {
            Format::Recording
        } else {
            Format::Callgrind
        }
    }

    /// Only perf.data needs `debug_files`, to unwind and name its samples. Only it tells `progress`
    /// the bytes read so far and, if that is known, how many there are.
    pub fn read(
        self,
        debug_files: &DebugFileLocator,
        progress: &mut dyn FnMut(u64, Option<u64>),
    ) -> Result<Contents, Error> {
        self.parse(debug_files, progress).map_err(|source| Error::Read { path: self.path, source })
    }

    fn parse(
        &self,
        debug_files: &DebugFileLocator,
        progress: &mut dyn FnMut(u64, Option<u64>),
    ) -> Result<Contents, FormatError> {
        let whole = || self.signature.as_slice().chain(BufReader::new(&self.file));
        match self.format() {
            Format::Recording => {
                let file::Loaded { profile, damage } = file::read(whole())?;
                Ok(Contents { profile, damage: damage.iter().map(ToString::to_string).collect() })
            }
            Format::PerfData => {
                let loaded = perf_data::read(&self.signature, &self.file, debug_files, progress)?;
                Ok(Contents { profile: loaded.profile, damage: loaded.damage })
            }
            Format::Callgrind => {
                // The format has no date, and sources are checked against one.
                let written = self.file.metadata()?.mtime() as u64;
                let mut loaded = callgrind::read(whole()).map_err(|error| match error {
                    callgrind::Error::NotCallgrind => FormatError::Unknown,
                    error => error.into(),
                })?;
                loaded.profile.run.started_at = written;
                Ok(Contents { profile: loaded.profile, damage: loaded.warnings })
            }
        }
    }
}

/// What to make of a file. The default takes all of it, and asks no debuginfod server.
#[derive(Clone, Debug)]
pub struct LoadOptions {
    /// The parts to keep of a recording that dumps divided, from 1. None means all.
    pub parts: Vec<u32>,
    /// Keep apart the events that [`join_events`] would add up.
    pub split_events: bool,
    /// Another way to weigh the samples.
    pub weighting: Option<Weighting>,
    /// Where to look for the binaries and debug files that improve the names.
    pub debug_files: DebugFileLocator,
}

impl Default for LoadOptions {
    fn default() -> Self {
        let debug_files = DebugFileLocator { debuginfod: None, ..DebugFileLocator::default() };
        Self { parts: Vec::new(), split_events: false, weighting: None, debug_files }
    }
}

impl LoadOptions {
    /// Parts go first, since the total of waiting time is taken from the samples that are left.
    pub fn apply(
        &self,
        profile: &mut Profile,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(), Error> {
        let last = profile.dumps().count() as u32 + 1;
        if let Some(&part) = self.parts.iter().find(|part| !(1..=last).contains(part)) {
            return Err(Error::NoSuchPart { part, last });
        }
        profile.keep_parts(|part| self.parts.is_empty() || self.parts.contains(&part));
        if !self.split_events {
            join_events(profile);
        }
        let DebugFileLocator { debug_dirs, symfs, debuginfod, .. } = &self.debug_files;
        if debuginfod.is_some() || symfs.is_some() || !debug_dirs.is_empty() {
            rprof_symbols::rename(profile, &self.debug_files, progress);
        }
        self.weighting.map_or(Ok(()), |weighting| weigh(profile, weighting))
    }
}

/// To be called once the profile has its names.
pub fn weigh(profile: &mut Profile, weighting: Weighting) -> Result<(), Error> {
    weighting.apply(profile).map_err(|source| Error::Weigh { weighting, source })
}

/// Adds up the events that are parts of one whole: running and waiting time, and the copies of an
/// event that perf opens for each type of core.
pub fn join_events(profile: &mut Profile) {
    profile.join_wall_clock();
    if profile.run.by_perf {
        perf_data::join_core_types(profile);
    }
}
