//! What the recorder asks of the world.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rprof_profile::BuildId;
use rprof_symbols::{Binary, Process};
use rprof_unwind::CodeReader;

use super::triggers::{Rules, SiteScan};
use super::{RestOfStack, Walked};
use crate::{Mapping, Task};

/// What is behind a mapping.
#[derive(Clone)]
pub enum Backing {
    Binary(Arc<Binary>),
    /// Code from a JIT compiler.
    Generated,
    /// A file that cannot be had, with its build id and the cause if those are known.
    Unreadable(Option<BuildId>, Option<String>),
}

impl Backing {
    pub fn unknown() -> Backing {
        Backing::Unreadable(None, None)
    }
}

/// The machine on which the events happened. The defaults suit one that is not at hand.
pub trait Host {
    fn open(&mut self, task: Task, mapping: &Mapping) -> Backing;

    /// For finding its debug files and JIT maps.
    fn process(&mut self, _task: Task) -> Option<Process> {
        None
    }

    /// The executable mappings of a process now, for when its records are missing.
    fn mappings(&mut self, _task: Task) -> Vec<Mapping> {
        Vec::new()
    }

    /// Whether anonymous memory at `addresses` has a copy of the code of the binary at `path`.
    /// `shift` turns them into link-time addresses. `None` if that cannot be told.
    fn is_copied(
        &mut self,
        _task: Task,
        _binary: &Binary,
        _path: &Path,
        _addresses: Range<u64>,
        _shift: u64,
    ) -> Option<bool> {
        None
    }

    /// A host to answer [`Host::now`] and [`Host::is_mapped`] during flushes. Without one, files
    /// stay open.
    fn for_flushes(&mut self) -> Option<Box<dyn Host + Send>> {
        None
    }

    /// On the samples' clock.
    fn now(&mut self) -> u64 {
        0
    }

    /// Whether a process still has the code of the file at `path`. Without a path, whether it runs.
    fn is_mapped(&mut self, _pid: u32, _addresses: Range<u64>, _path: Option<&Path>) -> bool {
        true
    }

    fn thread_name(&mut self, _task: Task) -> Option<String> {
        None
    }

    fn code_reader(&mut self, _task: Task) -> CodeReader {
        Box::new(|_, _| 0)
    }

    /// Where `rules` apply in a mapped file. `start` is the mapping's link-time address.
    fn search(&mut self, _task: Task, _mapping: &Mapping, _start: u64, _rules: &Rules) -> SiteScan {
        SiteScan::default()
    }

    /// Asked when a walk needs memory that was not copied. It must be as it was at the sample.
    fn rest_of_stack(&mut self, _cut: &Walked) -> Option<RestOfStack<'_>> {
        None
    }

    /// Told how each walk turned out, so that later ones can do better.
    fn learn(&mut self, _walked: &Walked) {}
}
