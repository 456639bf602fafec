//! Where samples land: libraries, and addresses within them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::LibraryId;

/// An executable, a shared library, the kernel, or one process's generated code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// As the target saw it, or a label in brackets such as `[vdso]`.
    pub path: String,
    pub kind: LibraryKind,
    pub build_id: Option<BuildId>,
    /// Why it could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// It has next to no `.eh_frame`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_cfi: bool,
    /// Tells the generated code of one process from that of another, in every segment of a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<u64>,
    /// Set by [`Names`](super::Names).
    #[serde(skip)]
    pub names: NameQuality,
}

impl Library {
    pub fn new(path: impl Into<String>, kind: LibraryKind, build_id: Option<BuildId>) -> Self {
        Self {
            path: path.into(),
            kind,
            build_id,
            error: None,
            lacks_cfi: false,
            serial: None,
            names: NameQuality::Nothing,
        }
    }

    /// The last part of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// The kind of a library, which decides what the addresses of its frames mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LibraryKind {
    /// An ELF file. Addresses are link-time addresses, as `nm` prints them.
    Binary,
    /// A file that was gone, replaced or unreadable. Addresses are file offsets.
    Unreadable,
    /// The kernel and its modules. Addresses are run-time addresses, as in the kinds below.
    Kernel,
    /// Executable memory that no ELF file backs.
    Jit,
    /// Addresses outside every known mapping.
    Unmapped,
    /// No code: its one frame stands for cost that was counted and not sampled, and its path says
    /// why.
    Unsampled,
}

/// The best source of names that was found for a library, from worst to best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameQuality {
    #[default]
    Nothing,
    /// Stripped: only exported functions have names.
    Exports,
    /// Functions have names, but there are no lines or inlined frames.
    Symbols,
    DebugInfo,
}

/// The GNU build id of an ELF file. It prints as hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BuildId(pub Vec<u8>);

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// An address in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Frame {
    pub library: LibraryId,
    pub address: u64,
    pub kind: FrameKind,
}

/// How an address came to be in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FrameKind {
    /// The instruction that a sample or a signal interrupted.
    Interrupted = 0,
    /// A return address: the instruction after a call.
    Return = 1,
    /// The jump by which a function handed its frame to its callee. See [`TailCalls`].
    ///
    /// [`TailCalls`]: super::TailCalls
    TailCall = 2,
    /// The first instruction of a function that made a tail call, if its jump is not known.
    UnplacedTailCall = 3,
}

impl FrameKind {
    pub fn is_tail_call(self) -> bool {
        matches!(self, FrameKind::TailCall | FrameKind::UnplacedTailCall)
    }
}

impl Frame {
    /// An address inside the instruction that was running. A return address may already belong
    /// to the next line or, after a call that never returns, to the next function.
    pub fn lookup_address(&self) -> u64 {
        self.address.wrapping_sub(u64::from(self.kind == FrameKind::Return))
    }
}
