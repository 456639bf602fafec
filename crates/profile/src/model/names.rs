//! The source-level meaning of addresses.

use super::{FileId, Frame, FrameId, FunctionId, LibraryId, LocationId, NameQuality};

/// A function of the source. Its inlined and out-of-line copies in a library are one function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub library: LibraryId,
    /// As the binary spells it, so usually mangled. It is `None` for a stripped function, which
    /// is known by its address alone. Functions that were folded into one copy are listed here,
    /// between [`Function::TWIN_SEPARATOR`]s.
    pub symbol: Option<String>,
    /// Where it is declared.
    pub file: Option<FileId>,
    /// Its first line in that file, or 0 if unknown.
    pub line: u32,
    /// Where a stripped function starts. For any other, a number that tells it from those with the
    /// same symbol and file in this build, if there can be any.
    pub address: Option<u64>,
}

impl Function {
    pub const TWIN_SEPARATOR: &str = " | ";
}

/// A line of a function, and the chain of calls through which it was inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: FunctionId,
    pub file: Option<FileId>,
    /// 0 if unknown.
    pub line: u32,
    /// The call that this code replaces. It always has a lower id.
    pub inlined_into: Option<LocationId>,
}

/// New names. Files, functions and locations continue their tables; a frame that already has a
/// name gets the new one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub files: Vec<String>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    /// Each frame at most once. The order means nothing.
    pub frames: Vec<(FrameId, LocationId)>,
    pub reuses: Vec<Reuse>,
    pub tail_calls: Vec<TailCalls>,
    pub twins: Vec<Twin>,
    pub libraries: Vec<(LibraryId, NameQuality)>,
}

/// A JIT compiler put other code at a frame's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reuse {
    pub frame: FrameId,
    /// Samples from this time on are in the new code.
    pub time: u64,
    pub location: LocationId,
}

/// Functions that ran between a call and the next frame, and left the stack by a jump. It replaces
/// what was said earlier of the same call and function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TailCalls {
    pub caller: FrameId,
    /// It stands for every frame of its function.
    pub callee: FrameId,
    /// Outermost first.
    pub frames: Vec<(Frame, LocationId)>,
}

impl TailCalls {
    /// It bounds how much larger than its file a profile can be.
    pub const MAX_FRAMES: usize = 16;
}

/// Identical code folding (`--icf`, `-fipa-icf`) gave several functions the code at `callee`, and
/// `caller` tells which one ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Twin {
    pub caller: FrameId,
    pub callee: FrameId,
    pub location: LocationId,
}
