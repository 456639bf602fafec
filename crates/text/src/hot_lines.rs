//! The hottest lines in words.

use std::cell::RefCell;
use std::collections::HashMap;

use rprof_profile::FileId;
use rprof_profile::analysis::{Code, HotLine, Overview, share};

use crate::source::{SourceFile, SourceLocator};
use crate::{plain, shorten};

/// How many of the functions that a line spends its cost on are named.
const MOST_CALLEES: usize = 3;

/// Each part is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// Such as `src/db.rs:127`, with a note if the file has changed.
    pub place: Option<String>,
    /// The line's source, without its indentation.
    pub text: Option<String>,
    /// Such as `78% of it in to_lowercase → malloc`.
    pub spent_on: Option<String>,
}

/// Describes the lines of one profile, and reads each of its source files once.
pub struct Describer<'a> {
    code: &'a Code<'a>,
    sources: &'a SourceLocator,
    files: RefCell<HashMap<FileId, Option<SourceFile>>>,
}

impl<'a> Describer<'a> {
    pub fn new(code: &'a Code<'a>, sources: &'a SourceLocator) -> Self {
        Self { code, sources, files: RefCell::default() }
    }

    pub fn describe(&self, line: &HotLine) -> Description {
        let (place, text) = self.source(line).unzip();
        Description { place, text: text.flatten(), spent_on: self.spent_on(line) }
    }

    fn source(&self, line: &HotLine) -> Option<(String, Option<String>)> {
        let (profile, file, number) = (self.code.profile(), line.source.file?, line.source.line);
        let (path, library) =
            (&profile.files[file], &profile.libraries[self.code.library(line.symbol)?]);
        let name = plain(shorten::path(path));
        let Some(index) = (number as usize).checked_sub(1) else {
            return Some((name.into(), None));
        };
        let mut files = self.files.borrow_mut();
        let source =
            files.entry(file).or_insert_with(|| self.sources.read(profile, library, path).ok());
        let text = source.as_ref().and_then(|source| source.lines.get(index)).map(|it| it.trim());
        let place = match source.as_ref().and_then(|source| source.changed_since) {
            Some(what) => format!("{name}:{number} (newer than {what})"),
            None => format!("{name}:{number}"),
        };
        Some((place, text.filter(|text| !text.is_empty()).map(str::to_owned)))
    }

    fn spent_on(&self, line: &HotLine) -> Option<String> {
        let percent = 100.0 * share(line.spent_on.first()?.1, line.costs[0].weight);
        // After the first, an address would add nothing.
        let is_named = |symbol| self.code.function(symbol).is_some_and(|it| it.symbol.is_some());
        let callees =
            line.spent_on.iter().enumerate().filter(|(at, it)| *at == 0 || is_named(it.0));
        let names = callees.map(|(_, it)| shorten::brief(self.code.readable_name(it.0)));
        let mut names = Vec::from_iter(names);
        names.dedup();
        names.truncate(MOST_CALLEES);
        Some(format!("{percent:.0}% of it in {}", names.join(" → ")))
    }
}

/// One sentence, if the project has none.
pub fn how_to_get_lines(overview: &Overview) -> Option<String> {
    let library = &overview.paths.code().profile().libraries[overview.lacks_lines()?];
    let name = plain(library.name());
    Some(if library.path.starts_with("/usr/") && !library.path.starts_with("/usr/local/") {
        format!("For lines, install the debug package of {name} or set DEBUGINFOD_URLS.")
    } else {
        "For lines, build with -g and do not strip. For Rust, `cargo rprof run` does both."
            .to_owned()
    })
}
