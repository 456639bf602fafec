//! Fetches debug files from debuginfod servers.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{env, fmt, thread};

use nix::fcntl::{AT_FDCWD, AtFlags};
use rprof_profile::BuildId;

use crate::Binary;

/// How long a server's "not found" is remembered, as by the client in elfutils.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// The longest that a download goes without reporting progress and looking at `cancelled`.
const TICK: Duration = Duration::from_millis(100);

/// The names of a debug file in the cache. elfutils takes the first to have passed the IMA
/// signature check that `ima:enforcing` asks for, which rprof does not make.
const SHARED: &str = "debuginfo";
const UNSIGNED: &str = "debuginfo.ima-unchecked";

/// The servers to ask, and the cache that is shared with gdb and other clients.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    pub cache: PathBuf,
    /// For a server to begin its answer.
    pub timeout: Duration,
    /// For one download.
    pub max_time: Duration,
    /// In bytes.
    pub max_size: u64,
    /// Set it, from any thread or a signal handler, to end all downloads for good. Clones share it.
    /// The thread of a stalled download is then left to end by its timeout.
    pub cancelled: Arc<AtomicBool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Server {
    url: String,
    /// It follows `ima:enforcing` in `DEBUGINFOD_URLS`.
    enforces_ima: bool,
}

/// A word such as `ima:enforcing` is no server, but the policy for the servers after it.
fn servers(list: &str) -> Vec<Server> {
    let (mut servers, mut enforces_ima) = (Vec::new(), false);
    for word in list.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(policy) => enforces_ima = policy == "enforcing",
            None => servers.push(Server { url: word.to_owned(), enforces_ima }),
        }
    }
    servers
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Self> {
        let servers = servers(&env::var("DEBUGINFOD_URLS").ok()?);
        let path = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(|| {
            let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
            Some(caches?.join("debuginfod_client"))
        })?;
        // 0 means no limit.
        let limit = |name, default: u64, none: u64| {
            let given = env::var(name).ok().and_then(|it| it.parse().ok());
            Some(given.unwrap_or(default)).filter(|&it| it > 0).map_or(none, |it| it.min(none))
        };
        let seconds = |name, default| Duration::from_secs(limit(name, default, u32::MAX.into()));
        (!servers.is_empty()).then(|| Self {
            servers,
            cache,
            timeout: seconds("DEBUGINFOD_TIMEOUT", 30),
            max_time: seconds("DEBUGINFOD_MAXTIME", 300),
            max_size: limit("DEBUGINFOD_MAXSIZE", 16 << 30, u64::MAX),
            cancelled: Arc::default(),
        })
    }

    pub(super) fn cached(&self, id: &BuildId) -> PathBuf {
        let unsigned = self.entry(id, UNSIGNED);
        if unsigned.exists() { unsigned } else { self.entry(id, SHARED) }
    }

    fn entry(&self, id: &BuildId, name: &str) -> PathBuf {
        self.cache.join(id.to_string()).join(name)
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Nothing interrupts a call that resolves, connects or reads, so another thread makes them.
    /// Once the receiver is gone, that ends when its call returns.
    fn request(&self, url: String) -> io::Result<(Chunks, JoinHandle<()>)> {
        let (chunks, receiver) = mpsc::sync_channel(16);
        let settings = self.clone();
        let thread = thread::Builder::new().name("debuginfod".into()).spawn(move || {
            chunks.send(settings.get(&url, &chunks).map(|()| Chunk::End)).ok();
        })?;
        Ok((receiver, thread))
    }

    fn get(
        &self,
        url: &str,
        chunks: &SyncSender<Result<Chunk, ureq::Error>>,
    ) -> Result<(), ureq::Error> {
        let request = ureq::get(url)
            .config()
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_recv_response(Some(self.timeout))
            .timeout_global(Some(self.max_time))
            .build();
        let body = request.call()?.into_body();
        let mut chunk = Chunk::Length(body.content_length());
        let mut body = body.into_with_config().limit(self.max_size).reader();
        let mut buffer = vec![0; 128 << 10];
        while chunks.send(Ok(chunk)).is_ok() {
            match body.read(&mut buffer)? {
                0 => break,
                size => chunk = Chunk::Bytes(buffer[..size].to_vec()),
            }
        }
        Ok(())
    }
}

type Chunks = Receiver<Result<Chunk, ureq::Error>>;

