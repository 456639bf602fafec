//! Boxes to SVG. Their places are percentages, so the picture fits a window of any width.

use std::io::{self, Write};

use rprof_text::shorten;

use crate::appearance::{Markup, short_name};

const SCRIPT: &str = include_str!("../../web/flamegraph/script.js");
const IMPORT: &str = "import { fit } from \"#labels\";";
const LABELS: &str = include_str!("../../web/viewer/labels.js");
const STYLE: &str = include_str!("../../web/flamegraph/style.css");

/// For viewers that run no script.
const WIDTH: usize = 1200;
const HEADER: usize = 64;
const ROW: usize = 18;

/// The share of the width that has room for a few letters.
const LABELLED: f64 = 0.02;

/// One box. Its start and width are shares of the whole.
pub struct Frame<'a> {
    pub name: &'a str,
    pub note: String,
    pub depth: usize,
    pub start: f64,
    pub width: f64,
    pub fill: String,
}

pub struct Picture<'a> {
    pub title: &'a str,
    pub subtitle: &'a str,
    pub frames: Vec<Frame<'a>>,
}

impl Picture<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let rows = self.frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
        let height = HEADER + ROW * (rows + 1);
        let title = shorten::elide(self.title, 100, 60);
        let (title, subtitle) = (Markup(&title), Markup(self.subtitle));
        write!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">
<title>{title}</title>
<style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text class="title" x="1%" y="24">{title}</text>
<text id="details" x="1%" y="46">{subtitle}</text>
<text id="search" x="99%" y="24"/>
<svg id="frames" x="1%" y="{HEADER}" width="98%">
"##
        )?;
        self.frames.iter().try_for_each(|frame| frame.write(out))?;
        // Browsers run no modules in SVG, so the two become one plain script.
        let script = LABELS.replace("\nexport ", "\n") + &SCRIPT.replace(IMPORT, "");
        write!(out, "</svg>\n<script><![CDATA[\n{{\n{script}}}\n]]></script>\n</svg>\n")
    }
}

impl Frame<'_> {
    /// A nested `svg` cuts off the label at its edge.
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            r#"<svg x="{:.6}%" y="{}" width="{:.6}%" height="{}"{}><title>{}&#10;{}</title><rect width="100%" height="100%" fill="{}"/><text x="4" y="13">{}</text></svg>"#,
            100.0 * self.start,
            ROW * self.depth,
            100.0 * self.width,
            ROW - 1,
            if self.width < LABELLED { r#" class="narrow""# } else { "" },
            Markup(self.name),
            Markup(&self.note),
            self.fill,
            Markup(&short_name(self.name)),
        )
    }
}
