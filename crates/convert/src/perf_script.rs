//! Every sample with its stack, in the text of `perf script`.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};

use rprof_profile::analysis::{Code, Selection, Site, SourceLine};
use rprof_profile::{
    BranchStack, EventId, FrameId, IndexVec, LibraryKind, Prediction, Profile, Root, Sample,
    ThreadId, Unwinding,
};
use rprof_text::plain;

/// What is printed, by the names of `perf script -F`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    pub comm: bool,
    pub pid: bool,
    pub tid: bool,
    pub time: bool,
    pub period: bool,
    pub event: bool,
    pub ip: bool,
    pub sym: bool,
    pub dso: bool,
    pub srcline: bool,
    pub brstack: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub fields: Fields,
    /// One line for each sample, without its callers.
    pub hide_call_graph: bool,
    pub max_stack: Option<usize>,
    /// Times have nine decimals, and not six.
    pub nanoseconds: bool,
}

pub fn write(out: &mut impl Write, selection: &Selection, options: Options) -> io::Result<()> {
    let (code, profile) = (selection.code(), selection.code().profile());
    let mut printer = Printer {
        options,
        code,
        has_stacks: profile.run.unwinding != Unwinding::None && !options.hide_call_graph,
        event_width: profile.events.iter().map(|it| it.name.len()).max().unwrap_or(0),
        lines: vec![Vec::new(); profile.frames.len()].into(),
        branch_stacks: HashMap::new(),
    };
    for stack in profile.branch_stacks.iter().filter(|_| options.fields.brstack) {
        let key = (stack.thread, stack.event, stack.time);
        printer.branch_stacks.entry(key).or_default().push_back(stack);
    }
    selection.samples().try_for_each(|(_, sample)| printer.sample(out, &sample))
}

struct Printer<'a> {
    options: Options,
    code: &'a Code<'a>,
    has_stacks: bool,
    event_width: usize,
    /// The text of each function at a frame, innermost first, once it has been needed.
    lines: IndexVec<FrameId, Vec<String>>,
    /// Those that are yet to be printed, by what they share with their samples.
    branch_stacks: HashMap<(ThreadId, EventId, u64), VecDeque<&'a BranchStack>>,
}

impl Printer<'_> {
    fn sample(&mut self, out: &mut impl Write, sample: &Sample) -> io::Result<()> {
        let profile = self.code.profile();
        self.heading(out, profile, sample)?;
        if self.options.fields.brstack {
            self.branches(out, profile, sample)?;
        }
        if !self.options.fields.ip {
            return writeln!(out);
        }
        let (start, mut room) = match self.has_stacks {
            true => ("\t", self.options.max_stack.unwrap_or(usize::MAX)),
            false => (" ", 1),
        };
        if self.has_stacks {
            writeln!(out)?;
        }
        for frame in profile.stacks.frames(sample.stack).take(room) {
            if self.lines[frame].is_empty() {
                self.lines[frame] = self.describe(frame);
            }
            for line in self.lines[frame].iter().take(room) {
                out.write_all(start.as_bytes())?;
                out.write_all(line.as_bytes())?;
                room -= 1;
            }
        }
        let pseudo_frame = match profile.stacks.root(sample.stack) {
            Root::Truncated(_) => Some("[truncated]"),
            _ => profile.stacks.get(sample.stack).is_none().then_some("[unknown]"),
        };
        if let Some(name) = pseudo_frame.filter(|_| room > 0) {
            write!(out, "{start}{}", self.line(0, name, "[unknown]", None))?;
        }
        if self.has_stacks { writeln!(out) } else { Ok(()) }
    }

    fn heading(&self, out: &mut impl Write, profile: &Profile, sample: &Sample) -> io::Result<()> {
        let (fields, thread) = (self.options.fields, &profile.threads[sample.thread]);
        if fields.comm {
            let width = if self.has_stacks && fields.ip { 0 } else { 16 };
            write!(out, "{:>width$} ", plain(&thread.name))?;
        }
        // The kernel gives -1 for a thread that is gone.
        match (fields.pid, fields.tid, thread.pid as i32, thread.tid as i32) {
            (true, true, pid, tid) => write!(out, "{pid:>5}/{tid:<5} ")?,
            (true, false, id, _) | (false, true, _, id) => write!(out, "{id:>5} ")?,
            _ => {}
        }
        if fields.time {
            let time = profile.run.target_clock_start().saturating_add(sample.time);
            let (seconds, nanoseconds) = (time / 1_000_000_000, time % 1_000_000_000);
            match self.options.nanoseconds {
                true => write!(out, "{seconds:>5}.{nanoseconds:09}: ")?,
                false => write!(out, "{seconds:>5}.{:06}: ", nanoseconds / 1000)?,
            }
        }
        if fields.period {
            write!(out, "{:>10} ", sample.weight)?;
        }
        if fields.event {
            write!(out, "{:>1$}: ", plain(&profile.events[sample.event].name), self.event_width)?;
        }
        Ok(())
    }

    /// The first three of perf's fields for each: `FROM/TO/PREDICTION`.
    fn branches(
        &mut self,
        out: &mut impl Write,
        profile: &Profile,
        sample: &Sample,
    ) -> io::Result<()> {
        let stacks = self.branch_stacks.get_mut(&(sample.thread, sample.event, sample.time));
        let stack = stacks.filter(|_| sample.count > 0).and_then(VecDeque::pop_front);
        for branch in stack.iter().flat_map(|it| &it.branches).map(|&id| profile.branches[id]) {
            let [from, to] = [branch.from, branch.to].map(|frame| profile.frames[frame].address);
            let prediction = match branch.prediction {
                Prediction::Unknown => '-',
                Prediction::Predicted => 'P',
                Prediction::Mispredicted => 'M',
            };
            write!(out, " {from:#x}/{to:#x}/{prediction} ")?;
        }
        Ok(())
    }

    fn describe(&self, frame: FrameId) -> Vec<String> {
        let profile = self.code.profile();
        let (library, address) =
            (profile.frames[frame].library, profile.frames[frame].lookup_address());
        let library = &profile.libraries[library];
        // Readers of this format know the kernel by this name.
        let is_kernel = library.kind == LibraryKind::Kernel && library.path == "[kernel]";
        let path = plain(if is_kernel { "[kernel.kallsyms]" } else { &library.path });
        let describe = |site: &Site| {
            let has_name = profile.frame_locations[frame].is_some();
            let name = if has_name { self.code.bare_name(site.symbol) } else { "[unknown]" };
            self.line(
                address,
                name,
                if site.inlined { "inlined" } else { &path },
                Some(site.source),
            )
        };
        let sites = self.code.sites_at(frame);
        sites[..if self.has_stacks { sites.len() } else { 1 }].iter().rev().map(describe).collect()
    }

    fn line(&self, address: u64, name: &str, library: &str, source: Option<SourceLine>) -> String {
        let (fields, mut line) = (self.options.fields, format!("{address:>16x}"));
        if fields.sym {
            line.extend([" ", name]);
        }
        if fields.dso {
            line.extend([" (", library, ")"]);
        }
        if fields.srcline {
            let SourceLine { file, line: number } = source.unwrap_or_default();
            let path = file.map_or("??", |file| &self.code.profile().files[file]);
            line += &format!("\n  {}:{number}", plain(path.rsplit('/').next().unwrap_or(path)));
        }
        line + "\n"
    }
}
