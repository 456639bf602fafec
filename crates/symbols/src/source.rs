//! Where the names of a library come from.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Binary, Process, Runtime};

pub enum SymbolSource {
    /// `path` is where `process` has it, and so where its debug files are looked for.
    Binary {
        binary: Arc<Binary>,
        path: PathBuf,
        process: Option<Process>,
    },
    Kernel,
    /// Generated code whose perf map nobody watches.
    Jit {
        process: Process,
    },
    Runtime(Runtime),
    /// Every frame gets this name.
    Label(String),
    Queued(SourceQueue),
    Nothing,
}

/// The sources of a library whose files are closed while nothing uses them. The symbolizer may be
/// behind, so each change waits for its batch, which is the number of earlier calls of
/// [`Symbolizer::name`](crate::Symbolizer::name). Clones are the same queue.
#[derive(Clone, Default)]
pub struct SourceQueue(Arc<Mutex<VecDeque<(Turn, SymbolSource)>>>);

/// A batch, and whether its frames have been named.
pub(crate) type Turn = (u64, bool);

impl SourceQueue {
    /// `source` names the frames from `batch` on.
    pub fn open(&self, batch: u64, source: SymbolSource) {
        self.lock().push_back(((batch, false), source));
    }

    /// The files are closed once `batch` is named.
    pub fn close(&self, batch: u64) {
        self.lock().push_back(((batch, true), SymbolSource::Nothing));
    }

    /// The latest change that is due by `turn`.
    pub(crate) fn take_due(&self, turn: Turn) -> Option<SymbolSource> {
        let mut changes = self.lock();
        let due = changes.partition_point(|&(when, _)| when <= turn);
        changes.drain(..due).next_back().map(|(_, source)| source)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Turn, SymbolSource)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
