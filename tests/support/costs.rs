//! The costs that `rprof convert --folded` and `rprof stat` print.

use std::collections::BTreeMap;

use super::{Finished, Scratch};

/// The weight of each stack, with `;` between its functions from the outermost.
pub struct Folded(pub BTreeMap<String, u64>);

impl Scratch {
    pub fn folded(&self, flags: &str) -> Folded {
        let text = self.run(&format!("rprof convert --folded -o - {flags}")).stdout;
        let stacks = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Folded(stacks.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())).collect())
    }

    pub fn json(&self, flags: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("rprof report --json {flags}")).stdout).unwrap()
    }

    pub fn counts(&self, line: &str) -> BTreeMap<String, String> {
        self.run(&line.replacen(" stat ", " stat -x '|' ", 1)).counts()
    }
}

impl Finished {
    /// What follows `name` on a line of the output.
    pub fn printed(&self, name: &str) -> &str {
        let value = self.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("{name} is not in {}", self.stdout))
    }

    /// The first field of each line of `rprof stat -x '|'`, by event.
    pub fn counts(&self) -> BTreeMap<String, String> {
        let rows = self.stderr.lines().map(|line| Vec::from_iter(line.split('|')));
        rows.filter(|row| row.len() > 2).map(|row| (row[2].into(), row[0].into())).collect()
    }
}

impl Folded {
    /// Of the stacks that hold `calls`.
    pub fn weight(&self, calls: &str) -> u64 {
        self.0.iter().filter(|(stack, _)| stack.contains(calls)).map(|(_, weight)| weight).sum()
    }

    pub fn milliseconds(&self, calls: &str) -> f64 {
        self.weight(calls) as f64 / 1e6
    }
}
