//! The flags that say which profile to load, and what is said while it loads.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::builder::ArgPredicate;
use rprof_api::load::{Contents, Format, InputFile, join_events, weigh};
use rprof_api::{Error, LoadOptions};
use rprof_profile::Profile;
use rprof_profile::analysis::Weighting;
use rprof_symbols::DebugFileLocator;
use rprof_text::source::SourceLocator;

use crate::messages::{StatusLine, progress, warn};

const DEFAULT: &str = "rprof.data";
const PERFS_DEFAULT: &str = "perf.data";

/// A read of perf.data that is over sooner shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);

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

    #[command(flatten)]
    pub weighting: WeightingFlags,

    /// Look for debug files in DIR too, and use them to improve the names
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Look for binaries and debug files in a copy of the target's file system
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// Accepted as perf's; rprof reads any user's recording
    #[arg(short, long, hide = true)]
    force: bool,

    /// Read a dump as it stands, even if the recording that it was made from is beside it
    #[arg(long, default_value_if("event", ArgPredicate::IsPresent, "true"))]
    pub no_recording: bool,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct WeightingFlags {
    /// Share each moment of elapsed time among the threads that ran then, so that serial phases stand out
    #[arg(long, conflicts_with = "event")]
    latency: bool,

    /// Put the waits of an --off-cpu recording under the stacks that caused them, such as a lock's holder
    #[arg(long, conflicts_with_all = ["latency", "event", "slower_than"])]
    blame: bool,
}

impl WeightingFlags {
    pub fn resolve(self) -> Option<Weighting> {
        self.latency.then_some(Weighting::Latency).or(self.blame.then_some(Weighting::Blame))
    }
}

impl Args {
    /// For the commands that name several files.
    pub fn of(path: &Path, split: bool) -> Self {
        Self { file: Some(path.to_owned()), split, no_recording: true, ..Self::default() }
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
            path => path.unwrap_or_else(|| newest_default()),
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
        let mut profile = self.load_events(self.split)?;
        self.weighting.resolve().map_or(Ok(()), |weighting| weigh(&mut profile, weighting))?;
        Ok(profile)
    }

    /// The same, with running and waiting time apart in any case.
    pub fn load_with_waits(&self) -> Result<Profile> {
        if self.weighting.resolve().is_some() {
            return self.load();
        }
        let mut profile = self.load_events(true)?;
        if !self.split && profile.waiting_event().is_none() {
            join_events(&mut profile);
        }
        Ok(profile)
    }

    fn load_events(&self, split_events: bool) -> Result<Profile> {
        let path = self.path();
        require_directories(self.debug_dir.iter().chain(&self.symfs))?;
        if self.file.is_none()
            && self.input.is_none()
            && path != DEFAULT
            && Path::new(DEFAULT).exists()
        {
            warn(format_args!("reading {}, which is newer than {DEFAULT}", path.display()));
        }
        let input = match InputFile::open(path) {
            Err(Error::Open { source, .. })
                if source.kind() == io::ErrorKind::NotFound && path == DEFAULT =>
            {
                bail!("there is no {DEFAULT} here: make one with `rprof record`, or name a file")
            }
            input => input?,
        };
        let options = LoadOptions {
            parts: self.part.clone(),
            split_events,
            weighting: None,
            debug_files: self.finder(),
        };
        let Contents { mut profile, damage } = read(input, &options.debug_files)?;
        damage.iter().for_each(warn);
        if !self.no_recording && self.part.is_empty() {
            profile = super::origin::samples_of(&profile, path).unwrap_or(profile);
        }
        let mut line = StatusLine::new(false);
        options.apply(&mut profile, &mut |progress| line.tell(progress))?;
        line.clear();
        Ok(profile)
    }
}

/// rprof's usual file, unless perf's is newer. Tools made for perf record to that, and name no file
/// when they read.
fn newest_default() -> &'static Path {
    let written = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
    Path::new(if written(PERFS_DEFAULT) > written(DEFAULT) { PERFS_DEFAULT } else { DEFAULT })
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

/// Reads with a line of progress on the terminal.
fn read(input: InputFile, finder: &DebugFileLocator) -> Result<Contents, Error> {
    if input.format() != Format::PerfData {
        return progress::during("reading", || input.read(finder, &mut |_, _| {}));
    }
    let (began, mut line) = (Instant::now(), StatusLine::new(false));
    let contents = input.read(finder, &mut |done, total| {
        if began.elapsed() >= PATIENCE {
            line.show(|| match total {
                Some(total) if done >= total => "reading perf's recording: naming".to_owned(),
                Some(total) => format!("reading perf's recording: {}%", done * 100 / total),
                None => format!("reading perf's recording: {} MB", done / 1_000_000),
            });
        }
    });
    line.clear();
    contents
}
