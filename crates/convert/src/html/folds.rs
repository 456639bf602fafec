//! The report's folded stacks, as steps up the page's one tree, which take little room.

use rprof_profile::analysis::{Code, Fold, Origin, Overview, PseudoFrame, Unfolded};
use rprof_text::hot_lines::how_to_get_lines;
use serde::Serialize;

use crate::line_tree::{FunctionLine, LineTree, Node, TOP};
use crate::varint::push_varint;

/// The steps. Any greater one leads up by as many levels as it exceeds `ITSELF`.
const NOWHERE: u32 = 0;
const OUTSIDE: u32 = 1;
const ITSELF: u32 = 2;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Folds {
    /// The node of `[outside the project]`, which a fold puts above others.
    outside: u32,
    has_project: bool,
    advice: Option<String>,
    /// For the tables and for [`Overview::paths`]: each node's step to its caller, and its
    /// step to the node that has the cost of its samples.
    #[serde(skip)]
    pub columns: [[Vec<u8>; 2]; 2],
}

impl Folds {
    /// `tree` has the same stacks. It is given a node for `[outside the project]`.
    pub fn new(mut unfolded: Unfolded, tree: &mut LineTree) -> Self {
        let code = unfolded.tree.code();
        unfolded.label_stacks(|stack| tree.ends[stack]);
        let has_project = Overview::has_project(&unfolded.tree);
        let nodes = Nodes::new(code, tree);
        let steps = |fold: Fold| [nodes.steps(fold.callers()), nodes.steps(fold.ends())];
        let functions = steps(unfolded.fold_system_inlining());
        let paths = if has_project { steps(unfolded.fold_plumbing()) } else { functions.clone() };
        let overview = Overview::may_lack_lines(code).then(|| Overview::of(unfolded.tree));
        let (advice, columns) = (overview.as_ref().and_then(how_to_get_lines), [functions, paths]);
        Self { outside: nodes.outside, has_project, advice, columns }
    }
}

struct Nodes<'t> {
    tree: &'t LineTree,
    depths: Vec<u32>,
    truncated: Option<u32>,
    outside: u32,
}

impl<'t> Nodes<'t> {
    fn new(code: &Code, tree: &'t mut LineTree) -> Self {
        let [truncated, outside] = [PseudoFrame::Truncated, PseudoFrame::Outside].map(|frame| {
            let is_it = |node: &Node| tree.places[node.place as usize].symbol == frame as usize;
            (0..).zip(&tree.nodes).skip(1).find(|(_, node)| is_it(node)).map(|it| it.0)
        });
        let outside = outside.unwrap_or_else(|| {
            let site = code.site(PseudoFrame::Outside as u32);
            tree.nodes.push(Node { parent: TOP, place: tree.places.len() as u32 });
            tree.places.push(FunctionLine {
                symbol: site.symbol,
                source: site.source,
                inline_depth: 0,
            });
            tree.nodes.len() as u32 - 1
        });
        let mut depths = vec![0];
        for node in &tree.nodes[1..] {
            depths.push(depths[node.parent as usize] + 1);
        }
        Self { tree, depths, truncated, outside }
    }

    fn find(&self, origin: Origin) -> usize {
        let node = match origin {
            Origin::Top => TOP,
            Origin::Root(symbol) if symbol == PseudoFrame::Outside as usize => self.outside,
            Origin::Root(_) => self.truncated.expect("both trees have the same stacks"),
            Origin::Frame { label, inner } => {
                (0..inner).fold(label, |node, _| self.tree.nodes[node as usize].parent)
            }
        };
        node as usize
    }

    fn steps(&self, pairs: impl Iterator<Item = (Origin, Origin)>) -> Vec<u8> {
        let mut steps = vec![NOWHERE; self.depths.len()];
        pairs.map(|(from, to)| (self.find(from), self.find(to))).for_each(|(from, to)| {
            let is_outside = to == self.outside as usize;
            steps[from] =
                if is_outside { OUTSIDE } else { ITSELF + self.depths[from] - self.depths[to] };
        });
        let mut column = Vec::with_capacity(steps.len());
        steps.into_iter().for_each(|step| push_varint(&mut column, step.into()));
        column
    }
}
