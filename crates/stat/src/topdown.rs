//! The rows of `--topdown`, which are the same whichever events a CPU has for them.

use rprof_profile::analysis::topdown::{Formula, Slots, on_pmu};
use rprof_sampler::spec::EventSpec;

use crate::rows::{CounterRow, Mean, Measured, Metric, NOT_COUNTED};

/// Puts all slots, and then those of each category, in place of the `rows` of top-down events.
pub fn replace(rows: Vec<CounterRow>, specs: &[EventSpec], runs: &[Measured]) -> Vec<CounterRow> {
    let formulas = Formula::all(specs.iter().map(|spec| spec.name.as_str()));
    let derived = formulas.iter().flat_map(|formula| derive(formula, &rows, specs, runs));
    let is_other = |event| !formulas.iter().flat_map(Formula::events).any(|it| it == event);
    let others = rows.iter().enumerate().filter(|&(event, _)| is_other(event));
    others.map(|(_, row)| row.clone()).chain(derived).collect()
}

fn derive(
    formula: &Formula,
    rows: &[CounterRow],
    specs: &[EventSpec],
    runs: &[Measured],
) -> Vec<CounterRow> {
    let of_run = |run: &Measured| {
        let count = |event| run.of(event, &specs[event]).map(|it| it.scale(it.count) as f64);
        formula.events().try_for_each(|event| count(event).map(drop))?;
        formula.slots(|event| count(event).unwrap_or(0.0)).ok_or(NOT_COUNTED)
    };
    let mean = |part: &dyn Fn(Slots) -> f64| {
        let counted = runs.iter().filter_map(|run| of_run(run).ok());
        match of_run(&runs[0]) {
            Err(reason) if counted.clone().next().is_none() => Err(reason),
            _ => Ok(Mean::of(counted.map(part))),
        }
    };
    // The figures are as uncertain as the event that was counted for the shortest time.
    let weakest = formula.events().min_by_key(|&event| rows[event].running).unwrap_or_default();
    let row = |name: &str, count, metric| {
        let name = on_pmu(formula.pmu.as_deref(), name);
        let mark = match runs[0].leaves_kernel_out(weakest) {
            true if formula.pmu.is_some() => "u",
            true => ":u",
            false => "",
        };
        CounterRow { name: name + mark, count, metric, ..rows[weakest].clone() }
    };
    let total = mean(&|slots| slots.total());
    let categories = formula.categories().map(|category| {
        let count = mean(&|slots| slots.of(category));
        let share = count.ok().zip(total.ok()).map(|(count, total)| Metric {
            value: 100.0 * count.value / total.value,
            decimals: 1,
            is_percentage: true,
            meaning: "of all slots",
        });
        row(&format!("topdown-{}", category.name()), count, share)
    });
    [row("slots", total, None)].into_iter().chain(categories).collect()
}
