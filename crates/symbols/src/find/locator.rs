//! Where binaries and debug files are looked for. A file is used only if its build id, or the
//! CRC-32 in `.gnu_debuglink`, matches.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rprof_profile::{BuildId, Library};
use rprof_unwind::Image;

use super::debuginfod::Downloads;
use super::{Debuginfod, Progress, RootedPath, path_from};
use crate::Binary;

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// The directories and servers to search, apart from the usual ones.
#[derive(Clone, Debug)]
pub struct DebugFileLocator {
    /// Laid out like `/usr/lib/debug`, or simply holding the files.
    pub debug_dirs: Vec<PathBuf>,
    /// A copy of the target's file system.
    pub symfs: Option<PathBuf>,
    /// By default, as the environment says.
    pub debuginfod: Option<Debuginfod>,
}

impl Default for DebugFileLocator {
    fn default() -> Self {
        Self { debug_dirs: Vec::new(), symfs: None, debuginfod: Debuginfod::from_environment() }
    }
}

/// A binary whose debug file is wanted.
#[derive(Clone, Debug, Default)]
pub(crate) struct DebugFileQuery {
    pub target_path: RootedPath,
    pub build_id: Option<BuildId>,
    /// The name and CRC-32 in `.gnu_debuglink`.
    pub link: Option<(PathBuf, u32)>,
}

impl Binary {
    pub(crate) fn debug_file_query(&self, target_path: RootedPath) -> DebugFileQuery {
        // It is meant to be a bare name. A path would let the binary's author choose what we read.
        let link = self
            .debug_link()
            .and_then(|(name, crc)| Some((path_from(name).file_name()?.into(), crc)));
        DebugFileQuery { target_path, build_id: self.build_id().cloned(), link }
    }
}

impl DebugFileQuery {
    fn is_described_by(&self, file: &Binary) -> bool {
        self.mismatch(file).is_none()
    }

    /// Why `file` is not the binary's debug file.
    fn mismatch(&self, file: &Binary) -> Option<String> {
        match (&self.build_id, file.build_id(), &self.link) {
            (Some(id), Some(found), _) => {
                (id != found).then(|| format!("its build id is {found}, not {id}"))
            }
            (_, _, Some((_, crc))) => (crc32fast::hash(file.bytes()) != *crc)
                .then(|| "its CRC-32 is not the one in .gnu_debuglink".into()),
            _ => Some("neither a build id nor .gnu_debuglink ties the two".into()),
        }
    }
}

impl DebugFileLocator {
    /// The library's own file, with its code.
    pub fn binary(&self, library: &Library) -> Option<Binary> {
        let binary =
            self.binary_at(&RootedPath::ours(&library.path), library.build_id.as_ref()?)?;
        self.find_debug_frame(&binary, library.path.as_ref());
        Some(binary)
    }

    /// Gives `binary`, which belongs at `path`, the `.debug_frame` that was stripped from it, if any.
    /// It is done before unwinding, which opens no file.
    pub fn find_debug_frame(&self, binary: &Binary, path: &Path) {
        self.find_debug_frame_at(binary, RootedPath::ours(path));
    }

    pub(super) fn find_debug_frame_at(&self, binary: &Binary, target_path: RootedPath) {
        let has_frames = |file: &Binary| file.has_section(".debug_frame");
        if has_frames(binary) || binary.has_dwarf() {
            return;
        }
        let query = binary.debug_file_query(target_path);
        // `debug_file` goes through the same files, and logs what is wrong with them.
        let mut files = self.debug_file_candidates(&query).into_iter().flat_map(Binary::open);
        // Few debug files have the section, so few are checksummed.
        if let Some(file) = files.find(|file| has_frames(file) && query.is_described_by(file)) {
            binary.set_frame_file(file);
        }
    }

    pub(crate) fn binary_or_debug_file(
        &self,
        target_path: &RootedPath,
        id: &BuildId,
    ) -> Option<Binary> {
        self.binary_at(target_path, id).or_else(|| {
            self.debug_file(&DebugFileQuery {
                target_path: target_path.clone(),
                build_id: Some(id.clone()),
                link: None,
            })
        })
    }

    pub(crate) fn downloads<'a>(&'a self, progress: &'a mut dyn FnMut(Progress)) -> Downloads<'a> {
        Downloads::new(self.debuginfod.as_ref(), progress)
    }

    fn binary_at(&self, target_path: &RootedPath, id: &BuildId) -> Option<Binary> {
        let mut candidates = self.copies_of(target_path);
        candidates.extend(self.by_build_id(target_path, id, ""));
        if let Some(cache) = std::env::home_dir().map(|home| home.join(".debug")) {
            let entry = build_id_path(&cache, id, "");
            candidates.extend(["elf", "vdso"].map(|name| RootedPath::ours(entry.join(name))));
        }
        // A debug file has the same build id, but neither code nor call frame information.
        let has_code = |binary: &Binary| binary.has_section(".text") || binary.eh_frame().is_some();
        binaries(candidates).filter(has_code).find(|binary| {
            let is_same = binary.build_id() == Some(id);
            if !is_same {
                log::debug!("{binary} is not used for {target_path}: its build id is not {id}");
            }
            is_same
        })
    }

