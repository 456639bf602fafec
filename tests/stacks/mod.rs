//! Whole stacks and right callers, on awkward programs.

mod against_eu_stack;
mod compiled;
mod deep;
mod runtimes;

use std::collections::{BTreeMap, BTreeSet};

use rprof_profile::Sample;

use crate::support::Recording;

impl Recording {
    /// Checks every stack against chains such as `main > f ~ g`, which says that `main` calls
    /// `f`, and that `f` calls `g` by way of other functions. The last function of each chain has
    /// to be sampled, and no function may be seen under a caller that no chain gives it.
    #[track_caller]
    fn assert_callers(&self, chains: &[&str]) {
        let mut callers: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
        for chain in chains {
            let words: Vec<_> = chain.split(' ').collect();
            for step in words.windows(3).step_by(2) {
                callers.entry(step[2]).or_default().push((step[0], step[1]));
            }
            let last = words.last().unwrap();
            assert!(self.has(last), "{last} was never sampled");
        }
        let stacks: BTreeSet<_> =
            self.0.samples.iter().map(|it| (it.stack, self.is_whole(&it))).collect();
        for (stack, whole) in stacks {
            let names = self.names(stack);
            for (depth, name) in names.iter().enumerate() {
                let Some(allowed) = callers.get(name) else { continue };
                let outer = &names[..depth];
                let fits = |&(caller, relation): &(&str, &str)| match relation {
                    ">" => outer.last().map_or(!whole, |last| *last == caller),
                    _ => !whole || outer.contains(&caller),
                };
                assert!(allowed.iter().any(fits), "{name} has a wrong caller in {}", brief(&names));
            }
        }
    }

    #[track_caller]
    fn assert_whole(&self, percent: usize, samples: impl IntoIterator<Item = Sample>) {
        let (whole, cut): (Vec<Sample>, Vec<_>) =
            samples.into_iter().filter(|it| it.count > 0).partition(|it| self.is_whole(it));
        let mut examples: BTreeMap<String, usize> = BTreeMap::new();
        for sample in &cut {
            let root = self.0.stacks.root(sample.stack);
            *examples
                .entry(format!("{root:?} {}", brief(&self.names(sample.stack))))
                .or_default() += 1;
        }
        let count = whole.len() + cut.len();
        assert!(count >= 50, "there are only {count} samples");
        assert!(
            whole.len() * 100 >= count * percent,
            "of {count} stacks, these are cut: {examples:#?}"
        );
    }

    /// Those in `function`, but for the first third. rprof learns from the first samples of a
    /// deep stack what it needs for the later ones.
    fn settled_samples_in(&self, function: &str) -> Vec<Sample> {
        let mut samples: Vec<_> = self.samples_in(function).collect();
        samples.split_off(samples.len() / 3)
    }
}

fn brief(names: &[&str]) -> String {
    let mut names = names.to_vec();
    names.dedup();
    names.join(" > ")
}
