//! The text of a Callgrind file.

use std::borrow::Cow;
use std::io::{self, Write};

use rprof_profile::analysis::{Call, Cost, Node, NodeId, NodeJump, Position, SourceLine, plain};
use rprof_profile::{Basis, Event, FileId, LibraryId, Recursion, Unit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Part, letters};

/// Qt Creator reads signed numbers.
const LARGEST: u64 = i64::MAX as u64;

/// If a sample weighs this much, a weight of 1 is as good as none.
const FINE_GRAINED: u64 = 10_000;

pub fn write(out: &mut impl Write, part: &Part) -> io::Result<()> {
    let (objects, files, functions) = Default::default();
    let has_samples = part.graph.events.len() <= 1 && part.profile.graph.is_none();
    let mut writer = Writer { out, part, has_samples, objects, files, functions };
    writer.header()?;
    for (id, node) in part.graph.nodes.iter_enumerated() {
        writer.function(id, node)?;
    }
    write!(writer.out, "\ntotals:")?;
    writer.costs(&part.graph.total)
}

/// Writes `(1) name` the first time, and `(1)` from then on. That also keeps a name that begins
/// with a parenthesis from being taken for a number.
#[derive(Default)]
struct Abbreviations<'a> {
    /// Qt Creator allows only one number for a name.
    by_name: FxHashMap<Cow<'a, str>, usize>,
    by_index: FxHashMap<Option<usize>, usize>,
}

impl<'a> Abbreviations<'a> {
    /// `entry` is a name and its index in some table, or `None` for what is unknown.
    fn write(
        &mut self,
        out: &mut impl Write,
        key: &str,
        entry: Option<(usize, &'a str)>,
    ) -> io::Result<()> {
        let index = entry.map(|(index, _)| index);
        if let Some(number) = self.by_index.get(&index) {
            return writeln!(out, "{key}=({number})");
        }
        let name =
            plain(entry.map(|(_, name)| name.trim()).filter(|n| !n.is_empty()).unwrap_or("???"));
        let next = self.by_name.len() + 1;
        let number = *self.by_name.entry(name.clone()).or_insert(next);
        self.by_index.insert(index, number);
        if number == next {
            writeln!(out, "{key}=({number}) {name}")
        } else {
            writeln!(out, "{key}=({number})")
        }
    }
}

struct Writer<'a, W> {
    out: W,
    part: &'a Part<'a>,
    /// Whether a single event's column is followed by one for its samples.
    has_samples: bool,
    objects: Abbreviations<'a>,
    files: Abbreviations<'a>,
    functions: Abbreviations<'a>,
}

