//! pprof's `profile.proto`, compressed with gzip.

mod message;

use std::borrow::Cow;
use std::io::{self, Write};

use rprof_profile::analysis::{Code, PseudoFrame, Selection, Site, StackCosts, SymbolId, plain};
use rprof_profile::batches::batches;
use rprof_profile::{FileId, Root, Thread, Unit};

use self::message::Message;
use crate::gzip::gzip;
use crate::line_tree::shown_sites;
use crate::table::Table;
use crate::varint::push_varint;

// The fields of `Profile`.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const TIME_NANOS: u64 = 9;
const DURATION_NANOS: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

/// These are the locations from 1 on, and the profile's frames follow.
const PSEUDO_FRAMES: [PseudoFrame; 3] =
    [PseudoFrame::Truncated, PseudoFrame::Unknown, PseudoFrame::Outside];

/// Writes a sample for each thread and stack. Its values are the number of samples, then the
/// weight in each selected event.
pub fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let code = selection.code();
    let mut writer = Writer { code, strings: Table::default(), functions: Table::default() };
    writer.string("");
    gzip(out, |out| {
        out.write_all(&writer.header(selection).0)?;
        let used = writer.samples(out, selection)?;
        out.write_all(&writer.mappings().0)?;
        out.write_all(&writer.locations(&used).0)?;
        out.write_all(&writer.functions().0)?;
        let add = |table: Message, text: &Cow<str>| table.bytes(STRING_TABLE, text.as_bytes());
        out.write_all(&writer.strings.rows().iter().fold(Message::default(), add).0)
    })
}

struct Writer<'a> {
    code: &'a Code<'a>,
    strings: Table<Cow<'a, str>>,
    /// A line has no file but its function's, so a function is listed for each of its files.
    functions: Table<(SymbolId, Option<FileId>)>,
}

impl<'a> Writer<'a> {
    fn string(&mut self, text: &'a str) -> u32 {
        self.strings.id(plain(text))
    }

    fn value_type(&mut self, name: &'a str, unit: Unit) -> Message {
        let unit = if unit == Unit::Nanoseconds { "nanoseconds" } else { "count" };
        Message::default().number(1, self.string(name)).number(2, self.string(unit))
    }

    fn header(&mut self, selection: &Selection) -> Message {
        let profile = self.code.profile();
        let command = self.strings.id(plain(&profile.run.command.join(" ")).into_owned().into());
        let mut header = Message::default()
            .number(COMMENT, command)
            .number(TIME_NANOS, int64(profile.run.started_at.saturating_mul(1_000_000_000)))
            .number(DURATION_NANOS, int64(profile.status.duration))
            .message(SAMPLE_TYPE, self.value_type("samples", Unit::Count));
        let events = selection.events().iter().map(|&id| &profile.events[id]);
        for event in events.clone() {
            header = header.message(SAMPLE_TYPE, self.value_type(&event.name, event.unit));
        }
        let Some((first, total)) = events.zip(selection.total()).next() else { return header };
        header
            .number(DEFAULT_SAMPLE_TYPE, self.string(&first.name))
            .message(PERIOD_TYPE, self.value_type(&first.name, first.unit))
            .number(PERIOD, int64(total.weight.checked_div(total.samples).unwrap_or(0)))
    }

    /// Returns whether each location was used, by id.
    fn samples(&mut self, out: &mut impl Write, selection: &Selection) -> io::Result<Vec<bool>> {
        let profile = self.code.profile();
        let labels: Vec<Message> = profile.threads.iter().map(|it| self.labels(it)).collect();
        let is_shown = profile.frames.indices().map(|id| !shown_sites(self.code, id).is_empty());
        let is_shown = Vec::from_iter(is_shown);
        let mut used = vec![false; 1 + PSEUDO_FRAMES.len() + profile.frames.len()];
        let (mut locations, mut values) = (Vec::new(), Vec::new());
        let (mut sample, mut field) = (Message::default(), Message::default());
        let rows = StackCosts::of(selection);
        let prefetch =
            |batch: &Vec<(_, _, _)>| profile.stacks.prefetch(batch.iter().map(|it| it.1));
        for (thread, stack, costs) in batches(rows.iter()).inspect(prefetch).flatten() {
            for buffer in [&mut locations, &mut values, &mut sample.0, &mut field.0] {
                buffer.clear();
            }
            let unknown = profile.stacks.get(stack).is_none().then_some(PseudoFrame::Unknown);
            let cut = matches!(profile.stacks.root(stack), Root::Truncated(_));
            let pseudo_frame = unknown.into_iter().chain(cut.then_some(PseudoFrame::Truncated));
            let frames = profile.stacks.frames(stack).filter(|&id| is_shown[id.index()]);
            let frames = frames.map(|id| PSEUDO_FRAMES.len() + id.index());
            let mut all = frames.chain(pseudo_frame.map(|it| it as usize));
            let innermost = all.next().unwrap_or(PseudoFrame::Outside as usize);
            for id in [innermost].into_iter().chain(all).map(|index| index + 1) {
                used[id] = true;
                push_varint(&mut locations, id as u64);
            }
            let count = costs.iter().fold(0, |sum, cost| cost.samples.saturating_add(sum));
            for value in [count].into_iter().chain(costs.iter().map(|cost| cost.weight)) {
                push_varint(&mut values, int64(value));
            }
            sample = sample.bytes(1, &locations).bytes(2, &values);
            sample.0.extend_from_slice(&labels[thread.index()].0);
            field = field.bytes(SAMPLE, &sample.0);
            out.write_all(&field.0)?;
        }
        Ok(used)
    }

