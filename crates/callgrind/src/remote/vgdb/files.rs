//! The files through which `vgdb` finds a run. Their names can be guessed and their directory is
//! shared, so each is made anew, and nothing that is already there is followed or trusted.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{geteuid, mkfifo};

use rprof_control::RemoveOnDrop;

const REQUESTS: &str = "from-vgdb-to";
const REPLIES: &str = "to-vgdb-from";
const COUNTERS: &str = "shared-mem-vgdb";

pub struct Names<'a> {
    prefix: &'a Path,
    suffix: OsString,
}

pub struct Fifos {
    pub requests: File,
    /// Open for reading too, so that it outlasts its clients. It never blocks.
    pub replies: File,
}

impl<'a> Names<'a> {
    /// `vgdb` builds the same names from its own environment.
    pub fn new(prefix: &'a Path) -> Self {
        let mut suffix = OsString::new();
        for (word, variables) in [("-by-", ["LOGNAME", "USER"]), ("-on-", ["HOST", "HOSTNAME"])] {
            let value = variables.into_iter().find_map(env::var_os);
            let value = value.filter(|value| !value.as_encoded_bytes().contains(&b'/'));
            suffix.extend([word.into(), value.unwrap_or("???".into())]);
        }
        Self { prefix, suffix }
    }

    fn path(&self, kind: &str, pid: u32) -> PathBuf {
        let mut path = self.prefix.as_os_str().to_owned();
        path.extend([format!("-{kind}-{pid}").into(), self.suffix.clone()]);
        path.into()
    }

    pub fn create(&self, pid: u32) -> io::Result<(Fifos, Vec<RemoveOnDrop>)> {
        let [requests, replies, counters] =
            [REQUESTS, REPLIES, COUNTERS].map(|it| self.path(it, pid));
        // A FIFO opens like this only while somebody reads it.
        if is_fifo(fs::symlink_metadata(&requests)) && open(&requests, false, true).is_ok() {
            let cause = format!("another rprof or a Valgrind answers for pid {pid}");
            return Err(io::Error::new(ErrorKind::AddrInUse, cause));
        }
        let counters = write_counters(counters)?;
        let (replies, requests) = (make_fifo(replies)?, make_fifo(requests)?);
        let fifos = Fifos {
            replies: open(&replies.0, true, true)?,
            requests: open(&requests.0, true, false)?,
        };
        Ok((fifos, vec![requests, replies, counters]))
    }

    /// Has `vgdb -l` print the command line of `pid`.
    pub fn announce(&self, pid: u32) -> io::Result<RemoveOnDrop> {
        make_fifo(self.path(REQUESTS, pid))
    }
}

impl Fifos {
    /// Opening a FIFO waits for a writer. The old descriptor stays open meanwhile, since `vgdb`
    /// fails if there is no reader.
    pub fn await_client(&mut self) -> io::Result<()> {
        self.requests = File::open(format!("/proc/self/fd/{}", self.requests.as_raw_fd()))?;
        Ok(())
    }
}

fn is_fifo(metadata: io::Result<fs::Metadata>) -> bool {
    metadata.is_ok_and(|metadata| metadata.file_type().is_fifo())
}

fn open(fifo: &Path, read: bool, write: bool) -> io::Result<File> {
    let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
    let file = File::options().read(read).write(write).custom_flags(flags).open(fifo)?;
    let is_ours = !read || file.metadata()?.uid() == geteuid().as_raw();
    (is_ours && is_fifo(file.metadata())).then_some(file).ok_or(ErrorKind::AlreadyExists.into())
}

fn make_fifo(path: PathBuf) -> io::Result<RemoveOnDrop> {
    fs::remove_file(&path).ok();
    mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    Ok(RemoveOnDrop(path))
}

/// The file counts the bytes that `vgdb` has sent and those that the server has seen. If the second
/// lags, `vgdb` forces a call into the process with ptrace. So it is set as high as it goes.
fn write_counters(path: PathBuf) -> io::Result<RemoveOnDrop> {
    let mut contents = [0; 48];
    contents[4..8].copy_from_slice(&i32::MAX.to_ne_bytes());
    fs::remove_file(&path).ok();
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    let leftover = RemoveOnDrop(path);
    file.write_all(&contents).map(|()| leftover)
}
