//! Writes a file under a temporary name, and renames it when it is complete.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use crate::{Error, OutputPath};

pub type Output<'f> = BufWriter<&'f mut dyn Write>;

/// Replaces a regular file by a new one, and returns that.
pub fn create(
    path: &Path,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<File, Error> {
    at(path, OutputPath::resolve, |place| {
        if place.is_regular_file() != Some(false) {
            return replace(place, contents);
        }
        // Renaming onto a device, a pipe or a link such as /dev/stdout would destroy it.
        let mut file = place.open(OFlag::O_WRONLY)?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        fill(&mut file, contents).map(|()| file)
    })
}

/// Puts a new file at a name that anyone can guess, in place of any link or FIFO.
pub fn displace(
    path: &Path,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> Result<File, Error> {
    at(path, OutputPath::as_named, |place| replace(place, contents))
}

/// Opens a file at its end, or makes it.
pub fn append(path: &Path) -> Result<File, Error> {
    at(path, OutputPath::resolve, |place| {
        if place.is_regular_file().is_none() {
            let file = temporary_beside(&place.path())?;
            match file.persist_noclobber(place.path()) {
                Err(it) if it.error.kind() != io::ErrorKind::AlreadyExists => return Err(it.error),
                _ => {}
            }
        }
        place.open(OFlag::O_WRONLY | OFlag::O_APPEND)
    })
}

pub fn fill(
    file: &mut dyn Write,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    contents(&mut out)?;
    out.flush()
}

fn at(
    path: &Path,
    find: fn(&Path) -> io::Result<OutputPath>,
    open: impl FnOnce(&OutputPath) -> io::Result<File>,
) -> Result<File, Error> {
    let file = find(path).and_then(|place| open(&place));
    file.map_err(|source| Error::Io { path: path.into(), source })
}

fn replace(
    place: &OutputPath,
    contents: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<File> {
    let path = place.path();
    let mut file = temporary_beside(&path)?;
    fill(file.as_file_mut(), contents)?;
    Ok(file.persist(path)?)
}

/// Fails if [`create`] would, or [`displace`] unless `follows_links`. It changes nothing.
pub fn check_writable(path: &Path, follows_links: bool) -> Result<(), Error> {
    let place = if follows_links { OutputPath::resolve(path) } else { OutputPath::as_named(path) };
    let outcome = place.and_then(|place| match place.is_regular_file() {
        Some(false) if follows_links => Ok(()),
        _ => temporary_beside(&place.path()).map(drop),
    });
    outcome.map_err(|source| Error::Io { path: path.into(), source })
}

/// A new file that only its owner can read. Under sudo, that is the user who ran sudo. Its name
/// does not begin like that of `path`, or KCachegrind would add the two up.
pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // The errors of `tempfile_in` would name a file that the user has never heard of.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
    let directory = path.parent().unwrap_or(Path::new("."));
    let file = tempfile::Builder::new().prefix(".rprof").make_in(directory, create)?;
    if geteuid().is_root() {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        // Some file systems have no owners.
        fchown(file.as_file(), id("SUDO_UID"), id("SUDO_GID")).ok();
    }
    Ok(file)
}