    fn labels(&mut self, thread: &'a Thread) -> Message {
        let mut labels = Message::default();
        for (key, text) in [("process", &thread.process), ("thread", &thread.name)] {
            let label = Message::default().number(1, self.string(key));
            labels = labels.message(3, label.number(2, self.string(text)));
        }
        for (key, number) in [("pid", thread.pid), ("tid", thread.tid)] {
            let label = Message::default().number(1, self.string(key));
            labels = labels.message(3, label.number(3, number));
        }
        labels
    }

    fn mappings(&mut self) -> Message {
        let mut mappings = Message::default();
        let mut libraries = Vec::from_iter((1_u32..).zip(&self.code.profile().libraries));
        // pprof takes the first for the program.
        libraries.sort_by_key(|(_, it)| !it.path.starts_with('/') || it.name().contains(".so"));
        for (id, library) in libraries {
            let build_id = library.build_id.as_ref().map(ToString::to_string).unwrap_or_default();
            let mapping = Message::default()
                .number(1, id)
                // A mapping of all memory tells pprof that addresses are those of the file.
                .number(3, u64::MAX)
                .number(5, self.string(&library.path))
                .number(6, self.strings.id(build_id.into()));
            // It has functions, files, lines and inlined frames, so pprof looks for no others.
            let mapping = (7..=10).fold(mapping, |mapping, field| mapping.number(field, true));
            mappings = mappings.message(MAPPING, mapping);
        }
        mappings
    }

    fn locations(&mut self, used: &[bool]) -> Message {
        let code = self.code;
        let pseudo_frame =
            PSEUDO_FRAMES.map(|it| std::slice::from_ref(code.site(it.sites().start)));
        let real = code.profile().frames.indices().map(|frame| code.sites_at(frame));
        let all = (1..).zip(pseudo_frame.into_iter().chain(real)).filter(|&(id, _)| used[id]);
        all.fold(Message::default(), |locations, (id, sites)| {
            locations.message(LOCATION, self.location(sites).number(1, id as u64))
        })
    }

    fn location(&mut self, sites: &[Site]) -> Message {
        let mut location = Message::default();
        if let Some(frame) = sites[0].frame.map(|id| self.code.profile().frames[id]) {
            location = location.number(2, frame.library.raw() + 1);
            location = location.number(3, frame.lookup_address());
        }
        for site in sites.iter().rev() {
            let function = self.functions.id((site.symbol, site.source.file)) + 1;
            let line = Message::default().number(1, function).number(2, site.source.line);
            location = location.message(4, line);
        }
        location
    }

    fn functions(&mut self) -> Message {
        let code = self.code;
        let mut functions = Message::default();
        for (id, (symbol, file)) in (1_u32..).zip(std::mem::take(&mut self.functions).into_rows()) {
            let name = &code.label(symbol).name;
            // pprof rewrites a name that equals its system name, dropping what is in brackets.
            let system_name = code.function(symbol).and_then(|it| it.symbol.as_deref());
            let system_name = system_name.filter(|system_name| plain(system_name) != *name);
            let function = Message::default()
                .number(1, id)
                .number(2, self.string(name))
                .number(3, self.string(system_name.unwrap_or_default()))
                .number(4, self.string(file.map_or("", |file| &code.profile().files[file])));
            functions = functions.message(FUNCTION, function);
        }
        functions
    }
}

/// The format's numbers are signed.
fn int64(number: u64) -> u64 {
    number.min(i64::MAX as u64)
}
