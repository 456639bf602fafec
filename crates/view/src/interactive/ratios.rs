//! The figures that several events give together, such as IPC, for the function under the cursor.

use rprof_profile::analysis::{Costs, FlatProfile, Ratio, Selection, SortKey, SymbolId};
use rprof_text::numbers::ratios;
use rustc_hash::FxHashMap;

pub struct Ratios {
    ratios: Vec<Ratio>,
    own_costs: FxHashMap<SymbolId, Costs>,
}

impl Ratios {
    /// `None` if the selected events give no such figure.
    pub fn of(selection: &Selection, everything: bool) -> Option<Self> {
        let ratios = Some(Ratio::all(selection)).filter(|all| !all.is_empty())?;
        let stacks = selection.tree();
        let stacks = if everything { stacks } else { stacks.fold_system_inlining() };
        let rows = FlatProfile::of_tree(&stacks, &[SortKey::Symbol]).rows.into_iter();
        let own_costs = rows.filter_map(|row| Some((row.key.symbol?, row.own))).collect();
        Some(Self { ratios, own_costs })
    }

    pub fn line(&self, function: Option<SymbolId>) -> String {
        let costs = function.and_then(|it| self.own_costs.get(&it));
        let figures = costs.and_then(|costs| ratios(&self.ratios, costs));
        format!(" Self: {}", figures.as_deref().unwrap_or("too few samples to compare events"))
    }
}
