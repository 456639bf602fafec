//! Resolves a path without letting another user's links lead anywhere. The kernel's
//! `fs.protected_symlinks` covers only sticky folders, and `RESOLVE_NO_SYMLINKS` would refuse one's
//! own links and `/dev/stdout` too.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::geteuid;

/// The kernel's `MAXSYMLINKS`.
const MOST_LINKS: u32 = 40;

/// A name in a folder that is held open, so that it cannot be swapped for a link.
pub struct OutputPath {
    folder: OwnedFd,
    name: OsString,
    /// As it was spelled, with the links that were followed.
    path: PathBuf,
}

impl OutputPath {
    /// Follows the links of this user and of root. Another user's link may lead only to a folder of
    /// that user.
    pub fn resolve(path: &Path) -> io::Result<OutputPath> {
        OutputPath::as_named(path)?.follow(&mut 0)
    }

    /// The same, but if the last component is a link, that link is the place.
    pub fn as_named(path: &Path) -> io::Result<OutputPath> {
        let start = if path.has_root() { "/" } else { "." };
        let folder = openat(AT_FDCWD, start, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        OutputPath::walk(folder, PathBuf::new(), path, &mut 0)
    }

    fn walk(
        folder: OwnedFd,
        spelled: PathBuf,
        path: &Path,
        links: &mut u32,
    ) -> io::Result<OutputPath> {
        let mut place = OutputPath { folder, name: ".".into(), path: spelled };
        for name in path.components().map(Component::as_os_str) {
            let path = place.path.join(name);
            place = OutputPath { folder: place.enter(links)?, name: name.into(), path };
        }
        Ok(place)
    }

    /// Opens the folder at this place.
    fn enter(self, links: &mut u32) -> io::Result<OwnedFd> {
        let open = |place: &OutputPath| place.open_as_is(OFlag::O_PATH | OFlag::O_DIRECTORY);
        if self.name == "." {
            return Ok(self.folder);
        }
        let Some(link) = self.link()? else { return open(&self) };
        let path = self.path.clone();
        let folder = match &link.text {
            Some(text) => self.through(text, links)?.enter(links)?,
            None => open(&self)?,
        };
        match link.stranger {
            Some(uid) if uid != fstat(&folder)?.st_uid => Err(refusal(&path, uid)),
            _ => Ok(folder),
        }
    }

    fn follow(self, links: &mut u32) -> io::Result<OutputPath> {
        match self.link()? {
            Some(Link { stranger: Some(uid), .. }) => Err(refusal(&self.path, uid)),
            Some(Link { text: Some(text), .. }) => self.through(&text, links)?.follow(links),
            _ => Ok(self),
        }
    }

    fn through(self, text: &OsStr, links: &mut u32) -> io::Result<OutputPath> {
        *links += 1;
        if *links > MOST_LINKS {
            return Err(Errno::ELOOP.into());
        }
        let spelled = self.path.parent().unwrap_or(&self.path).to_owned();
        OutputPath::walk(self.folder, spelled, text.as_ref(), links)
    }

    fn link(&self) -> io::Result<Option<Link>> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let entry = match openat(&self.folder, &*self.name, flags, Mode::empty()) {
            Err(Errno::ENOENT) => return Ok(None),
            entry => File::from(entry?),
        };
        let metadata = entry.metadata()?;
        if !metadata.is_symlink() {
            return Ok(None);
        }
        // A folder's owner can give any link in it another name.
        let owners = [metadata.uid(), fstat(&self.folder)?.st_uid];
        let stranger = owners.into_iter().find(|&uid| is_stranger(uid));
        let text = (!self.is_in_proc()).then(|| readlinkat(&entry, "")).transpose()?;
        Ok(Some(Link { stranger, text }))
    }

    fn is_in_proc(&self) -> bool {
        fstatfs(&self.folder).is_ok_and(|it| it.filesystem_type() == PROC_SUPER_MAGIC)
    }

    fn open_as_is(&self, flags: OFlag) -> io::Result<OwnedFd> {
        let follow = if self.is_in_proc() { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        Ok(openat(&self.folder, &*self.name, flags | follow | OFlag::O_CLOEXEC, Mode::empty())?)
    }

    /// Opens what is there. It refuses a file that another user may have linked to from elsewhere.
    pub fn open(&self, flags: OFlag) -> io::Result<File> {
        // Its owner could keep the writer waiting for ever.
        let is_their_fifo = |it: fs::Metadata| it.file_type().is_fifo() && is_stranger(it.uid());
        if fs::symlink_metadata(self.path()).is_ok_and(is_their_fifo) {
            return Err(io::Error::other("it is another user's FIFO"));
        }
        let file = File::from(self.open_as_is(flags)?);
        let (opened, folder) = (file.metadata()?, fstat(&self.folder)?);
        let is_shared = is_stranger(folder.st_uid) || folder.st_mode & 0o022 != 0;
        if is_shared && opened.is_file() {
            // By name, since the count of an open file falls when that link is taken away again.
            let named = fstatat(&self.folder, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
            if (named.st_dev, named.st_ino, named.st_nlink) != (opened.dev(), opened.ino(), 1) {
                return Err(io::Error::other(
                    "it is a hard link in a folder that others can write",
                ));
            }
        }
        Ok(file)
    }

    /// `None` if nothing is there. A link in `/proc` is no regular file, wherever it leads.
    pub fn is_regular_file(&self) -> Option<bool> {
        fs::symlink_metadata(self.path()).ok().map(|file| file.is_file())
    }

    /// It holds while `self` lives.
    pub fn path(&self) -> PathBuf {
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        if folder.exists() { folder.join(&self.name) } else { self.path.clone() }
    }
}

struct Link {
    /// The other user who decides where it leads.
    stranger: Option<u32>,
    /// `None` in `/proc`, whose magic links only the kernel can follow.
    text: Option<OsString>,
}

fn is_stranger(uid: u32) -> bool {
    // In a user namespace, the real root's folders show the overflow uid.
    let is_systems = || fs::metadata("/").is_ok_and(|root| root.uid() == uid);
    uid != 0 && uid != geteuid().as_raw() && !is_systems()
}

fn refusal(link: &Path, uid: u32) -> io::Error {
    let link = link.display();
    io::Error::other(format!("{link} is a link that user {uid} controls; name the real path"))
}
