//! Stacks by line of source, for the viewers that add up samples by themselves.

use rprof_profile::analysis::{Code, PseudoFrame, Selection, Site, SourceLine, SymbolId};
use rprof_profile::batches::{batches, prefetch};
use rprof_profile::{FrameId, IndexVec, Root, StackId, Stacks};
use rustc_hash::FxHashMap;

use crate::table::Table;

/// The node above all stacks. Its place means nothing.
pub const TOP: u32 = 0;

/// A line of a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionLine {
    pub symbol: SymbolId,
    pub source: SourceLine,
    /// How many functions of its frame hold it: 0 unless it is inlined.
    pub inline_depth: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    pub place: u32,
}

/// The selected stacks, with a node for each inlined function too.
pub struct LineTree {
    pub places: Vec<FunctionLine>,
    /// In depth-first order, so a node is followed by all that it calls.
    pub nodes: Vec<Node>,
    /// Where each selected stack ends.
    pub ends: IndexVec<StackId, u32>,
}

impl LineTree {
    pub fn new(selection: &Selection) -> Self {
        Self::of_stacks(selection.code(), selection.stacks())
    }

    pub fn of_stacks(code: &Code, selected: &[StackId]) -> Self {
        let profile = code.profile();
        let needed = needed_stacks(&profile.stacks, selected);
        let mut builder = Builder {
            code,
            places: Table::default(),
            nodes: vec![Node::default()],
            first_children: vec![TOP],
            other_children: FxHashMap::default(),
        };

        let mut ends = IndexVec::from_vec(vec![TOP; needed.len()]);
        let roots = || (0..Stacks::ROOTS).map(StackId::new).filter(|&id| needed[id]);
        for id in roots().filter(|&id| matches!(profile.stacks.root(id), Root::Truncated(_))) {
            ends[id] = builder.pseudo_frame(TOP, PseudoFrame::Truncated);
        }
        let mut frames =
            IndexVec::<FrameId, Option<Vec<u32>>>::from_vec(vec![None; profile.frames.len()]);
        for batch in batches(profile.stacks.iter().filter(|&(id, _)| needed[id])) {
            let parents =
                Vec::from_iter(batch.iter().map(|(_, stack)| ends[stack.parent] as usize));
            let children = Vec::from_iter(parents.iter().map(|&it| builder.first_children[it]));
            prefetch(children.iter().map(|&child| builder.nodes[child as usize]));
            for (id, stack) in batch {
                let places = frames[stack.frame].get_or_insert_with(|| {
                    let sites = (0..).zip(shown_sites(code, stack.frame));
                    sites.map(|(depth, site)| builder.place(site, depth)).collect()
                });
                let call = |parent, &place: &u32| builder.node(Node { parent, place });
                ends[id] = places.iter().fold(ends[stack.parent], call);
            }
        }
        let stand_ins = selected.iter().filter_map(|&id| {
            let unknown = (id.index() < Stacks::ROOTS).then_some(PseudoFrame::Unknown);
            let frame = unknown.or((ends[id] == TOP).then_some(PseudoFrame::Outside))?;
            Some((id, builder.pseudo_frame(ends[id], frame)))
        });
        Vec::from_iter(stand_ins).into_iter().for_each(|(id, node)| ends[id] = node);

        drop((builder.first_children, builder.other_children, needed));
        let (places, nodes) = (builder.places.into_rows(), builder.nodes);
        let mut tree = Self { places, nodes, ends };
        tree.sort_depth_first();
        tree
    }

    /// Where each of `stacks` ends.
    pub fn ends_of(&self, stacks: impl Iterator<Item = StackId>) -> impl Iterator<Item = u32> {
        batches(stacks).flat_map(|batch| Vec::from_iter(batch.into_iter().map(|id| self.ends[id])))
    }

    fn sort_depth_first(&mut self) {
        let mut sizes = vec![1; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            sizes[node.parent as usize] += sizes[index];
        }
        // A node's size gives way to where its next child goes, and its parent to its own position.
        let (mut free, mut nodes) = (sizes, std::mem::take(&mut self.nodes));
        free[TOP as usize] = TOP + 1;
        self.nodes = vec![Node::default(); nodes.len()];
        for index in 1..nodes.len() {
            let Node { parent, place } = nodes[index];
            let position = free[parent as usize];
            free[parent as usize] += free[index];
            (nodes[index].parent, free[index]) = (position, position + 1);
            self.nodes[position as usize] = Node { parent: nodes[parent as usize].parent, place };
        }
        self.ends.iter_mut().for_each(|end| *end = nodes[*end as usize].parent);
    }
}

/// None, if the frame is outside the project that is shown.
pub fn shown_sites<'c>(code: &'c Code, frame: FrameId) -> &'c [Site] {
    let sites = code.sites_at(frame);
    if sites[0].symbol == PseudoFrame::Outside as usize { &[] } else { sites }
}

/// The selected stacks and those of their callers.
fn needed_stacks(stacks: &Stacks, selected: &[StackId]) -> IndexVec<StackId, bool> {
    let mut needed = IndexVec::from_vec(vec![false; stacks.id_count()]);
    selected.iter().for_each(|&id| needed[id] = true);
    for (id, stack) in stacks.iter().rev() {
        needed[stack.parent] |= needed[id];
    }
    needed
}

struct Builder<'a> {
    code: &'a Code<'a>,
    places: Table<FunctionLine>,
    nodes: Vec<Node>,
    /// Most nodes have one child or none ([`TOP`]), and then finding it takes no hashing.
    first_children: Vec<u32>,
    other_children: FxHashMap<Node, u32>,
}

impl Builder<'_> {
    fn place(&mut self, site: &Site, inline_depth: u32) -> u32 {
        self.places.id(FunctionLine { symbol: site.symbol, source: site.source, inline_depth })
    }

    fn pseudo_frame(&mut self, parent: u32, frame: PseudoFrame) -> u32 {
        let place = self.place(self.code.site(frame.sites().start), 0);
        self.node(Node { parent, place })
    }

    fn node(&mut self, node: Node) -> u32 {
        let new = self.nodes.len() as u32;
        let id = match &mut self.first_children[node.parent as usize] {
            first @ &mut TOP => {
                *first = new;
                new
            }
            &mut first if self.nodes[first as usize] == node => first,
            _ => *self.other_children.entry(node).or_insert(new),
        };
        if id == new {
            self.nodes.push(node);
            self.first_children.push(TOP);
        }
        id
    }
}
