//! The costs within one function, by line and by instruction.

use std::collections::BTreeMap;

use super::inclusive_sums::{InclusiveSums, Sum};
use super::neighbours::links;
use super::stack_tree::Visit;
use super::{Cost, Costs, Link, Site, SourceLine, StackTree, SymbolId, cost};
use crate::FrameId;

/// The costs of a line or of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spot {
    /// For a line, with that of the library code that was inlined there.
    pub own: Costs,
    pub total: Costs,
    /// What it calls, the most costly first.
    pub calls: Vec<Link>,
}

impl Spot {
    pub fn merge(mut self, other: Spot) -> Spot {
        cost::add(&mut self.own, &other.own);
        cost::add(&mut self.total, &other.total);
        self.calls.extend(other.calls);
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotation {
    pub lines: BTreeMap<SourceLine, Spot>,
    /// By an address within the instruction. They include all that was inlined into the function.
    pub instructions: BTreeMap<u64, Spot>,
}

impl Annotation {
    pub fn of(stacks: &StackTree, symbol: SymbolId) -> Self {
        let mut adder = Adder {
            stacks,
            symbol,
            lines: InclusiveSums::new(stacks),
            instructions: InclusiveSums::new(stacks),
            calls: InclusiveSums::new(stacks),
            targets: InclusiveSums::new(stacks),
        };
        if stacks.exact().is_some() {
            adder.add_graph()
        } else {
            adder.add_stacks()
        }
        for call in stacks.counted_calls().iter().filter(|call| call.caller.symbol == symbol) {
            adder.lines.sum(call.caller.source);
            adder.calls.count((call.caller.source, call.callee.symbol), call);
            adder.targets.count((adder.address(call.caller.frame), call.callee.symbol), call);
        }
        let spot = |sum: Sum| Spot { own: sum.own, total: sum.total, calls: Vec::new() };
        let mut lines: BTreeMap<_, _> =
            adder.lines.into_sums().map(|(line, sum)| (line, spot(sum))).collect();
        for ((line, _), link) in links(adder.calls, |(_, callee)| callee) {
            lines.entry(line).and_modify(|spot| spot.calls.push(link));
        }
        // Address 0 is for a call graph that has only lines.
        let instructions = adder.instructions.into_sums().filter(|&(address, _)| address != 0);
        let mut instructions: BTreeMap<_, _> =
            instructions.map(|(at, sum)| (at, spot(sum))).collect();
        for ((address, _), link) in links(adder.targets, |(_, callee)| callee) {
            instructions.entry(address).and_modify(|spot| spot.calls.push(link));
        }
        Self { lines, instructions }
    }
}

struct Adder<'a> {
    stacks: &'a StackTree<'a>,
    symbol: SymbolId,
    lines: InclusiveSums<'a, SourceLine>,
    instructions: InclusiveSums<'a, u64>,
    calls: InclusiveSums<'a, (SourceLine, SymbolId)>,
    targets: InclusiveSums<'a, (u64, SymbolId)>,
}

impl Adder<'_> {
    fn add_stacks(&mut self) {
        for visit in self.stacks.walk() {
            if let Visit::Enter(row) = visit {
                self.enter(row);
            }
            self.lines.leave(&visit);
            self.instructions.leave(&visit);
            self.calls.leave(&visit);
            self.targets.leave(&visit);
        }
    }

    fn enter(&mut self, at: u32) {
        let (stacks, code, symbol) = (self.stacks, self.stacks.code(), self.symbol);
        let (sites, parent) = (stacks.sites(at), stacks.parent(at));
        let is_ours = |site: &u32| code.site(*site).symbol == symbol;
        // The function's innermost site in a row, if it pays for all that is inlined below it.
        let payer = |row: u32| {
            let sites = stacks.sites(row);
            let last = sites.clone().rfind(is_ours)?;
            (last + 1 >= code.charged(&sites).end).then_some(last)
        };
        let mut add_call = |caller: u32, callee: u32| {
            let callee = code.site(callee);
            let key = (code.site(caller).source, callee.symbol);
            self.calls.enter(at, key).inlined &= callee.inlined;
        };
        if let Some(caller) = payer(parent) {
            add_call(caller, sites.start);
        }
        let payer = payer(at);
        for site in sites.clone().filter(is_ours) {
            if Some(site) != payer {
                add_call(site, site + 1);
            }
            let line = self.lines.enter(at, code.site(site).source);
            if Some(site) == payer {
                cost::add(&mut line.own, stacks.own(at));
            }
        }
        if let Some(site) = stacks.sites(parent).find(is_ours) {
            let key = (self.address(code.site(site).frame), code.site(sites.start).symbol);
            self.targets.enter(at, key).inlined = false;
        }
        if let Some(site) = sites.clone().find(is_ours) {
            let address = self.address(code.site(site).frame);
            cost::add(&mut self.instructions.enter(at, address).own, stacks.own(at));
        }
    }

    fn add_graph(&mut self) {
        let (stacks, symbol) = (self.stacks, self.symbol);
        let mut add = |site: &Site, costs: &[Cost], is_own: bool| {
            let address = self.address(site.frame);
            for sum in [self.lines.sum(site.source), self.instructions.sum(address)] {
                cost::add(&mut sum.total, costs);
                if is_own {
                    cost::add(&mut sum.own, costs);
                }
            }
        };
        for (site, costs) in stacks.own_costs().filter(|(site, _)| site.symbol == symbol) {
            add(site, &costs, true);
        }
        for call in stacks.counted_calls() {
            if call.caller.symbol == symbol && call.callee.symbol != symbol {
                add(&call.caller, &stacks.costs_once(call), false);
            }
        }
    }

    fn address(&self, frame: Option<FrameId>) -> u64 {
        frame.map_or(0, |frame| self.stacks.code().profile().frames[frame].lookup_address())
    }
}
