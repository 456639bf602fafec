//! The temporary folder by which `cargo rprof` and its runners, of which doctests have several at a
//! time, know of each other.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// It has the folder's path.
pub const VARIABLE: &str = "RPROF_CARGO";

/// The flags of `record`, between zero bytes.
const FLAGS: &str = "flags";
/// A file for each runner, named `PID.RANDOM`. It is locked while that runs, and holds the path of
/// its recording.
const RUNNERS: &str = "runners";
/// It exists if the recordings are only to be added up.
const RECORDINGS: &str = "recordings";

pub struct SharedFolder(TempDir);

impl SharedFolder {
    pub fn create(flags: &[OsString], holds_recordings: bool) -> io::Result<SharedFolder> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("rprof-cargo-").permissions(fs::Permissions::from_mode(0o700));
        let folder = builder.tempdir()?;
        fs::write(folder.path().join(FLAGS), flags.join("\0".as_ref()).as_bytes())?;
        fs::create_dir(folder.path().join(RUNNERS))?;
        if holds_recordings {
            fs::create_dir(folder.path().join(RECORDINGS))?;
        }
        Ok(SharedFolder(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The recordings, in the order in which they began. Cargo dies of a signal without waiting for
    /// its runners, so `wait_for` gets the pid of each that is left.
    pub fn finish(&self, mut wait_for: impl FnMut(u32)) -> io::Result<Vec<PathBuf>> {
        let mut recordings = Vec::new();
        for entry in fs::read_dir(self.path().join(RUNNERS))? {
            let path = entry?.path();
            let file = File::open(&path)?;
            if let Err(TryLockError::WouldBlock) = file.try_lock_shared()
                && let Some(pid) = path.file_stem().and_then(|pid| pid.to_str()?.parse().ok())
            {
                wait_for(pid);
            }
            let recording = PathBuf::from(OsStr::from_bytes(&fs::read(&path)?));
            if recording.is_file() {
                recordings.push((file.metadata()?.modified()?, recording));
            }
        }
        recordings.sort();
        Ok(recordings.into_iter().map(|(_, recording)| recording).collect())
    }

    /// Returns the folder of the recordings.
    pub fn keep(self) -> PathBuf {
        self.0.keep().join(RECORDINGS)
    }
}

/// A runner's file in the folder.
pub struct Entry {
    folder: PathBuf,
    name: OsString,
    file: File,
}

impl Entry {
    /// Also returns the flags of `record`.
    pub fn create() -> io::Result<(Entry, Vec<OsString>)> {
        let folder = PathBuf::from(std::env::var_os(VARIABLE).ok_or(io::ErrorKind::NotFound)?);
        let flags = fs::read(folder.join(FLAGS))?;
        let flags = flags.split(|&byte| byte == 0).map(|flag| OsStr::from_bytes(flag).into());
        let prefix = format!("{}.", std::process::id());
        let (file, path) =
            tempfile::NamedTempFile::with_prefix_in(prefix, folder.join(RUNNERS))?.keep()?;
        file.lock()?;
        let name = path.file_name().unwrap_or_default().to_owned();
        Ok((Entry { folder, name, file }, flags.collect()))
    }

    /// Where to record, unless the user's `-o` says.
    pub fn temporary_output(&self) -> Option<PathBuf> {
        let recordings = self.folder.join(RECORDINGS);
        recordings.is_dir().then(|| recordings.join(&self.name))
    }

    pub fn announce(&mut self, recording: &Path) -> io::Result<()> {
        self.file.write_all(recording.as_os_str().as_bytes())
    }
}