impl<W: Write> Writer<'_, W> {
    /// Each reader insists on some of this order. Qt Creator stops at a line that it does not know,
    /// such as `event:` or `thread:`.
    fn header(&mut self) -> io::Result<()> {
        let Part { thread, graph, profile, options } = self.part;
        let out = &mut self.out;
        // The reader knows by this whether recursion is counted once.
        let is_ours =
            profile.graph.as_ref().is_none_or(|it| it.recursion == Recursion::CountedOnce);
        let origin = if is_ours { "" } else { " (converted)" };
        writeln!(out, "# callgrind format\nversion: 1\ncreator: rprof{origin}")?;
        writeln!(out, "pid: {}", options.pid)?;
        let command = profile.run.command.join(" ");
        writeln!(out, "cmd: {}", plain(if command.trim().is_empty() { "???" } else { &command }))?;
        writeln!(out, "part: {}", options.part)?;
        if let Some(thread) = thread {
            writeln!(out, "thread: {thread}")?;
        }
        writeln!(out, "desc: Trigger: {}", plain(&options.trigger))?;
        if let Some(original) = &profile.graph {
            original.notes.iter().try_for_each(|note| writeln!(out, "desc: {}", plain(note)))?;
        } else {
            let basis = graph.basis.filter(|&basis| basis != Basis::None);
            let counts = if basis.is_some() { "estimates or lower bounds" } else { "lower bounds" };
            write!(out, "desc: Sampled: call counts are {counts}")?;
            let lead = if profile.status.calls_missed {
                "also for the counted "
            } else {
                "but exact for "
            };
            for (index, name) in graph.counted.iter().enumerate() {
                write!(out, ", {}{name}", if index == 0 { lead } else { "" })?;
            }
            writeln!(out)?;
            match basis.map(rprof_text::events::basis) {
                Some(basis) => {
                    writeln!(out, "desc: Branch records: counts are estimated by {basis}")?
                }
                None if options.jumps && graph.basis.is_some() => {
                    writeln!(
                        out,
                        "desc: Branch records: jump counts are only those that were seen"
                    )?;
                }
                None => {}
            }
        }
        if let Some(origin) = &options.origin {
            writeln!(out, "desc: {}", plain(&origin.to_string()))?;
        }
        let mut columns = column_names(&graph.events, self.has_samples);
        if options.for_qt_creator {
            writeln!(out, "desc: {}", letters::abbreviate(&mut columns))?;
        }
        writeln!(out, "positions: {}line", if options.instructions { "instr " } else { "" })?;
        writeln!(out, "events: {}", columns.join(" "))?;
        write!(out, "summary:")?;
        self.costs(&graph.total)
    }

    fn function(&mut self, id: NodeId, node: &Node) -> io::Result<()> {
        writeln!(self.out)?;
        self.object("ob", node.library)?;
        self.file("fl", node.file)?;
        self.name("fn", id)?;
        if let Some(first) = self.first_line(node)
            && node.positions.first().is_none_or(|(position, _)| *position != first)
        {
            self.position(&first)?;
            self.costs(&vec![Cost::default(); node.inclusive.len()])?;
        }
        let mut file = node.file;
        let mut calls = node.calls.iter().peekable();
        let mut jumps = node.jumps.iter().peekable();
        for (position, costs) in &node.positions {
            let wanted = position.source.file.or(node.file);
            if wanted != file {
                self.file(if wanted == node.file { "fe" } else { "fi" }, wanted)?;
                file = wanted;
            }
            self.position(position)?;
            self.costs(costs)?;
            while let Some(call) = calls.next_if(|call| call.position == *position) {
                self.call(id, call)?;
            }
            while let Some(jump) = jumps.next_if(|jump| jump.position == *position) {
                self.jump(file, jump)?;
            }
        }
        Ok(())
    }

    /// Qt Creator shows a function's cost on the first line that the file has of it. With addresses
    /// there is none to give, since KCachegrind would move that instruction to this line.
    fn first_line(&self, node: &Node) -> Option<Position> {
        let source = SourceLine { file: node.file, line: node.line };
        (node.line > 0 && !self.part.options.instructions)
            .then_some(Position { source, address: 0 })
    }

    fn call(&mut self, caller: NodeId, call: &Call) -> io::Result<()> {
        let callee = &self.part.graph.nodes[call.callee];
        self.object("cob", callee.library)?;
        self.file("cfi", callee.file)?;
        self.name("cfn", call.callee)?;
        // With a count of 0, callgrind_annotate takes the cost for the caller's own.
        write!(self.out, "calls={} ", call.count.clamp(1, LARGEST))?;
        let mut positions = callee.positions.iter().map(|&(position, _)| position);
        let entry = positions.find(|position| position.source.file == callee.file);
        self.position(&self.first_line(callee).or(entry).unwrap_or_default())?;
        writeln!(self.out)?;
        self.position(&call.position)?;
        // gprof2dot fails an assertion on a cycle with calls that cost nothing, as repeated calls
        // in recursion do. One nanosecond or cycle keeps it going, and changes no percentage.
        let mut costs = call.costs.clone();
        if let (Some(cost), Some(total)) = (costs.first_mut(), self.part.graph.total.first())
            && call.callee != caller
            && total.samples > 0
            && total.weight / total.samples >= FINE_GRAINED
        {
            cost.weight = cost.weight.max(1);
        }
        self.costs(&costs)
    }

    /// KCachegrind reads the counts as Callgrind writes them: the taken ones first, and a slash.
    /// gprof2dot fails on `jfn=`, so a target in inlined code is given only by its position.
    fn jump(&mut self, file: Option<FileId>, jump: &NodeJump) -> io::Result<()> {
        if jump.target.source.file.is_some_and(|target| Some(target) != file) {
            self.file("jfi", jump.target.source.file)?;
        }
        let taken = jump.taken.min(LARGEST);
        match jump.executed {
            Some(executed) => write!(self.out, "jcnd={taken}/{} ", executed.min(LARGEST))?,
            None => write!(self.out, "jump={taken} ")?,
        }
        for position in [&jump.target, &jump.position] {
            self.position(position)?;
            writeln!(self.out)?;
        }
        Ok(())
    }

    fn position(&mut self, position: &Position) -> io::Result<()> {
        if self.part.options.instructions {
            write!(self.out, "{:#x} ", position.address)?;
        }
        write!(self.out, "{}", position.source.line)
    }

    /// Ends the line with the columns of [`column_names`].
    fn costs(&mut self, costs: &[Cost]) -> io::Result<()> {
        for cost in costs {
            write!(self.out, " {}", cost.weight.min(LARGEST))?;
        }
        if self.has_samples {
            write!(self.out, " {}", costs.first().map_or(0, |cost| cost.samples.min(LARGEST)))?;
        }
        writeln!(self.out)
    }

    fn object(&mut self, key: &str, library: Option<LibraryId>) -> io::Result<()> {
        let libraries = &self.part.profile.libraries;
        self.objects.write(&mut self.out, key, library.map(|id| (id.index(), &*libraries[id].path)))
    }

    fn file(&mut self, key: &str, file: Option<FileId>) -> io::Result<()> {
        let files = &self.part.profile.files;
        self.files.write(&mut self.out, key, file.map(|id| (id.index(), &*files[id])))
    }

    fn name(&mut self, key: &str, node: NodeId) -> io::Result<()> {
        let name = &self.part.graph.nodes[node].name;
        self.functions.write(&mut self.out, key, Some((node.index(), name)))
    }
}

