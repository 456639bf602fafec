//! Hands Memcheck and the other tools to the real Valgrind, since an IDE has one path for all.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};
use nix::unistd::{AccessFlags, access};

use crate::recording::inherited;

/// A wrapper script is shorter than this.
const LONGEST_SCRIPT: u64 = 1 << 16;

/// Returns only if it fails.
pub fn exec(arguments: &[OsString]) -> Error {
    let Some(valgrind) = find() else {
        return anyhow!(
            "rprof stands in only for --tool=callgrind, and there is no other valgrind on PATH"
        );
    };
    let error = inherited::command(valgrind.as_os_str(), arguments).exec();
    Error::new(error).context(format!("cannot run {}", valgrind.display()))
}

fn find() -> Option<PathBuf> {
    let folders = std::env::var_os("PATH")?;
    let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join("valgrind"));
    candidates.find(|it| it.is_file() && access(it, AccessFlags::X_OK).is_ok() && !is_rprof(it))
}

/// Whether it is a link to rprof, or a script that would run rprof again.
fn is_rprof(path: &Path) -> bool {
    let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(LONGEST_SCRIPT)));
    identity(path) == identity(Path::new("/proc/self/exe"))
        || text.is_ok_and(|text| text.starts_with("#!") && text.contains("rprof"))
}
