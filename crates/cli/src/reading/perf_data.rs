//! perf's recordings as input.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rprof_profile::Profile;
pub use rprof_sampler::perf_data::{is_perf_data, join_core_types};
use rprof_symbols::DebugFileLocator;

use crate::messages::{StatusLine, warn};

const PERFS_DEFAULT: &str = "perf.data";

/// A read that is over sooner shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);

/// `own`, unless perf's usual file is newer. Tools made for perf record to that, and name no file
/// when they read.
pub fn newest_default(own: &str) -> &Path {
    let written = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
    Path::new(if written(PERFS_DEFAULT) > written(own) { PERFS_DEFAULT } else { own })
}

/// `start` has been read from `file` already.
pub fn read(start: &[u8], file: &File, finder: &DebugFileLocator) -> Result<Profile> {
    let (began, mut line) = (Instant::now(), StatusLine::new(false));
    let loaded = rprof_sampler::perf_data::read(start, file, finder, &mut |done, total| {
        if began.elapsed() >= PATIENCE {
            line.show(|| match total {
                Some(total) if done >= total => "reading perf's recording: naming".to_owned(),
                Some(total) => format!("reading perf's recording: {}%", done * 100 / total),
                None => format!("reading perf's recording: {} MB", done / 1_000_000),
            });
        }
    });
    line.clear();
    let loaded = loaded?;
    loaded.damage.iter().for_each(warn);
    Ok(loaded.profile)
}
