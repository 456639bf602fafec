//! A function's lines, each followed by the calls that it makes.

use std::cmp::Reverse;

use crossterm::style::Stylize;
use rprof_profile::analysis::{SourceLine, Spot};
use rprof_text::plain;
use rprof_text::source::{SourceFile, Unquoted};

use super::{Listing, around, gap, warning};
use crate::rows::ListRow;

type Lines<'a> = [(&'a SourceLine, &'a Spot)];

impl Listing<'_> {
    /// The function's own file comes first.
    pub fn source(&self) -> Vec<ListRow> {
        let lines = Vec::from_iter(&self.annotation.lines);
        let mut files: Vec<&Lines> = lines.chunk_by(|a, b| a.0.file == b.0.file).collect();
        let home = self.stacks.code().file(self.symbol);
        files.sort_by_key(|lines| {
            let hottest = lines.iter().map(|(_, spot)| spot.total[0].weight).max();
            Reverse((lines[0].0.file == home, hottest))
        });
        files.into_iter().flat_map(|lines| self.file(lines)).collect()
    }

    pub(super) fn read(&self, path: &str) -> Result<SourceFile, Unquoted> {
        let code = self.stacks.code();
        let library =
            &code.profile().libraries[code.library(self.symbol).ok_or(Unquoted::Missing)?];
        self.files.sources.read(code.profile(), library, path)
    }

    fn file(&self, lines: &Lines) -> Vec<ListRow> {
        let path = lines[0].0.file.map(|file| &*self.stacks.code().profile().files[file]);
        let source = path.map_or(Err(Unquoted::Missing), |path| self.read(path));
        let mut rows = vec![match (path, &source) {
            (_, Ok(source)) => {
                ListRow::heading(format!(" {}", plain(&source.path.to_string_lossy())).dark_cyan())
            }
            (Some(path), Err(Unquoted::NotSourceCode)) => warning(format!(
                "{path} does not lead to source code. --trust-paths shows it all the same."
            )),
            (Some(path), _) => warning(format!("{path} is not there. Try --source-dir.")),
            (None, _) => warning("This code has no line numbers. Build it with -g.".to_owned()),
        }];
        if let Some(what) = source.as_ref().ok().and_then(|source| source.changed_since) {
            rows.push(warning(format!("It is newer than {what}, so its lines may have moved.")));
        }
        let text = source.map(|source| source.lines).unwrap_or_default();
        let add = |rows: &mut Vec<ListRow>, number: usize, spot: Option<&Spot>| {
            let (place, text) = match number.checked_sub(1) {
                Some(index) => (number.to_string(), text.get(index).cloned().unwrap_or_default()),
                None => ("?".to_owned(), String::new()),
            };
            let indent = 8 + (text.len() - text.trim_start().len()).min(40);
            let line = SourceLine { file: lines[0].0.file, line: number as u32 };
            rows.push(ListRow {
                source: Some(line),
                ..self.row(spot, format!("{place:>6}  "), text)
            });
            rows.extend(self.jumps.of_line(line, indent));
            rows.extend(spot.iter().flat_map(|it| &it.calls).map(|link| self.call(link, indent)));
        };
        let indices = lines.iter().filter_map(|(at, _)| (at.line as usize).checked_sub(1));
        for index in around(indices, self.context, text.len()) {
            let Some(number) = index.map(|index| index + 1) else {
                rows.push(gap());
                continue;
            };
            let found = lines.binary_search_by_key(&number, |(at, _)| at.line as usize);
            add(&mut rows, number, found.ok().map(|found| lines[found].1));
        }
        for (at, spot) in
            lines.iter().filter(|(at, _)| !(1..=text.len()).contains(&(at.line as usize)))
        {
            add(&mut rows, at.line as usize, Some(spot));
        }
        rows
    }
}
