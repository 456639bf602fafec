//! The source that a page holds: only what is near a line with cost.

use std::collections::{BTreeMap, BTreeSet};

use rprof_profile::analysis::plain;
use rprof_profile::{Library, Profile};
use rprof_view::annotate::Files;
use rprof_view::shorten;
use serde::Serialize;

/// The lines on each side of one with cost. `source.js` shows as many.
const CONTEXT: u32 = 8;
const LONGEST_LINE: usize = 400;

/// A profile can name any file as its source, and a page is made to be passed on.
const EXTENSIONS: &str = "adb ads asm c c++ cc cppm cpp cr cs cu cuh cxx d def f f03 f08 f90 f95 \
    for go h h++ hh hpp hs hxx inc inl ipp ispc ixx java jl js kt l ll m mjs ml mm nim odin pas \
    pxd pxi py pyx rb rs s scala swift tcc tpp ts txx y yy zig";

#[derive(Serialize)]
pub struct Excerpt {
    path: String,
    pub lines: BTreeMap<u32, String>,
    problem: Option<String>,
}

impl Excerpt {
    pub fn new(
        files: Option<&Files>,
        (profile, library): (&Profile, &Library),
        path: &str,
        spent: &BTreeSet<u32>,
    ) -> Self {
        let found = files.ok_or("The page was made without source code.").and_then(|files| {
            is_source(path).then_some(()).ok_or("Its name is not that of source code.")?;
            let missing = "It was not found when the page was made. Try --source-dir.";
            files.source(profile, library, path).ok_or(missing)
        });
        let changed = |what| format!("It is newer than {what}, so its lines may have moved.");
        let (lines, problem) = match found {
            Ok(source) => (source.lines, source.changed_since.map(changed)),
            Err(problem) => (Vec::new(), Some(problem.to_owned())),
        };
        let is_near = |&(number, _): &(u32, String)| {
            spent.range(number.saturating_sub(CONTEXT).max(1)..=number + CONTEXT).next().is_some()
        };
        let cut = |(number, line): (u32, String)| {
            (number, shorten::elide(&line, LONGEST_LINE, LONGEST_LINE - 1).into_owned())
        };
        let lines = (1..).zip(lines).filter(is_near).map(cut).collect();
        Self { path: plain(path).into_owned(), lines, problem }
    }
}

fn is_source(path: &str) -> bool {
    let extension = path.rsplit('.').next().unwrap_or_default();
    // C++'s own headers have no extension.
    let is_header = path.split_once("/include/c++/").is_some_and(|(_, rest)| !rest.contains(".."));
    is_header || EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
}
