//! The one way in which a profile is loaded, whatever its format.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rprof_convert::callgrind;
use rprof_profile::{Profile, file};
use rprof_symbols::DebugFileLocator;
use rprof_text::source::SourceLocator;

use super::perf_data;
use crate::messages::{StatusLine, progress, warn};

const DEFAULT: &str = "rprof.data";

/// How much of a file it takes to know its format.
const SIGNATURE: u64 = 64;

#[derive(clap::Args, Default)]
#[group(id = "input_flags")]
#[command(next_help_heading = "Input")]
pub struct Args {
    /// The recording, perf.data or Callgrind file to read, or - for standard input [default: the
    /// newer of rprof.data and perf.data]
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,

    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,

    /// Read only these parts of a recording that dumps divided
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub part: Vec<u32>,

    /// Show the wall-clock time of an --off-cpu recording as two events, running and waiting, and
    /// a perf.data file's events for each type of core apart
    #[arg(long, default_value_ifs = ["running", "waiting"].map(|name| ("event", name, "true")))]
    split: bool,

    /// Look for debug files in DIR too, and use them to improve the names
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Look for binaries and debug files in a copy of the target's file system
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// Accepted as perf's; rprof reads any user's recording
    #[arg(short, long, hide = true)]
    force: bool,
}

impl Args {
    /// For the commands that name several files.
    pub fn of(path: &Path, split: bool) -> Self {
        Self { file: Some(path.to_owned()), split, ..Self::default() }
    }

    /// Takes a word that stood in another's place as the file to read, unless one was named.
    pub fn take_file(&mut self, path: &Path) -> bool {
        let is_free = self.file.is_none() && self.input.is_none();
        if is_free {
            self.file = Some(path.to_owned());
        }
        is_free
    }

    pub fn path(&self) -> &Path {
        match self.file.as_deref().or(self.input.as_deref()) {
            Some(path) if path == "-" => Path::new("/dev/stdin"),
            path => path.unwrap_or_else(|| perf_data::newest_default(DEFAULT)),
        }
    }

    pub fn finder(&self) -> DebugFileLocator {
        DebugFileLocator {
            debug_dirs: self.debug_dir.clone(),
            symfs: self.symfs.clone(),
            ..DebugFileLocator::default()
        }
    }

    pub fn load(&self) -> Result<Profile> {
        let path = self.path();
        let places: Vec<&PathBuf> = self.debug_dir.iter().chain(&self.symfs).collect();
        require_directories(places.iter().copied())?;
        if self.file.is_none()
            && self.input.is_none()
            && path != DEFAULT
            && Path::new(DEFAULT).exists()
        {
            warn(format_args!("reading {}, which is newer than {DEFAULT}", path.display()));
        }
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && path == DEFAULT => {
                bail!("there is no {DEFAULT} here: make one with `rprof record`, or name a file")
            }
            file => file.with_context(|| format!("cannot open {}", path.display()))?,
        };
        let finder = self.finder();
        let written = file.metadata().map_or(0, |file| file.mtime() as u64);
        let mut profile =
            read(file, &finder).with_context(|| format!("cannot read {}", path.display()))?;
        if profile.graph.is_some() {
            profile.run.started_at = written;
        }
        self.keep_parts(&mut profile)?;
        if !self.split {
            join_events(&mut profile);
        }
        if finder.debuginfod.is_some() || !places.is_empty() {
            let mut line = StatusLine::new(false);
            rprof_symbols::rename(&mut profile, &finder, &mut |progress| line.tell(progress));
            line.clear();
        }
        Ok(profile)
    }

    fn keep_parts(&self, profile: &mut Profile) -> Result<()> {
        let last = profile.dumps().count() as u32 + 1;
        if let Some(part) = self.part.iter().find(|part| !(1..=last).contains(part)) {
            bail!("there is no part {part}: the first is 1 and the last is {last}");
        }
        profile.keep_parts(|part| self.part.is_empty() || self.part.contains(&part));
        Ok(())
    }
}

/// Adds up the events that are parts of one whole.
pub fn join_events(profile: &mut Profile) {
    profile.join_wall_clock();
    if profile.run.by_perf {
        perf_data::join_core_types(profile);
    }
}

/// Sources are looked for in `--source-dir`, and then in `--symfs`.
pub fn source_locator(
    source_dirs: &[PathBuf],
    finder: &DebugFileLocator,
    trust_paths: bool,
) -> Result<SourceLocator> {
    require_directories(source_dirs)?;
    let directories = source_dirs.iter().chain(&finder.symfs).cloned().collect();
    Ok(SourceLocator { directories, trust_paths })
}

fn require_directories<'p>(paths: impl IntoIterator<Item = &'p PathBuf>) -> Result<()> {
    match paths.into_iter().find(|path| !path.is_dir()) {
        Some(path) => bail!("{} is not a directory", path.display()),
        None => Ok(()),
    }
}

/// Knows the format by content, never by the file's name.
fn read(mut input: File, finder: &DebugFileLocator) -> Result<Profile> {
    let mut start = Vec::new();
    input.by_ref().take(SIGNATURE).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "it is empty");
    if perf_data::is_perf_data(&start) {
        return perf_data::read(&start, &input, finder);
    }
    let input = start.as_slice().chain(BufReader::new(input));
    if file::is_recording(&start) {
        let loaded = progress::during("reading", || file::read(input))?;
        loaded.damage.iter().for_each(warn);
        return Ok(loaded.profile);
    }
    // Callgrind's format needs no signature, so it comes last.
    let loaded = match progress::during("reading", || callgrind::read(input)) {
        Err(callgrind::Error::NotCallgrind) => {
            bail!("it is not an rprof recording, a perf.data file or a Callgrind file")
        }
        loaded => loaded?,
    };
    loaded.warnings.iter().for_each(warn);
    Ok(loaded.profile)
}
