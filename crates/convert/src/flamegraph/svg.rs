//! Boxes to SVG. Their places are percentages, so the picture fits a window of any width.

use std::io::{self, Write};

use rprof_text::shorten;

use super::frames::{Frame, Tree};
use crate::appearance::{Markup, short_name};

/// Each after those that it imports.
const MODULES: [&str; 4] = [
    include_str!("../../web/viewer/unpack.js"),
    include_str!("../../web/viewer/labels.js"),
    include_str!("../../web/viewer/pattern.js"),
    include_str!("../../web/flamegraph/script.js"),
];
const STYLE: &str = include_str!("../../web/flamegraph/style.css");

/// For viewers that run no script.
const WIDTH: usize = 1200;
const HEADER: usize = 64;
const ROW: usize = 18;

/// The shares of that width that make a pixel, and that have room for a few letters.
const VISIBLE: f64 = 1.0 / WIDTH as f64;
const LABELLED: f64 = 0.02;

pub struct Picture<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub tree: Tree<'a>,
}

impl Picture<'_> {
    /// The elements are for viewers that run no script. The script draws its own from the data.
    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        self.tree.sort_depth_first();
        let frames = &self.tree.frames;
        let visible = || frames.iter().filter(|it| it.width >= VISIBLE && it.look.is_some());
        let rows = visible().map(|frame| frame.depth + 1).max().unwrap_or(0);
        let height = HEADER + ROW * (rows + 1);
        let title = shorten::elide(self.title, 100, 60);
        let (title, subtitle) = (Markup(&title), Markup(self.subtitle));
        let caveat =
            if self.tree.is_estimated { ". Stacks are estimated from a call graph" } else { "" };
        write!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">
<title>{title}</title>
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<svg id="frames" x="1%" y="{HEADER}" width="98%">
"##
        )?;
        visible().try_for_each(|frame| write_box(out, frame))?;
        write!(
            out,
            r##"</svg>
<g id="header">
<rect width="100%" height="56" fill="#fff"/>
<text id="title" x="1%" y="24">{title}</text>
<text id="details" x="1%" y="46">{subtitle}{caveat}</text>
<text id="search" x="99%" y="24"/>
</g>
<metadata id="data">"##
        )?;
        self.tree.write(out)?;
        let script = script();
        write!(out, "</metadata>\n<script><![CDATA[\n{{\n{script}\n}}\n]]></script>\n</svg>\n")
    }
}

/// Browsers run no modules in SVG, so these become one plain script.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|it| it.lines()).filter(|it| !it.starts_with("import "));
    Vec::from_iter(lines.map(|line| line.trim_start_matches("export "))).join("\n")
}

fn write_box(out: &mut impl Write, frame: &Frame) -> io::Result<()> {
    let Some(look) = &frame.look else { return Ok(()) };
    let (x, y, width) = (100.0 * frame.start, ROW * frame.depth, 100.0 * frame.width);
    let place = format!(r#"x="{x:.2}%" y="{y}" width="{width:.2}%" height="{}""#, ROW - 1);
    if frame.width < LABELLED {
        return writeln!(out, r#"<rect {place} fill="{}"/>"#, look.fill);
    }
    // A nested `svg` cuts off the label at its edge.
    writeln!(
        out,
        r#"<svg {place}><title>{name}&#10;{}</title><rect width="100%" height="100%" fill="{}"/><text x="4" y="13">{name}</text></svg>"#,
        Markup(&look.note),
        look.fill,
        name = Markup(&short_name(frame.name)),
    )
}