    /// The file with the binary's DWARF, or failing that with its symbols.
    pub(crate) fn debug_file(&self, query: &DebugFileQuery) -> Option<Binary> {
        let mut with_symbols = None;
        for file in binaries(self.debug_file_candidates(query)) {
            let is_better =
                file.has_dwarf() || with_symbols.is_none() && file.has_section(".symtab");
            if !is_better {
                continue;
            }
            match query.mismatch(&file) {
                // The binary itself is among the candidates.
                Some(_) if file.path().is_some_and(|it| it.path == query.target_path.path) => {}
                Some(why) => log::debug!("{file} is no debug file of {}: {why}", query.target_path),
                None if file.has_dwarf() => return Some(file),
                None => with_symbols = Some(file),
            }
        }
        log::debug!("{}: no file with its DWARF was found", query.target_path);
        with_symbols
    }

    fn debug_file_candidates(&self, query: &DebugFileQuery) -> Vec<RootedPath> {
        let target_path = &query.target_path;
        let mut candidates = Vec::new();
        if let Some(id) = &query.build_id {
            candidates.extend(self.by_build_id(target_path, id, ".debug"));
        }
        let name = match &query.link {
            Some((name, _)) => name.clone(),
            None => with_suffix(target_path.path.file_name().unwrap_or_default(), ".debug"),
        };
        let directory = target_path.path.parent().unwrap_or(&target_path.path);
        candidates.extend(self.copies_of(&target_path.root.join(directory.join(&name))));
        candidates.extend(self.in_file_systems(target_path, &directory.join(".debug").join(&name)));
        let mirrored = under(Path::new(SYSTEM_DEBUG_DIR), &directory.join(&name));
        candidates.extend(self.in_file_systems(target_path, &mirrored));
        // A copy that was never stripped.
        candidates.extend(self.copies_of(target_path));
        candidates
    }

    /// `path` in the copy of the target's file system, in that of `target_path`, and in ours.
    fn in_file_systems(&self, target_path: &RootedPath, path: &Path) -> Vec<RootedPath> {
        let copied = self.symfs.iter().map(|symfs| RootedPath::ours(under(symfs, path)));
        copied.chain(target_path.root.and_ours().map(|root| root.join(path))).collect()
    }

    /// The paths where a file that belongs at `target_path` may be.
    pub(super) fn copies_of(&self, target_path: &RootedPath) -> Vec<RootedPath> {
        let mut candidates = self.in_file_systems(target_path, &target_path.path);
        let name = target_path.path.file_name().unwrap_or_default();
        for directory in self.debug_dirs.iter().chain(&self.symfs) {
            candidates.push(RootedPath::ours(directory.join(name)));
        }
        candidates.extend(
            self.debug_dirs.iter().map(|it| RootedPath::ours(under(it, &target_path.path))),
        );
        candidates
    }

    pub(super) fn by_build_id(
        &self,
        target_path: &RootedPath,
        id: &BuildId,
        suffix: &str,
    ) -> Vec<RootedPath> {
        let given =
            self.debug_dirs.iter().map(|it| RootedPath::ours(build_id_path(it, id, suffix)));
        let system = build_id_path(Path::new(SYSTEM_DEBUG_DIR), id, suffix);
        let cached = self.debuginfod.iter().map(|it| RootedPath::ours(it.cached(id)));
        given.chain(self.in_file_systems(target_path, &system)).chain(cached).collect()
    }
}

/// The ELF files at `candidates`. Any other file there is logged.
pub(super) fn binaries(candidates: Vec<RootedPath>) -> impl Iterator<Item = Binary> {
    candidates.into_iter().filter_map(|path| match Binary::open(path.clone()) {
        Ok(binary) => Some(binary),
        Err(error) if error.is_absence() => None,
        Err(error) => {
            log::debug!("{path} is not used: {error}");
            None
        }
    })
}

fn build_id_path(directory: &Path, id: &BuildId, suffix: &str) -> PathBuf {
    let id = id.to_string();
    let (first, rest) = id.split_at_checked(2).unwrap_or_default();
    directory.join(format!(".build-id/{first}/{rest}{suffix}"))
}

/// Joins even an absolute path.
fn under(directory: &Path, path: &Path) -> PathBuf {
    directory.join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) fn with_suffix(name: impl Into<OsString>, suffix: &str) -> PathBuf {
    let mut name = name.into();
    name.push(suffix);
    name.into()
}
