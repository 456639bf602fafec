//! The value of `report -g`, which is perf's: words and numbers between commas.

use std::path::{Path, PathBuf};

use rprof_profile::analysis::Direction;
use rprof_view::report::Layout;

use super::values::percentage;

/// What the value gives. Other flags and defaults supply the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub layout: Option<Layout>,
    pub direction: Option<Direction>,
    pub threshold: Option<f64>,
    pub breadth: Option<usize>,
    pub show_samples: bool,
    pub show_weights: bool,
    /// In `report -g FILE`, what looks like the value is the input.
    pub file: Option<PathBuf>,
}

pub fn parse(text: &str) -> Result<Spec, String> {
    let mut spec = Spec::default();
    for word in text.split(',') {
        match word {
            "graph" => spec.layout = Some(Layout::Graph),
            "fractal" => spec.layout = Some(Layout::Fractal),
            "flat" => spec.layout = Some(Layout::Flat),
            "folded" => spec.layout = Some(Layout::Folded),
            "none" => spec.layout = Some(Layout::None),
            "caller" => spec.direction = Some(Direction::TopDown),
            "callee" => spec.direction = Some(Direction::BottomUp),
            "count" => spec.show_samples = true,
            "period" => spec.show_weights = true,
            "function" | "percent" => {}
            _ if word.parse::<f64>().is_err() && Path::new(text).is_file() => {
                return Ok(Spec { file: Some(text.into()), ..Spec::default() });
            }
            _ if word.parse::<f64>().is_err() => {
                return Err(format!(
                    "`{word}` is not graph, fractal, flat, folded, none, caller, callee, function, \
                     percent, period, count or a number"
                ));
            }
            _ if spec.threshold.is_none() => spec.threshold = Some(percentage(word)?),
            _ => {
                let limit =
                    word.parse().map_err(|_| format!("`{word}` is not a number of branches"))?;
                spec.breadth = Some(limit).filter(|&limit| limit > 0);
            }
        }
    }
    Ok(spec)
}
