//! Latency and blame, as further events of the page.

use rprof_profile::analysis::{Filter, Selection, Weighting};
use rprof_profile::{EventId, Profile};
use rprof_text::{events, quality};
use serde_json::{Value, json};

/// A copy of `profile` for each weighting that it and `filter` allow. It is given the stacks and
/// threads that those add, so that one page can number them all.
pub fn weigh(filter: &Filter, profile: &mut Profile) -> Vec<Profile> {
    let weigh = |weighting: Weighting| {
        // Blame moves time to other threads, and so out of the slow calls.
        let fits = weighting != Weighting::Blame || filter.slower_than.is_none();
        let is_wanted = fits && filter.events.is_empty() && profile.weighting.is_none();
        weighting.source(profile).ok().filter(|_| is_wanted && !profile.samples.is_empty())?;
        let mut weighed = profile.clone();
        weighting.apply(&mut weighed).ok()?;
        profile.threads.clone_from(&weighed.threads);
        profile.libraries.clone_from(&weighed.libraries);
        profile.functions.clone_from(&weighed.functions);
        profile.locations.clone_from(&weighed.locations);
        profile.frames.clone_from(&weighed.frames);
        profile.frame_locations.clone_from(&weighed.frame_locations);
        profile.stacks.clone_from(&weighed.stacks);
        Some(weighed)
    };
    Weighting::ALL.into_iter().filter_map(weigh).collect()
}

/// Its note says what it measures, and has the warnings that are not among the `known`.
pub fn event(weighed: &Selection, column: usize, known: &[String]) -> Value {
    let (profile, id) = (weighed.code().profile(), EventId::new(0));
    let mut note = vec![format!("This is {}.", events::method(profile, id, 0))];
    note.extend(quality::warnings(profile).into_iter().filter(|it| !known.contains(it)));
    let (name, note) = (&profile.events[id].name, note.join(" "));
    json!({ "name": name, "isTime": true, "columns": [column], "waiting": null, "note": note })
}
