//! Flame graphs as SVG. Any viewer can show one, and a browser can zoom and search it.

mod frames;
mod svg;

use std::io::{self, Write};

use rprof_profile::analysis::{
    Branch, CallTree, Direction, FlatProfile, FlatRow, Selection, SortKey, share,
};
use rprof_profile::diff::{Change, Comparison, FunctionChange, Path, Scale, Verdict};
use rprof_text::{change, numbers};

use self::frames::{Frame, Look, Tree};
use self::svg::Picture;
use crate::appearance::{self, hue, shade};

/// The percentage below which a box is a fraction of a pixel.
pub const DEFAULT_THRESHOLD: f64 = 0.02;

/// With more call paths in the recording, the boxes that are not drawn would take megabytes and
/// seconds. The picture then has each function's total instead.
const MOST_STACKS: usize = 500_000;

/// Draws the stacks of the first selected event, but for boxes under `threshold` percent. As in
/// the report, a function and its direct calls to itself are one.
pub fn write(out: &mut impl Write, selection: &Selection, threshold: f64) -> io::Result<()> {
    let (code, stacks) = (selection.code(), selection.tree());
    let tree = CallTree { stacks: &stacks, direction: Direction::TopDown, fold_recursion: true };
    let whole = selection.total().first().map_or(0, |cost| cost.weight);
    let look = |branch: &Branch| {
        let (weight, symbol) = (branch.total[0].weight, branch.symbol);
        let amount = numbers::amount(weight, &code.profile().events[selection.events()[0]]);
        let remark = if branch.recursive { " (recursive)" } else { "" };
        let lightness = f64::from(72 + 3 * shade(code.name(symbol)) / 2) / 100.0;
        Look {
            note: format!("{:.2}%, {amount}{remark}", 100.0 * share(weight, whole)),
            fill: hue(code, symbol).map_or(GREY.to_owned(), |hue| rgb(hue.into(), 0.62, lightness)),
        }
    };
    let is_pruned = code.profile().stacks.id_count() > MOST_STACKS;
    let mut frames = Vec::new();
    let mut pending = vec![(None, 0, 0)];
    while let Some((parent, depth, mut start)) = pending.pop() {
        let mut branches = tree.branches(parent.as_ref());
        branches.retain(|it| it.total[0].weight > 0);
        for branch in branches {
            let weight = branch.total[0].weight;
            let width = share(weight, whole);
            let is_drawn = 100.0 * width >= threshold;
            if is_pruned && !is_drawn {
                break;
            }
            frames.push(Frame {
                name: code.name(branch.symbol),
                depth,
                start: share(start, whole),
                width,
                look: is_drawn.then(|| look(&branch)),
            });
            pending.push((Some(branch), depth + 1, start));
            start = start.saturating_add(weight);
        }
    }
    let total =
        |row: &FlatRow| Some((code.name(row.key.symbol?), share(row.inclusive[0].weight, whole)));
    let functions = is_pruned.then(|| FlatProfile::of_tree(&stacks, &[SortKey::Symbol]));
    let totals = functions.iter().flat_map(|it| &it.rows).filter_map(total).collect();
    let tree = Tree { frames, totals, is_estimated: code.profile().graph.is_some() };
    let (title, subtitle) = (&appearance::title(selection), &appearance::total(selection));
    Picture { title, subtitle, tree }.write(out)
}

/// Draws the paths of two sides together, in the colour of their change.
pub fn write_diff(
    out: &mut impl Write,
    title: &str,
    comparison: &Comparison,
    is_estimated: bool,
) -> io::Result<()> {
    let look = |change: Change| {
        // A change of a half has the deepest colour.
        let lightness =
            0.88 - 0.16 * (2.0 * change.relative().unwrap_or(1.0).abs()).min(1.0).sqrt();
        let fill = match change.verdict() {
            Verdict::More => rgb(6.0, 0.85, lightness),
            Verdict::Less => rgb(212.0, 0.8, lightness),
            Verdict::Noise => GREY.to_owned(),
        };
        Look { note: change::sentence(&change, comparison), fill }
    };
    let frame = |Path { name, depth, start, width, change }| {
        let look = (100.0 * width >= DEFAULT_THRESHOLD).then(|| look(change));
        Frame { name, depth, start, width, look }
    };
    let colours = match comparison.scale {
        Scale::Absolute | Scale::PerCall => "Red costs more, blue costs less",
        Scale::Shares => "Red has a larger share, blue a smaller",
    };
    let key = "grey is within noise. Width is old and new cost together";
    let is_pruned = comparison.stack_count() > MOST_STACKS;
    let paths = comparison.paths(if is_pruned { DEFAULT_THRESHOLD } else { 0.0 });
    let both = |change: &Change| change.old + change.new;
    let total = |&FunctionChange { name, ref inclusive, .. }| {
        (name.function, both(inclusive) / both(&comparison.total))
    };
    let totals = comparison.rows.iter().filter(|_| is_pruned).map(total).collect();
    let tree = Tree { frames: paths.into_iter().map(frame).collect(), totals, is_estimated };
    Picture { title, subtitle: &format!("{colours}, {key}"), tree }.write(out)
}

const GREY: &str = "#d9dce1";

/// SVG 1.1 has no `hsl()`.
fn rgb(hue: f64, saturation: f64, lightness: f64) -> String {
    let reach = saturation * lightness.min(1.0 - lightness);
    let [red, green, blue] = [0.0, 8.0, 4.0].map(|phase| {
        let turn: f64 = (phase + hue / 30.0) % 12.0;
        (255.0 * (lightness - reach * (turn - 3.0).min(9.0 - turn).clamp(-1.0, 1.0))).round() as u8
    });
    format!("#{red:02x}{green:02x}{blue:02x}")
}
