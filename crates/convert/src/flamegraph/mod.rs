//! Flame graphs as SVG. Any viewer can show one, and a browser can zoom and search it.

mod svg;

use std::io::{self, Write};

use rprof_profile::analysis::{CallTree, Direction, Selection, share};
use rprof_profile::diff::{Comparison, Path, Scale, Verdict};
use rprof_text::{change, numbers};

use self::svg::{Frame, Picture};
use crate::appearance::{self, hue, shade};

/// The percentage below which a box is a fraction of a pixel.
pub const DEFAULT_THRESHOLD: f64 = 0.02;

/// Draws the stacks of the first selected event, but for boxes under `threshold` percent.
pub fn write(out: &mut impl Write, selection: &Selection, threshold: f64) -> io::Result<()> {
    let (code, stacks) = (selection.code(), selection.tree());
    let tree = CallTree { stacks: &stacks, direction: Direction::TopDown, fold_recursion: false };
    let whole = selection.total().first().map_or(0, |cost| cost.weight);
    let mut frames = Vec::new();
    let mut pending = vec![(None, 0, 0)];
    while let Some((parent, depth, mut start)) = pending.pop() {
        let mut branches = tree.branches(parent.as_ref());
        branches.retain(|it| it.total[0].weight > 0);
        for branch in branches {
            let weight = branch.total[0].weight;
            if 100.0 * share(weight, whole) < threshold {
                break;
            }
            let event = &code.profile().events[selection.events()[0]];
            let name = code.name(branch.symbol);
            let lightness = 72 + 3 * shade(name) / 2;
            frames.push(Frame {
                name,
                note: format!(
                    "{:.2}%, {}",
                    100.0 * share(weight, whole),
                    numbers::amount(weight, event)
                ),
                depth,
                start: share(start, whole),
                width: share(weight, whole),
                fill: match hue(code, branch.symbol) {
                    Some(hue) => rgb(hue.into(), 0.62, f64::from(lightness) / 100.0),
                    None => GREY.to_owned(),
                },
            });
            pending.push((Some(branch), depth + 1, start));
            start = start.saturating_add(weight);
        }
    }
    let subtitle = appearance::total(selection) + caveat(code.profile().graph.is_some());
    Picture { title: &appearance::title(selection), subtitle: &subtitle, frames }.write(out)
}

/// Draws the paths of two sides together, in the colour of their change.
pub fn write_diff(
    out: &mut impl Write,
    title: &str,
    comparison: &Comparison,
    is_estimated: bool,
) -> io::Result<()> {
    let frame = |Path { name, depth, start, width, change }| {
        // A change of a half has the deepest colour.
        let lightness =
            0.88 - 0.16 * (2.0 * change.relative().unwrap_or(1.0).abs()).min(1.0).sqrt();
        let fill = match change.verdict() {
            Verdict::More => rgb(6.0, 0.85, lightness),
            Verdict::Less => rgb(212.0, 0.8, lightness),
            Verdict::Noise => GREY.to_owned(),
        };
        Frame { name, note: change::sentence(&change, comparison), depth, start, width, fill }
    };
    let colours = match comparison.scale {
        Scale::Absolute => "Red costs more, blue costs less",
        Scale::Shares => "Red has a larger share, blue a smaller",
    };
    let key = "grey is within noise. Width is old and new cost together";
    let subtitle = format!("{colours}, {key}{}", caveat(is_estimated));
    let frames = comparison.paths(DEFAULT_THRESHOLD).into_iter().map(frame).collect();
    Picture { title, subtitle: &subtitle, frames }.write(out)
}

const GREY: &str = "#d9dce1";

fn caveat(is_estimated: bool) -> &'static str {
    if is_estimated { ". Stacks are estimated from a call graph" } else { "" }
}

/// SVG 1.1 has no `hsl()`.
fn rgb(hue: f64, saturation: f64, lightness: f64) -> String {
    let reach = saturation * lightness.min(1.0 - lightness);
    let [red, green, blue] = [0.0, 8.0, 4.0].map(|phase| {
        let turn: f64 = (phase + hue / 30.0) % 12.0;
        (255.0 * (lightness - reach * (turn - 3.0).min(9.0 - turn).clamp(-1.0, 1.0))).round() as u8
    });
    format!("#{red:02x}{green:02x}{blue:02x}")
}
