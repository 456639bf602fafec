//! The source that a page holds: only what is near a line with cost.

use std::collections::{BTreeMap, BTreeSet};

use rprof_profile::analysis::plain;
use rprof_profile::{FileId, LibraryId};
use rprof_view::shorten;
use serde::Serialize;

/// The lines on each side of one with cost. `source.js` shows as many.
const CONTEXT: u32 = 8;
const LONGEST_LINE: usize = 400;

/// The text of a file of a library, or a sentence on why there is none.
pub type ReadSource<'f> = &'f dyn Fn(FileId, LibraryId) -> Result<String, String>;

#[derive(Serialize)]
pub struct Excerpt {
    path: String,
    lines: BTreeMap<u32, String>,
    problem: Option<String>,
}

impl Excerpt {
    pub fn new(path: &str, text: Result<String, String>, spent: &BTreeSet<u32>) -> Self {
        let is_near = |&(number, _): &(u32, &str)| {
            spent.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
        };
        let clean = |line| {
            let line = shorten::elide(line, LONGEST_LINE, LONGEST_LINE - 1);
            Vec::from_iter(line.split('\t').map(plain)).join("\t")
        };
        let numbered = (1..).zip(text.as_deref().unwrap_or_default().lines());
        Self {
            path: plain(path).into_owned(),
            lines: numbered.filter(is_near).map(|(number, line)| (number, clean(line))).collect(),
            problem: text.as_ref().err().map(|problem| plain(problem).into_owned()),
        }
    }
}
