//! Fetches debug files from debuginfod servers.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use rprof_profile::BuildId;

use crate::Binary;

/// How long a server's "not found" is remembered, as by the client in elfutils.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// The servers to ask, and the cache that is shared with gdb and other clients.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    pub urls: Vec<String>,
    pub cache: PathBuf,
    /// For a server to begin its answer.
    pub timeout: Duration,
    /// For one download.
    pub max_time: Duration,
    /// In bytes.
    pub max_size: u64,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Self> {
        let urls: Vec<_> =
            env::var("DEBUGINFOD_URLS").ok()?.split_whitespace().map(String::from).collect();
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
        (!urls.is_empty()).then(|| Self {
            urls,
            cache,
            timeout: seconds("DEBUGINFOD_TIMEOUT", 30),
            max_time: seconds("DEBUGINFOD_MAXTIME", 300),
            max_size: limit("DEBUGINFOD_MAXSIZE", 16 << 30, u64::MAX),
        })
    }

    pub(super) fn cached(&self, id: &BuildId) -> PathBuf {
        self.cache.join(id.to_string()).join("debuginfo")
    }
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
        let path = settings.cached(id);
        let cached = || Binary::open(super::RootedPath::ours(&path)).ok();
        if let Some(binary) = cached() {
            return Some(binary);
        }
        // An empty file records a miss.
        let age = fs::metadata(&path)
            .ok()
            .filter(|it| it.len() == 0)
            .and_then(|it| it.modified().ok()?.elapsed().ok());
        if age.is_some_and(|age| age < MISS_LIFETIME) {
            return None;
        }
        for url in &settings.urls {
            if self.failed.contains(&url.as_str()) {
                continue;
            }
            match self.download(settings, url, id, library) {
                Ok(()) => return cached(),
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error) => {
                    self.failed.push(url);
                    let (library, reason) = (library.to_owned(), format!("{url}: {error}"));
                    (self.progress)(Progress::Failed { library, reason });
                }
            }
        }
        if self.failed.is_empty() {
            let _ = fs::create_dir_all(path.parent()?).and_then(|()| File::create(&path));
        }
        None
    }

    fn download(
        &mut self,
        settings: &Debuginfod,
        url: &str,
        id: &BuildId,
        library: &str,
    ) -> Result<(), ureq::Error> {
        let mut report = |received, total| {
            (self.progress)(Progress::Downloading { library: library.to_owned(), received, total });
        };
        report(0, None);
        let request = ureq::get(format!("{}/buildid/{id}/debuginfo", url.trim_end_matches('/')))
            .config()
            .timeout_resolve(Some(settings.timeout))
            .timeout_connect(Some(settings.timeout))
            .timeout_recv_response(Some(settings.timeout))
            .timeout_global(Some(settings.max_time))
            .build();
        let body = request.call()?.into_body();
        let total = body.content_length();
        let mut body = body.into_with_config().limit(settings.max_size).reader();

        let path = settings.cached(id);
        let directory = path.parent().unwrap_or(&settings.cache);
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        let mut received = 0;
        while let size @ 1.. = io::copy(&mut body.by_ref().take(256 << 10), &mut file)? {
            received += size;
            report(received, total);
        }
        file.flush()?;
        if !Binary::from_file(file.as_file()).is_ok_and(|it| it.is_shared_file(id)) {
            return Err(io::Error::other("it sent a file with another build id").into());
        }
        file.persist(path).map_err(|it| it.error)?;
        Ok(())
    }
}

/// News of naming that takes a while. It prints as one line.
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
