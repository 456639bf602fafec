//! The source that a page holds: only what is near a line with cost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rprof_profile::analysis::plain;
use rprof_profile::{Library, Profile};
use rprof_text::shorten;
use rprof_text::source::{SourceLocator, Unquoted};
use serde::Serialize;

/// The lines on each side of one with cost. `source.js` shows as many.
const CONTEXT: u32 = 8;
const LONGEST_LINE: usize = 400;

#[derive(Serialize)]
pub struct Excerpt {
    path: String,
    short: String,
    lines: BTreeMap<u32, String>,
    problem: Option<String>,
    /// The file that the lines are from, if there are any.
    #[serde(skip)]
    pub quoted: Option<PathBuf>,
}

impl Excerpt {
    pub fn new(
        files: Option<&SourceLocator>,
        (profile, library): (&Profile, &Library),
        path: &str,
        spent: &BTreeSet<u32>,
    ) -> Self {
        let found = files.ok_or("The page was made without source code.").and_then(|files| {
            files.read(profile, library, path).map_err(|reason| match reason {
                Unquoted::Missing => "It was not found when the page was made. Try --source-dir.",
                Unquoted::NotSourceCode => {
                    "Its name is not that of source code. See --trust-paths."
                }
            })
        });
        let changed = |what| format!("It is newer than {what}, so its lines may have moved.");
        let (origin, lines, problem) = match found {
            Ok(source) => (Some(source.path), source.lines, source.changed_since.map(changed)),
            Err(problem) => (None, Vec::new(), Some(problem.to_owned())),
        };
        let is_near = |&(number, _): &(u32, String)| {
            spent.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
        };
        let cut = |(number, line): (u32, String)| {
            (number, shorten::elide(&line, LONGEST_LINE, LONGEST_LINE - 1).into_owned())
        };
        let lines: BTreeMap<_, _> = (1..).zip(lines).filter(is_near).map(cut).collect();
        let quoted = origin.filter(|_| !lines.is_empty());
        let [path, short] = [path, shorten::path(path)].map(|it| plain(it).into_owned());
        Self { path, short, lines, problem, quoted }
    }
}
