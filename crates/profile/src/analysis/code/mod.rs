//! What each frame means to a reader: its functions, their names and their lines.

mod names;
mod readable;
mod roles;

use std::ops::Range;
use std::sync::OnceLock;

use self::roles::Role;
use super::Project;
use super::labels::{self, Label};
use super::project::{self, is_library_source};
use super::waits::WaitsOfThreads;
use crate::{FileId, FrameId, Function, FunctionId, IndexVec, LibraryId, Profile};

index_vec::define_index_type! {
    /// What cost is given to: a function, all unnamed code of a library, or a pseudo-frame.
    pub struct SymbolId = u32;
}

/// Whether inlined functions are frames of their own, or part of the function that holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inlining {
    #[default]
    Shown,
    Hidden,
}

/// A line of source. Either part may be unknown: `None` and 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    pub file: Option<FileId>,
    pub line: u32,
}

/// One function's part in a frame. A frame has one for each level of inlining.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub symbol: SymbolId,
    pub source: SourceLine,
    /// `None` for a pseudo-frame.
    pub frame: Option<FrameId>,
    pub inlined: bool,
    /// Whether the function had left the stack by a jump, and was put back.
    pub tail_call: bool,
}

/// Frames that no code stands behind. Each one's value is the index of its symbol and its site.
#[derive(Clone, Copy, Debug)]
pub enum PseudoFrame {
    /// Calls the stacks that were cut.
    Truncated = 0,
    /// Stands for a stack without frames.
    Unknown = 1,
    /// Stands for the frames that are not the project's, where those are left out.
    Outside = 2,
}

const PSEUDO_FRAME_NAMES: [&str; 3] = ["[truncated]", "[unknown]", "[outside the project]"];

impl PseudoFrame {
    pub fn sites(self) -> Range<u32> {
        self as u32..self as u32 + 1
    }
}

impl SymbolId {
    /// The id of the same symbol once a live profile has grown from `old` to `new`.
    pub fn after_growth(self, old: &Profile, new: &Profile) -> Self {
        let is_function = self.index() >= PSEUDO_FRAME_NAMES.len() + old.libraries.len();
        if is_function { self + (new.libraries.len() - old.libraries.len()) } else { self }
    }
}

/// What a [`SymbolId`] stands for. The ids run through these kinds in order.
enum Symbol<'p> {
    PseudoFrame(&'static str),
    Unnamed(LibraryId),
    Function(FunctionId, &'p Function),
}

/// The code of a profile, by name. Names are demangled when they are first asked for, and are
/// safe to print.
#[derive(Debug)]
pub struct Code<'p> {
    profile: &'p Profile,
    sites: Vec<Site>,
    /// Where the sites of each frame begin, and then where the last ones end.
    starts: Vec<u32>,
    names: IndexVec<SymbolId, OnceLock<Box<str>>>,
    bare_names: IndexVec<SymbolId, OnceLock<Box<str>>>,
    readable_names: IndexVec<SymbolId, OnceLock<Option<Box<str>>>>,
    callers: OnceLock<IndexVec<SymbolId, Option<SymbolId>>>,
    labels: OnceLock<IndexVec<SymbolId, Label>>,
    library_sources: OnceLock<IndexVec<FileId, bool>>,
    roles: OnceLock<IndexVec<SymbolId, Role>>,
    /// By function, the file of most of its lines.
    files: OnceLock<Vec<Option<FileId>>>,
    pub(super) waits: OnceLock<WaitsOfThreads>,
    is_narrowed: bool,
}

impl<'p> Code<'p> {
    pub fn new(profile: &'p Profile, inlining: Inlining) -> Self {
        Self::of_project(profile, inlining, None)
    }

    /// With a project, other functions leave the stacks, and their cost goes to their callers.
    pub fn of_project(profile: &'p Profile, inlining: Inlining, project: Option<&Project>) -> Self {
        let files: OnceLock<Vec<_>> = OnceLock::new();
        let members =
            project.map(|it| it.members(profile, files.get_or_init(|| project::files(profile))));
        let nowhere = |symbol, frame| Site {
            symbol: SymbolId::new(symbol),
            source: SourceLine::default(),
            frame,
            inlined: false,
            tail_call: false,
        };
        let mut sites: Vec<Site> =
            (0..PSEUDO_FRAME_NAMES.len()).map(|id| nowhere(id, None)).collect();
        let mut starts = vec![sites.len() as u32];
        for (id, frame) in profile.frames.iter_enumerated() {
            let start = sites.len();
            // A row such as `[timer]` is no code, and has no caller to take its cost.
            let is_label = profile.libraries[frame.library].kind == crate::LibraryKind::Unsampled;
            let shown = profile
                .locations_of(id)
                .filter(|location| inlining == Inlining::Shown || location.inlined_into.is_none())
                .filter(|location| {
                    is_label || members.as_ref().is_none_or(|it| it.functions[location.function])
                });
            sites.extend(shown.map(|location| Site {
                symbol: function_symbol(profile, location.function),
                source: SourceLine { file: location.file, line: location.line },
                frame: Some(id),
                inlined: location.inlined_into.is_some(),
                tail_call: location.inlined_into.is_none() && frame.kind.is_tail_call(),
            }));
            if sites.len() == start {
                let is_unnamed = profile.frame_locations[id].is_none()
                    && members.as_ref().is_none_or(|it| it.libraries[frame.library]);
                let unnamed = PSEUDO_FRAME_NAMES.len() + frame.library.index();
                let symbol = if is_unnamed { unnamed } else { PseudoFrame::Outside as usize };
                sites.push(nowhere(symbol, Some(id)));
            }
            sites[start..].reverse();
            starts.push(sites.len() as u32);
        }
        let symbols = function_symbol(profile, profile.functions.next_idx()).index();
        let mut code = Self {
            profile,
            sites,
            starts,
            names: unset(symbols),
            bare_names: unset(symbols),
            readable_names: unset(symbols),
            callers: OnceLock::new(),
            labels: OnceLock::new(),
            library_sources: OnceLock::new(),
            roles: OnceLock::new(),
            files,
            waits: OnceLock::new(),
            is_narrowed: project.is_some(),
        };
        if let Some(members) = members {
            code.roles = code.find_roles(&members).into();
        }
        code
    }