/// Of a server's answer.
enum Chunk {
    Length(Option<u64>),
    Bytes(Vec<u8>),
    End,
}

/// A round of downloads. A server that fails is not asked again in it.
pub(crate) struct Downloads<'a> {
    settings: Option<&'a Debuginfod>,
    failed: Vec<&'a str>,
    progress: &'a mut dyn FnMut(Progress),
}

impl<'a> Downloads<'a> {
    pub fn new(settings: Option<&'a Debuginfod>, progress: &'a mut dyn FnMut(Progress)) -> Self {
        Self { settings, failed: Vec::new(), progress }
    }

    /// Brings a library's debug file into the cache, with its `dwz` file. False if it is not there.
    pub fn fetch(&mut self, id: &BuildId, library: &Path) -> bool {
        let library = library.file_name().unwrap_or_default().to_string_lossy();
        let Some(debug) = self.fetch_one(id, &library) else { return false };
        if let Some((_, shared)) = debug.shared_link() {
            self.fetch_one(&shared, &library);
        }
        true
    }

    fn fetch_one(&mut self, id: &BuildId, library: &str) -> Option<Binary> {
        let settings = self.settings?;
        let cached = || Binary::open(super::RootedPath::ours(settings.cached(id))).ok();
        if let Some(binary) = cached() {
            return Some(binary);
        }
        // An empty file records a miss.
        let path = settings.entry(id, SHARED);
        let age = fs::metadata(&path)
            .ok()
            .filter(|it| it.len() == 0)
            .and_then(|it| it.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age < MISS_LIFETIME) {
            log::debug!("debuginfod is not asked for {library}: the cache has a recent miss");
            return None;
        }
        for server @ Server { url, .. } in &settings.servers {
            if self.failed.contains(&url.as_str()) {
                continue;
            }
            match self.download(settings, server, id, library) {
                Ok(()) => return cached(),
                Err(_) if settings.is_cancelled() => return None,
                Err(ureq::Error::StatusCode(404)) => log::debug!("{url} lacks {library} ({id})"),
                Err(error) => {
                    log::debug!("{url} failed for {library}, and is not asked again: {error}");
                    self.failed.push(url);
                    let (library, reason) = (library.to_owned(), format!("{url}: {error}"));
                    (self.progress)(Progress::Failed { library, reason });
                }
            }
        }
        if self.failed.is_empty()
            && let Err(error) =
                fs::create_dir_all(path.parent()?).and_then(|()| File::create(&path))
        {
            log::debug!("the miss cannot be noted in {path:?}: {error}");
        }
        None
    }

    fn download(
        &mut self,
        settings: &Debuginfod,
        server: &Server,
        id: &BuildId,
        library: &str,
    ) -> Result<(), ureq::Error> {
        if settings.is_cancelled() {
            return interrupted();
        }
        fs::create_dir_all(&settings.cache)?;
        // It has no name until it is whole, so no kind of ending leaves a part of it behind.
        let mut file = tempfile::tempfile_in(&settings.cache)?;
        let url = format!("{}/buildid/{id}/debuginfo", server.url.trim_end_matches('/'));
        let (chunks, thread) = settings.request(url)?;
        let received = self.receive(settings, chunks, &mut file, library);
        if !settings.is_cancelled() {
            thread.join().ok();
        }
        received?;
        if !Binary::from_file(&file).is_ok_and(|it| it.is_shared_file(id)) {
            return Err(io::Error::other("it sent a file with another build id").into());
        }
        Ok(persist(file, &settings.entry(id, if server.enforces_ima { UNSIGNED } else { SHARED }))?)
    }

    fn receive(
        &mut self,
        settings: &Debuginfod,
        chunks: Chunks,
        file: &mut File,
        library: &str,
    ) -> Result<(), ureq::Error> {
        let (mut received, mut total) = (0, None);
        loop {
            (self.progress)(Progress::Downloading { library: library.to_owned(), received, total });
            if settings.is_cancelled() {
                return interrupted();
            }
            match chunks.recv_timeout(TICK) {
                Ok(chunk) => match chunk? {
                    Chunk::Length(length) => total = length,
                    Chunk::Bytes(bytes) => {
                        file.write_all(&bytes)?;
                        received += bytes.len() as u64;
                    }
                    Chunk::End => return Ok(()),
                },
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return interrupted(),
            }
        }
    }
}

fn interrupted() -> Result<(), ureq::Error> {
    Err(io::Error::from(io::ErrorKind::Interrupted).into())
}

