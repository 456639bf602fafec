//! The viewer: one page that holds its script, its styles and the profile. Its source is in
//! `web/viewer`, where `data.js` reads what is written here.

mod axis;
mod folds;
mod processes;
mod samples;
mod sources;
mod tables;
mod timed_calls;
mod waits;
mod weightings;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use rprof_profile::analysis::{Selection, Unfolded};
use rprof_profile::parallel::join;
use rprof_text::source::SourceLocator;

use self::folds::Folds;
use self::samples::Samples;
pub use self::weightings::weigh;
use crate::gzip::gzip;
use crate::line_tree::LineTree;
use crate::varint::push_varint;

macro_rules! modules {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../web/viewer/", $name, ".js")))),*]
    };
}

const PAGE: &str = include_str!("../../web/viewer/page.html");
const STYLE: &str = concat!(
    include_str!("../../web/viewer/page.css"),
    include_str!("../../web/viewer/views.css"),
    include_str!("../../web/viewer/lists.css"),
    include_str!("../../web/viewer/panels.css"),
);
const MODULES: &[(&str, &str)] = &modules!(
    "boxes" "branches" "calls" "costs" "data" "dom" "edges" "flame" "graph" "hottest" "keys"
    "labels" "lanes" "layers" "lines" "link" "look" "main" "nodes" "panel" "pattern" "processes"
    "reasons" "relatives" "source" "state" "subgraph" "table" "timeline" "treemap" "trees" "unpack"
    "waits"
);

/// Writes the page. All text from the profile is inside its compressed data, so none is markup.
/// Returns the source files that it quotes, which are none without `files`.
///
/// `weighed` are the same filter's selections of the profiles that [`weigh`] gave.
pub fn write(
    out: &mut impl Write,
    selection: &Selection,
    weighed: &[Selection],
    files: Option<&SourceLocator>,
) -> io::Result<BTreeSet<PathBuf>> {
    let (head, body) = PAGE.split_once("</head>").expect("the page has a head");
    writeln!(out, "{head}<style>\n{STYLE}</style>\n</head>{body}")?;
    write!(out, r#"<script id="data" type="application/gzip">"#)?;
    let mut encoder = EncoderWriter::new(&mut *out, &STANDARD);
    let quoted = gzip(&mut encoder, |out| write_data(out, selection, weighed, files))?;
    let out = encoder.finish()?;
    writeln!(out, "</script>\n<script type=\"importmap\">{}</script>", import_map())?;
    writeln!(out, "<script type=\"module\">import \"#main\";</script>\n</body>\n</html>")?;
    Ok(quoted)
}

/// A line of JSON, then columns of numbers.
fn write_data(
    out: &mut impl Write,
    selection: &Selection,
    weighed: &[Selection],
    files: Option<&SourceLocator>,
) -> io::Result<BTreeSet<PathBuf>> {
    let all = std::iter::once(selection).chain(weighed);
    let stacks = Vec::from_iter(all.flat_map(Selection::stacks).copied());
    let (mut tree, unfolded) = join(
        stacks.len(),
        || LineTree::of_stacks(selection.code(), &stacks),
        || Unfolded::new(selection, &stacks),
    );
    let folds = Folds::new(unfolded, &mut tree);
    let samples = Samples::new(selection, weighed, &tree);
    let tables = tables::of(selection, weighed, (&tree, &folds), &samples, files);
    serde_json::to_writer(&mut *out, &tables)?;
    writeln!(out)?;
    tree_columns(&tree)
        .iter()
        .chain(folds.columns.as_flattened())
        .chain(&samples.columns)
        .try_for_each(|column| out.write_all(column))?;
    Ok(tables.files.into_iter().filter_map(|file| file.quoted).collect())
}

/// For each node, how many levels above the node before it its parent is; then its place.
fn tree_columns(tree: &LineTree) -> [Vec<u8>; 2] {
    let [mut rises, mut places] = [Vec::new(), Vec::new()];
    let mut path = Vec::new();
    for (id, node) in (0..).zip(&tree.nodes) {
        let rise = path.iter().rev().take_while(|&&above| above != node.parent).count();
        path.truncate(path.len() - rise);
        path.push(id);
        push_varint(&mut rises, rise as u64);
        push_varint(&mut places, node.place.into());
    }
    [rises, places]
}

/// Gives each module an address within the page, so that they need no bundler.
fn import_map() -> serde_json::Value {
    let entry = |(name, source): &(&str, &str)| {
        let source = STANDARD.encode(format!("{source}//# sourceURL={name}.js"));
        (format!("#{name}"), format!("data:text/javascript;charset=utf-8;base64,{source}"))
    };
    serde_json::json!({ "imports": serde_json::Value::from_iter(MODULES.iter().map(entry)) })
}