    /// Where each function is declared.
    fn files(&self) -> &[Option<FileId>] {
        self.files.get_or_init(|| project::files(self.profile))
    }

    pub fn profile(&self) -> &'p Profile {
        self.profile
    }

    /// `None` for a pseudo-frame.
    pub fn library(&self, symbol: SymbolId) -> Option<LibraryId> {
        match self.symbol(symbol) {
            Symbol::PseudoFrame(_) => None,
            Symbol::Unnamed(library) => Some(library),
            Symbol::Function(_, function) => Some(function.library),
        }
    }

    /// The functions at a frame: the real one, then what was inlined into it. There is always one.
    pub fn sites_at(&self, frame: FrameId) -> &[Site] {
        let Range { start, end } = self.sites_of(frame);
        &self.sites[start as usize..end as usize]
    }

    /// Where a function is declared.
    pub fn file(&self, symbol: SymbolId) -> Option<FileId> {
        self.function(symbol)?.file
    }

    /// Whether only a project's functions are shown.
    pub fn is_narrowed(&self) -> bool {
        self.is_narrowed
    }

    pub(super) fn is_outside(&self, sites: &Range<u32>) -> bool {
        self.site(sites.start).symbol == PseudoFrame::Outside as usize
    }

    /// The sites of a frame, without the library code that was inlined into the user's last line.
    pub(super) fn charged(&self, sites: &Range<u32>) -> Range<u32> {
        let is_users = |site: &u32| {
            let is_users = |file: FileId| !self.is_library_file(file);
            // Compilers give some instructions of an inlined function a line of its caller.
            let Site { symbol, source, .. } = *self.site(*site);
            source.file.is_some_and(is_users) && self.file(symbol).is_none_or(is_users)
        };
        sites.start..sites.clone().rfind(is_users).map_or(sites.end, |last| last + 1)
    }

    /// The line of a site, unless it is a library's line in the user's function. A Callgrind file
    /// has those for inlined code, and does not tell which line called it.
    pub(super) fn own_line(&self, site: &Site) -> SourceLine {
        match (site.source.file, self.file(site.symbol)) {
            (Some(file), Some(own)) if self.is_library_file(file) && !self.is_library_file(own) => {
                SourceLine { file: Some(own), line: 0 }
            }
            _ => site.source,
        }
    }

    fn is_library_file(&self, file: FileId) -> bool {
        let find = || self.profile.files.iter().map(|path| is_library_source(path)).collect();
        self.library_sources.get_or_init(find)[file]
    }

    /// The first call demangles every name.
    pub fn label(&self, symbol: SymbolId) -> &Label {
        &self.labels.get_or_init(|| labels::of(self))[symbol]
    }

    pub fn function(&self, symbol: SymbolId) -> Option<&'p Function> {
        match self.symbol(symbol) {
            Symbol::Function(_, function) => Some(function),
            _ => None,
        }
    }

    pub(super) fn symbol_count(&self) -> usize {
        self.names.len()
    }

    pub(super) fn sites(&self) -> &[Site] {
        &self.sites
    }

    #[inline]
    pub fn site(&self, index: u32) -> &Site {
        &self.sites[index as usize]
    }

    pub(super) fn sites_of(&self, frame: FrameId) -> Range<u32> {
        self.starts[frame.index()]..self.starts[frame.index() + 1]
    }

    fn symbol(&self, id: SymbolId) -> Symbol<'p> {
        let Some(index) = id.index().checked_sub(PSEUDO_FRAME_NAMES.len()) else {
            return Symbol::PseudoFrame(PSEUDO_FRAME_NAMES[id.index()]);
        };
        match index.checked_sub(self.profile.libraries.len()) {
            None => Symbol::Unnamed(LibraryId::new(index)),
            Some(index) => Symbol::Function(FunctionId::new(index), &self.profile.functions[index]),
        }
    }
}

fn function_symbol(profile: &Profile, function: FunctionId) -> SymbolId {
    SymbolId::new(PSEUDO_FRAME_NAMES.len() + profile.libraries.len() + function.index())
}

fn unset<T>(symbols: usize) -> IndexVec<SymbolId, OnceLock<T>> {
    (0..symbols).map(|_| OnceLock::new()).collect()
}
