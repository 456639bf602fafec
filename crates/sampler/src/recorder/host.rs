//! What the recorder asks of the world.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rprof_address::{LoadBias, RuntimeAddress};
use rprof_profile::BuildId;
use rprof_symbols::{Binary, Process};
use rprof_unwind::{CodeReader, End, Piece, StackFrame};

use crate::{Mapping, Task, UserState};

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
    /// `None` if that cannot be told.
    fn is_copied(
        &mut self,
        _task: Task,
        _binary: &Binary,
        _path: &Path,
        _addresses: Range<RuntimeAddress>,
        _bias: LoadBias,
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
    fn is_mapped(
        &mut self,
        _pid: u32,
        _addresses: Range<RuntimeAddress>,
        _path: Option<&Path>,
    ) -> bool {
        true
    }

    /// Whether any of these addresses may still be executable.
    fn has_code(&mut self, _pid: u32, _addresses: Range<RuntimeAddress>) -> bool {
        true
    }

    fn thread_name(&mut self, _task: Task) -> Option<String> {
        None
    }

    fn command_line(&mut self, _task: Task) -> Vec<String> {
        Vec::new()
    }

    /// The working directory of a process. It is empty if that is unknown.
    fn directory(&mut self, _pid: u32) -> String {
        String::new()
    }

    /// The function of the kernel that holds an address.
    fn kernel_function(&mut self, _address: u64) -> Option<String> {
        None
    }

    fn code_reader(&mut self, _task: Task) -> CodeReader {
        Arc::new(|_, _| 0)
    }

    /// Asked when a walk needs memory that was not copied. It must be as it was at the sample.
    fn rest_of_stack(&mut self, _partial: &Walk) -> Option<RestOfStack<'_>> {
        None
    }

    /// Told how each walk turned out, so that later ones can do better.
    fn learn(&mut self, _walk: &Walk) {}
}

/// A sample's stack, as far as it was walked.
pub struct Walk<'a> {
    pub task: Task,
    pub time: u64,
    pub user: &'a UserState<'a>,
    pub frames: &'a [StackFrame],
    pub end: End,
}

/// More of a stack than the sample holds.
pub struct RestOfStack<'a> {
    /// From the moment of the sample.
    pub pieces: Vec<Piece<'a>>,
    /// A slot, and an earlier copy that is true for the callers of a return address in it.
    pub only_through: Option<(u64, Vec<Piece<'a>>)>,
}

impl Walk<'_> {
    /// No frame is larger, so an address further up than this is on another stack.
    pub const LARGEST_FRAME: u64 = 64 << 20;

    /// Where a stack can be on x86-64, with five levels of page tables.
    pub const USER_MEMORY: Range<u64> = 0x1_0000..1 << 56;

    /// Where on the stack the return addresses are, from the innermost.
    pub fn return_slots(&self) -> impl Iterator<Item = u64> {
        let word = self.user.registers.word.bytes();
        returns(self.frames, self.end).map(move |(_, frame)| frame.sp.wrapping_sub(word))
    }
}

/// The frames whose addresses were read from a slot, with their depths. A fiber's outermost frame
/// is one, though no call put it there.
pub fn returns(frames: &[StackFrame], end: End) -> impl Iterator<Item = (usize, &StackFrame)> {
    let is_root = move |depth: usize| end == End::Outermost && depth + 1 == frames.len();
    frames.iter().enumerate().skip(1).filter(move |&(depth, it)| it.after_call || is_root(depth))
}
