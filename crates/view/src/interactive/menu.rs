//! The lists that cover a page: choices of event, thread and part, and the help.

use rprof_profile::analysis::{Filter, FlatProfile, Quality, Selection, SortKey};
use rprof_text::numbers::{amount, percent};
use rprof_text::plain;

use super::pages::View;
use super::state::{Menu, Switches};

const HELP: &str = "\
0-7, Tab        show the selected function on another page
↑ ↓ PgUp PgDn   move; also k j, and g G for the ends
Enter           go to the function; open or close a branch; zoom in on a bar
← →             close and open (* opens the hottest path); move among bars
Backspace, [ ]  back, and forward
/               search; n N for the next and previous match, or costly line
s               sort by self or by total cost
e  t  p         choose the event, thread or part
w               running or waiting time, latency, blame, or only the slow calls
W               the tables of waits, timed calls and processes
%               relative, relative-to-parent or absolute costs
a  o            all frames, with nothing folded; only this project's code
<               short names
i               inlined functions
c               cycle detection, for a Callgrind file
Space  z        in top: freeze the view, and zero the costs
Esc  q          clear the search, zoom out or go back; quit";

impl View<'_> {
    pub fn help(&self) -> Menu {
        let warnings = self.warnings.iter().map(|it| crate::wrap(it, self.width.saturating_sub(2)));
        let warnings = warnings.flat_map(|lines| [String::new()].into_iter().chain(lines));
        let lines = HELP.lines().map(str::to_owned).chain(warnings);
        self.menu("Keys", lines.map(|line| (line, self.state.switches)))
    }

    pub fn events(&self) -> Menu {
        let profile = self.stacks.code().profile();
        let quality = Quality::of(profile);
        let items = profile.events.iter_enumerated().map(|(event, it)| {
            (
                amount(quality.events[event].sampled.weight, it),
                Switches { event, ..self.state.switches },
            )
        });
        self.menu("Event", items)
    }

    pub fn threads(&self) -> Menu {
        let code = self.stacks.code();
        let all = Switches { thread: None, ..self.state.switches };
        let filter: Filter = all.narrow(&self.settings.filter, code.profile());
        let selection = Selection::new(code, &filter);
        let names: rustc_hash::FxHashMap<_, _> =
            selection.threads().map(|it| (it.tid, &it.name)).collect();
        let threads =
            FlatProfile::new(&selection, &[SortKey::Tid]).rows.into_iter().filter_map(|row| {
                let (tid, share) =
                    (row.key.tid?, percent(row.own[0].weight, selection.total()[0].weight));
                let text = format!("{share:>10}  {tid:>7}  {}", plain(names.get(&tid)?));
                Some((text, Switches { thread: Some(tid), ..all }))
            });
        self.menu("Thread", [("All threads".to_owned(), all)].into_iter().chain(threads))
    }

    pub fn parts(&self) -> Menu {
        let all = Switches { part: None, ..self.state.switches };
        let triggers = self.stacks.code().profile().dumps().map(|(_, trigger)| trigger);
        let parts = triggers.chain(["the rest"]).zip(1..).map(|(trigger, part)| {
            (format!("{part:>4}  {}", plain(trigger)), Switches { part: Some(part), ..all })
        });
        self.menu("Part", [("All parts".to_owned(), all)].into_iter().chain(parts))
    }

    pub fn menu(
        &self,
        title: &'static str,
        items: impl Iterator<Item = (String, Switches)>,
    ) -> Menu {
        let items: Vec<_> = items.collect();
        let cursor = items.iter().position(|(_, it)| *it == self.state.switches).unwrap_or(0);
        Menu { title, items, cursor, top: 0 }
    }
}