/// A column for each event, such as `cpuClockNs`, and one for the samples of a single event. The
/// format allows only letters and digits, with a letter first.
fn column_names(events: &[Event], has_samples: bool) -> Vec<String> {
    let names = events.iter().map(|event| {
        let mut words = event.name.split(|c: char| !c.is_ascii_alphanumeric());
        let mut name = words.next().unwrap_or_default().to_owned();
        for (initial, rest) in words.filter_map(|word| word.split_at_checked(1)) {
            name += &(initial.to_uppercase() + rest);
        }
        let start = if name.starts_with(char::is_alphabetic) { "" } else { "event" };
        let unit = if event.unit == Unit::Nanoseconds { "Ns" } else { "" };
        format!("{start}{name}{unit}")
    });
    let samples = has_samples.then(|| "Samples".to_owned());
    let mut taken = FxHashSet::default();
    let unique = |(column, mut name): (usize, String)| {
        while !taken.insert(name.clone()) {
            name += &(column + 1).to_string();
        }
        name
    };
    names.chain(samples).enumerate().map(unique).collect()
}

#[cfg(test)]
mod tests {
    use rprof_profile::Profile;
    use rprof_profile::analysis::{Code, Filter, Inlining, Selection};
    use rprof_profile::testing;

    use crate::callgrind::{Exporter, Options};

    fn text(profile: &Profile, options: &Options) -> String {
        let code = Code::new(profile, Inlining::Shown);
        let selection = Selection::new(&code, &Filter::default());
        let mut out = Vec::new();
        Exporter::new(&selection, options, &|_| None).merged().write(&mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_whole_file() {
        let profile = testing::profile("main:2 3 \n main:3;leaf:10@libm.so 6");
        let expected = "\
# callgrind format
version: 1
creator: rprof
pid: 42
cmd: app
part: 1
desc: Trigger: Program termination
desc: Sampled: call counts are lower bounds
positions: instr line
events: cpuClockNs Samples
summary: 9000000 9

ob=(1) /lib/app
fl=(1) /src/app.c
fn=(1) main
0x1000 2 3000000 3
0x1010 3 0 0
cob=(2) /lib/libm.so
cfi=(2) /src/libm.so.c
cfn=(2) leaf
calls=1 0x1020 10
0x1010 3 6000000 6

ob=(2)
fl=(2)
fn=(2)
0x1020 10 6000000 6

totals: 9000000 9
";
        assert_eq!(text(&profile, &Options::new(42)), expected);
    }

    #[test]
    fn a_dump_with_several_events_and_no_addresses() {
        let profile =
            testing::profile("main:2 1 \n event 1:u \n main:2 2 \n event 1/u \n main:2 3");
        let trigger = "dump\nnow".to_owned();
        let text =
            text(&profile, &Options { part: 7, trigger, instructions: false, ..Options::new(1) });
        assert!(text.contains("part: 7\ndesc: Trigger: dump\\nnow\n"));
        assert!(text.contains("positions: line\nevents: cpuClockNs event1U event1U3\n"));
        assert!(text.contains("fn=(1) main\n2 1000000 2000000 3000000\n"));
    }

    #[test]
    fn lines_of_an_included_file_are_marked() {
        let mut profile = testing::profile("main:2 1 \n main:90 1");
        profile.locations[1].file = Some(profile.files.push("/src/cases.inc".to_owned()));
        let text = text(&profile, &Options { instructions: false, ..Options::new(1) });
        assert!(text.contains("main\n2 1000000 1\nfi=(2) /src/cases.inc\n90 1000000 1\n"));
    }

    #[test]
    fn a_function_begins_with_its_first_line() {
        let mut profile = testing::profile("main:12;leaf:5 1");
        (profile.functions[0].line, profile.functions[1].line) = (10, 5);
        let text = text(&profile, &Options { instructions: false, ..Options::new(1) });
        assert!(text.contains("fn=(1) main\n10 0 0\n12 0 0\n"), "{text}");
        assert!(text.contains("fn=(2)\n5 1000000 1\n\n"), "{text}");
    }

    #[test]
    fn qt_creators_events_are_letters_that_read_back_as_names() {
        let profile = testing::profile("main:2 1");
        let short = text(&profile, &Options { for_qt_creator: true, ..Options::new(1) });
        assert!(short.contains("\nevents: T S\n"), "{short}");
        let events = |text: &str| crate::callgrind::read(text.as_bytes()).unwrap().profile.events;
        assert_eq!(events(&short), events(&text(&profile, &Options::new(1))));
    }

    #[test]
    fn a_profile_without_events_still_has_a_column() {
        let text = text(&Profile::default(), &Options::new(1));
        assert!(text.ends_with("events: Samples\nsummary: 0\n\ntotals: 0\n"));
    }
}
