//! The call tree, packed for the picture's script. A search has to count the boxes that are
//! too thin to draw too.

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use serde::Serialize;

use crate::appearance::short_name;
use crate::gzip::gzip;
use crate::table::Table;

pub struct Tree<'a> {
    pub frames: Vec<Frame<'a>>,
    /// The share of each function, if `frames` lacks the boxes that are not drawn.
    pub totals: Vec<(&'a str, f64)>,
    pub is_estimated: bool,
}

/// One box. Its start and width are shares of the whole.
pub struct Frame<'a> {
    pub name: &'a str,
    pub depth: usize,
    pub start: f64,
    pub width: f64,
    /// `None` if it is left out of the picture.
    pub look: Option<Look>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Look {
    pub note: String,
    pub fill: String,
}

/// `Data` in `web/flamegraph/script.js`.
#[derive(Serialize)]
struct Data<'a> {
    estimated: bool,
    names: Vec<(&'a str, String)>,
    looks: Vec<Option<&'a Look>>,
    totals: Vec<(u32, f32)>,
    depth: Vec<usize>,
    width: Vec<f32>,
    name: Vec<u32>,
    look: Vec<u32>,
}

impl Tree<'_> {
    pub fn sort_depth_first(&mut self) {
        self.frames.sort_by(|a, b| a.start.total_cmp(&b.start).then(a.depth.cmp(&b.depth)));
    }

    /// Writes JSON in gzip in Base64. The frames must have been sorted.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { frames, totals, is_estimated } = self;
        let (mut names, mut looks) = (Table::default(), Table::default());
        let data = Data {
            estimated: *is_estimated,
            totals: totals.iter().map(|&(name, total)| (names.id(name), total as f32)).collect(),
            depth: frames.iter().map(|frame| frame.depth).collect(),
            width: frames.iter().map(|frame| frame.width as f32).collect(),
            name: frames.iter().map(|frame| names.id(frame.name)).collect(),
            look: frames.iter().map(|frame| looks.id(frame.look.as_ref())).collect(),
            names: names.rows().iter().map(|&name| (name, short_name(name).into_owned())).collect(),
            looks: looks.into_rows(),
        };
        let mut encoder = EncoderWriter::new(out, &STANDARD);
        gzip(&mut encoder, |out| Ok(serde_json::to_writer(out, &data)?))?;
        encoder.finish().map(drop)
    }
}
