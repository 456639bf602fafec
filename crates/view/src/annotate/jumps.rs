//! What branch records say of a function's jumps and loops, in words.

use std::collections::BTreeSet;

use crossterm::style::Stylize;
use iced_x86::Instruction;
use rprof_profile::analysis::{Code, Coverage, Jump, Loop, SourceLine, StackTree, SymbolId};
use rprof_profile::{BranchKind, FrameId, LibraryId};
use rprof_text::numbers::{estimate, grouped};
use rprof_text::plain;

use crate::rows::ListRow;

/// The jumps of a function, and of its inlined copies.
pub struct Jumps<'a> {
    code: &'a Code<'a>,
    symbol: SymbolId,
    /// By address, and the most frequent target first.
    jumps: Vec<Jump>,
    loops: Vec<Loop>,
    coverage: Coverage,
}

impl<'a> Jumps<'a> {
    pub fn of(stacks: &'a StackTree<'a>, symbol: SymbolId) -> Self {
        let (code, branches) = (stacks.code(), stacks.branches());
        let mut jumps = branches.jumps(code);
        jumps.retain(|jump| code.sites_at(jump.from).iter().any(|site| site.symbol == symbol));
        jumps.sort_by_key(|it| (code.profile().frames[it.from], std::cmp::Reverse(it.taken)));
        let hosts = BTreeSet::from_iter(jumps.iter().map(|it| code.sites_at(it.from)[0].symbol));
        let loops = hosts.into_iter().flat_map(|host| branches.loops(code, host)).collect();
        Self { code, symbol, jumps, loops, coverage: branches.coverage(code) }
    }

    /// The rows to go under a line. The jumps of inlined functions are in their own listings.
    pub fn of_line(&self, line: SourceLine, indent: usize) -> impl Iterator<Item = ListRow> {
        let is_here = move |jump: &&Jump| {
            let site = self.code.sites_at(jump.from).last();
            site.is_some_and(|site| (site.symbol, site.source) == (self.symbol, line))
        };
        let is_notable =
            |jump: &&Jump| jump.kind != BranchKind::Jump || self.loop_of(jump).is_some();
        self.jumps.iter().filter(is_here).filter(is_notable).map(move |jump| {
            let site = self.code.sites_at(jump.to).iter().rfind(|it| it.symbol == self.symbol);
            let target = match site.map(|site| site.source) {
                Some(SourceLine { file, line: number @ 1.. }) if file == line.file => {
                    format!("line {number}")
                }
                _ => self.target(jump),
            };
            row(indent, format!("to {target}: {}", self.describe(jump)))
        })
    }

    /// The rows to go under an instruction.
    pub fn of_instruction(
        &self,
        library: LibraryId,
        at: &Instruction,
        indent: usize,
    ) -> Vec<ListRow> {
        let here = self.jumps.iter().filter(|jump| self.address(jump.from) == at.ip());
        let mut texts = Vec::from_iter(here.map(|jump| match jump.kind {
            BranchKind::IndirectJump => {
                format!("to {}: {}", self.target(jump), self.describe(jump))
            }
            _ => self.describe(jump),
        }));
        let passed = self.coverage.at(library, at.ip()).seen;
        if texts.is_empty() && passed > 0 && at.is_jcc_short_or_near() {
            texts.push(format!("never taken ({} seen)", grouped(passed)));
        }
        texts.into_iter().map(|text| row(indent, text)).collect()
    }

    fn address(&self, frame: FrameId) -> u64 {
        self.code.profile().frames[frame].address
    }

    fn target(&self, jump: &Jump) -> String {
        match jump.is_tail_call {
            true => plain(self.code.bare_name(self.code.sites_at(jump.to)[0].symbol)).into_owned(),
            false => format!("{:#x}", self.address(jump.to)),
        }
    }

    fn loop_of(&self, jump: &Jump) -> Option<&Loop> {
        self.loops.iter().find(|it| (it.from, it.to) == (jump.from, jump.to))
    }

    /// Such as `taken 90.0%, ~1,200 times (35 seen), 2.9% mispredicted; loop of 10.0 trips`.
    fn describe(&self, jump: &Jump) -> String {
        let share = jump.share.filter(|_| jump.kind != BranchKind::Jump);
        let facts = [
            share.map(percent),
            jump.taken.firm_estimate().map(|times| format!("{} times", estimate(times))),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten().map(|fact| format!(" {fact}")));
        let mut text = format!("taken{} ({} seen)", facts.join(","), grouped(jump.taken.seen));
        if let Some(share) = jump.mispredicted.filter(|&share| share > 0.0) {
            text += &format!(", {} mispredicted", percent(share));
        }
        match self.loop_of(jump).map(|it| it.trips) {
            Some(Some(trips)) => text + &format!("; loop of {trips:.1} trips"),
            Some(None) => text + "; loop, too seldom seen to begin",
            None => text,
        }
    }
}

fn percent(share: f64) -> String {
    const WHOLE: u64 = 1 << 40;
    rprof_text::numbers::percent((share * WHOLE as f64) as u64, WHOLE)
}

fn row(indent: usize, text: String) -> ListRow {
    ListRow::remark(format!("{:indent$}↷ {text}", "").dark_magenta())
}