/// Gives an unnamed file its name, in place of the empty file that records a miss.
fn persist(mut file: File, path: &Path) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    let named = tempfile::Builder::new().make_in(directory, |name| {
        let flags = AtFlags::AT_SYMLINK_FOLLOW;
        // Without O_TMPFILE, as on NFS, it was unlinked, and cannot be linked again.
        nix::unistd::linkat(AT_FDCWD, unnamed.as_str(), AT_FDCWD, name, flags).or_else(|_| {
            file.rewind()?;
            io::copy(&mut file, &mut File::create_new(name)?).map(drop)
        })
    })?;
    named.persist(path).map_err(|it| it.error)
}

/// A step of naming that takes a while. It prints as one line.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// Sent again and again, from before the first byte. The next one replaces it.
    Downloading { library: String, received: u64, total: Option<u64> },
    /// A server could not be asked. One that merely lacks the file is not reported.
    Failed { library: String, reason: String },
    /// Sent each second while the last addresses are named and saved.
    Finishing { seconds: u64 },
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabytes = |bytes: u64| bytes as f64 / 1e6;
        match self {
            Progress::Downloading { library, received, total } => {
                let library = library.escape_debug();
                write!(f, "fetching debug info for {library}: {:.1}", megabytes(*received))?;
                total.map_or(Ok(()), |total| write!(f, " of {:.1}", megabytes(total)))?;
                write!(f, " MB")
            }
            Progress::Finishing { seconds } => write!(f, "naming and saving ({seconds} s)"),
            Progress::Failed { library, reason } => {
                write!(f, "could not fetch debug info for {}: {reason}", library.escape_debug())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn settings(list: &str, cache: &Path) -> Debuginfod {
        Debuginfod {
            servers: servers(list),
            cache: cache.to_owned(),
            timeout: Duration::from_secs(600),
            max_time: Duration::from_secs(600),
            max_size: u64::MAX,
            cancelled: Arc::default(),
        }
    }

    /// Gives one answer, and then keeps the connection open until the client closes it.
    fn serve(answer: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            let mut stream = listener.accept()?.0;
            stream.read_exact(&mut [0])?;
            stream.write_all(&answer)?;
            io::copy(&mut stream, &mut io::sink())
        });
        url
    }

    #[test]
    fn ima_policies_are_no_servers() {
        let found = servers("ima:enforcing https://a/ ima:ignore https://b/ ");
        let found = Vec::from_iter(found.iter().map(|it| (it.url.as_str(), it.enforces_ima)));
        assert_eq!(found, [("https://a/", true), ("https://b/", false)]);
    }

    #[test]
    fn a_stalled_download_reports_progress_and_can_be_cancelled() {
        for (answer, bytes) in [("", 0), ("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nabc", 3)] {
            let cache = tempfile::tempdir().unwrap();
            let settings = settings(&serve(answer.into()), cache.path());
            let mut reports = 0;
            let mut progress = |progress| {
                let Progress::Downloading { received, .. } = progress else { panic!("{progress}") };
                reports += u32::from(received == bytes);
                settings.clone().cancelled.store(reports >= 3, Ordering::Relaxed);
            };
            let mut downloads = Downloads::new(Some(&settings), &mut progress);
            for id in [1, 2] {
                assert!(!downloads.fetch(&BuildId(vec![id; 20]), "library".as_ref()));
            }
            assert_eq!((reports, fs::read_dir(cache.path()).unwrap().count()), (3, 0));
        }
    }

    #[test]
    fn a_file_whose_signature_is_unchecked_is_kept_from_other_clients() {
        let body = fs::read("/bin/sh").unwrap();
        let shell = Binary::from_file(&File::open("/bin/sh").unwrap()).unwrap();
        let id = shell.build_id().unwrap();
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        for (policy, name) in [("ima:enforcing", UNSIGNED), ("ima:ignore", SHARED)] {
            let cache = tempfile::tempdir().unwrap();
            let url = serve([head.as_bytes(), &body].concat());
            let settings = settings(&format!("{policy} {url}"), cache.path());
            assert!(Downloads::new(Some(&settings), &mut |_| {}).fetch(id, "sh".as_ref()));
            let entries = fs::read_dir(settings.entry(id, "")).unwrap();
            assert!(entries.map(|it| it.unwrap().file_name()).eq([name]));
            assert_eq!(fs::read(settings.cached(id)).unwrap(), body);
        }
    }
}
