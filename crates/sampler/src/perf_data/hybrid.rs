//! On a hybrid CPU perf opens an event once for each type of core, such as `cpu_atom/cycles/P`
//! and `cpu_core/cycles/P`. Either has only the time that the program spent on that type.

use rprof_profile::{EventId, Profile};

/// Makes one event, such as `cycles:P`, of those that differ only in their type of core.
pub fn join_core_types(profile: &mut Profile) {
    let mut first = EventId::new(0);
    while let Some(event) = profile.events.get(first) {
        if let Some((pmu, name)) = split(&event.name) {
            let is_sibling = |id: &EventId| {
                split(&profile.events[*id].name).is_some_and(|it| it.0 != pmu && it.1 == name)
            };
            let siblings = Vec::from_iter(profile.events.indices().filter(is_sibling));
            for &sibling in siblings.iter().rev().filter(|&&sibling| sibling > first) {
                profile.fold_event(sibling, first);
                profile.events[first].name.clone_from(&name);
            }
        }
        first += 1;
    }
}

/// The PMU of a type of core, and the event's name without it.
fn split(name: &str) -> Option<(&str, String)> {
    let (pmu, rest) = name.split_once('/')?;
    let (event, modifiers) = rest.rsplit_once('/')?;
    let modifiers = modifiers.trim_start_matches(':');
    let colon = if modifiers.is_empty() { "" } else { ":" };
    let is_core = ["cpu_", "armv", "apple_"].iter().any(|start| pmu.starts_with(start));
    is_core.then(|| (pmu, format!("{event}{colon}{modifiers}")))
}

#[cfg(test)]
mod tests {
    use rprof_profile::testing;

    #[test]
    fn the_types_of_core_add_up() {
        let mut profile = testing::profile(
            "event cpu_atom/cycles/P \n f 1 \n event cpu_atom/branches/ \n f 2
             event cpu_core/cycles/P \n f 900 \n event cpu_core/slots/ \n f 4
             event cpu_core/branches/ \n f 5 \n event cpu_lowpower/cycles/P \n f 6",
        );
        super::join_core_types(&mut profile);
        let totals = profile.events.iter_enumerated().map(|(id, event)| {
            let samples = profile.samples.iter().filter(|it| it.event == id);
            (event.name.as_str(), samples.map(|it| it.count).sum::<u32>())
        });
        let expected = [("cycles:P", 907), ("branches", 7), ("cpu_core/slots/", 4)];
        assert_eq!(Vec::from_iter(totals), expected);
    }
}
