//! `rprof script`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail, ensure};
use rprof_profile::analysis::{Code, Site, SourceLine};
use rprof_profile::{FrameId, IndexVec, LibraryKind, Profile, Root, Sample, Unwinding};
use rprof_text::plain;

use crate::reading::{filter, input};

/// Print every sample with its stack, as `perf script` does
#[derive(clap::Args)]
pub struct Args {
    /// What to print, of comm, pid, tid, time, period, event, ip, sym, dso and srcline. With + or
    /// - before each, they change the default, which has all but pid and srcline
    #[arg(short = 'F', long, value_name = "FIELDS", value_parser = fields)]
    #[arg(allow_hyphen_values = true, default_value = "+ip", hide_default_value = true)]
    fields: Fields,

    /// Print one line for each sample, without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print at most this many frames of a stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Print times with nine decimals
    #[arg(long)]
    ns: bool,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Fields {
    comm: bool,
    pid: bool,
    tid: bool,
    time: bool,
    period: bool,
    event: bool,
    ip: bool,
    sym: bool,
    dso: bool,
    srcline: bool,
}

fn fields(list: &str) -> Result<Fields> {
    const USUAL: &str = "comm,tid,time,period,event,ip,sym,dso";
    // perf can have a list for each type of event.
    let list = list.split_once(':').map_or(list, |(_, list)| list);
    let is_change = |word: &str| word.starts_with(['+', '-']);
    let changes = list.split(',').filter(|word| is_change(word)).count();
    ensure!(changes == 0 || list.split(',').all(is_change), "put + or - before all fields or none");
    let mut chosen = if changes > 0 { fields(USUAL)? } else { Fields::default() };
    for word in list.split(',') {
        *match word.trim_start_matches(['+', '-']) {
            "comm" => &mut chosen.comm,
            "pid" => &mut chosen.pid,
            "tid" => &mut chosen.tid,
            "time" => &mut chosen.time,
            "period" => &mut chosen.period,
            "event" => &mut chosen.event,
            "ip" => &mut chosen.ip,
            "sym" => &mut chosen.sym,
            "dso" => &mut chosen.dso,
            "srcline" => &mut chosen.srcline,
            // The usual recipes for flame graphs ask for these, and their readers do without.
            "symoff" | "cpu" | "trace" => continue,
            other => bail!("there is no field {other:?}; there are {USUAL},pid,srcline"),
        } = !word.starts_with('-');
    }
    Ok(chosen)
}

impl Args {
    pub fn run(self) -> Result<()> {
        let profile = self.input.load()?;
        ensure!(profile.graph.is_none(), "a Callgrind file has no samples to print");
        let code = self.filter.code(&profile);
        let selection = self.filter.select(&code)?;
        let mut printer = Printer {
            code: &code,
            has_stacks: profile.run.unwinding != Unwinding::None && !self.hide_call_graph,
            event_width: profile.events.iter().map(|it| it.name.len()).max().unwrap_or(0),
            lines: vec![Vec::new(); profile.frames.len()].into(),
            args: &self,
        };
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        selection.samples().try_for_each(|(_, sample)| printer.sample(&mut out, &sample))?;
        Ok(out.flush()?)
    }
}

struct Printer<'a> {
    args: &'a Args,
    code: &'a Code<'a>,
    has_stacks: bool,
    event_width: usize,
    /// The text of each function at a frame, innermost first, once it has been needed.
    lines: IndexVec<FrameId, Vec<String>>,
}

impl Printer<'_> {
    fn sample(&mut self, out: &mut impl Write, sample: &Sample) -> io::Result<()> {
        let profile = self.code.profile();
        self.heading(out, profile, sample)?;
        if !self.args.fields.ip {
            return writeln!(out);
        }
        let (start, mut room) = match self.has_stacks {
            true => ("\t", self.args.max_stack.unwrap_or(usize::MAX)),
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
        let made_up = match profile.stacks.root(sample.stack) {
            Root::Truncated(_) => Some("[truncated]"),
            _ => profile.stacks.get(sample.stack).is_none().then_some("[unknown]"),
        };
        if let Some(name) = made_up.filter(|_| room > 0) {
            write!(out, "{start}{}", self.line(0, name, "[unknown]", None))?;
        }
        if self.has_stacks { writeln!(out) } else { Ok(()) }
    }

    fn heading(&self, out: &mut impl Write, profile: &Profile, sample: &Sample) -> io::Result<()> {
        let (fields, thread) = (self.args.fields, &profile.threads[sample.thread]);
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
            let time = profile.run.clock_start.saturating_add(sample.time);
            let (seconds, nanoseconds) = (time / 1_000_000_000, time % 1_000_000_000);
            match self.args.ns {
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
        let (fields, mut line) = (self.args.fields, format!("{address:>16x}"));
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
