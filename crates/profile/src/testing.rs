//! Profiles written out as text, for tests. Other crates get them with the `testing` feature.

use rustc_hash::FxHashMap;

use crate::{
    CallCount, Event, EventId, FileId, Frame, FrameId, FrameKind, Function, FunctionId, Library,
    LibraryId, LibraryKind, Location, LocationId, NameQuality, Profile, Rate, Record, Root, Sample,
    StackInterner, Thread, ThreadId, Truncation, Unit, WAITING,
};

/// The weight of a sample: one millisecond.
pub const PERIOD: u64 = 1_000_000;

/// Builds a profile from lines such as `main:3;+helper;memcpy@libc.so 5`: a stack, root first, and
/// a number of samples. Each line takes one second.
///
/// | Frame | Meaning |
/// |---|---|
/// | `f:3@lib` | line 3 of `f`, in `/lib/lib` and `/src/lib.c`; by default line 1, in `app` |
/// | `+f` | `f`, inlined into the frame before it |
/// | `?` | an address without a name |
/// | `...`, `~` | first in a stack that is cut, or unchecked |
///
/// A line `thread PID TID NAME` or `event NAME` applies to the stacks after it, and
/// `calls main;f 7` gives an exact count.
///
/// # Panics
/// If a line has another form.
pub fn profile(text: &str) -> Profile {
    let mut builder = Builder::default();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["thread", pid, tid, name] => builder.add_thread(number(pid), number(tid), name),
            ["event", name] => _ = builder.profile.events.push(event(name, Unit::Count)),
            ["calls", stack, count] => builder.add_calls(stack, number(count)),
            [stack, count] => builder.add_sample(stack, number(count)),
            [count] => builder.add_sample("", number(count)),
            _ => panic!("`{line}` is not a stack and a count"),
        }
    }
    let mut profile = builder.profile;
    profile.apply(Record::Stacks(builder.stacks.take_new())).expect("the frames are defined");
    profile.run.command = vec!["app".to_owned()];
    profile.run.pids = profile.threads.iter().take(1).map(|thread| thread.pid).collect();
    profile.run.stack_copy = 64 * 1024;
    profile.status.finished = true;
    profile
}

/// It is sampled every [`PERIOD`].
pub fn event(name: &str, unit: Unit) -> Event {
    Event { name: name.to_owned(), unit, rate: Rate::Period(PERIOD), user_only: false, cpus: None }
}

fn number(text: &str) -> u32 {
    text.parse().expect("a number")
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    stacks: StackInterner,
    frames: FxHashMap<(Vec<String>, FrameKind), FrameId>,
}

impl Builder {
    fn add_thread(&mut self, pid: u32, tid: u32, name: &str) {
        let main = self.profile.threads.iter().find(|thread| thread.pid == pid);
        let process = main.map_or(name, |thread| &thread.name).to_owned();
        self.profile.threads.push(Thread { pid, tid, name: name.to_owned(), process });
    }

    fn add_sample(&mut self, text: &str, count: u32) {
        if self.profile.threads.is_empty() {
            self.add_thread(100, 100, "app");
        }
        if self.profile.events.is_empty() {
            self.profile.events.push(event("cpu-clock", Unit::Nanoseconds));
        }
        let words: Vec<&str> = text.split_terminator(';').collect();
        let (root, words) = match &words[..] {
            ["...", rest @ ..] => (Root::Truncated(Truncation::TooDeep), rest),
            ["~", rest @ ..] => (Root::Unchecked, rest),
            all => (Root::Whole, all),
        };
        let mut stack = root.stack();
        let mut frames = words.chunk_by(|_, next| next.starts_with('+')).peekable();
        while let Some(words) = frames.next() {
            let kind = frames.peek().map_or(FrameKind::Interrupted, |_| FrameKind::Return);
            let frame = self.frame(words, kind);
            stack = self.stacks.intern(stack, frame);
        }
        self.profile.samples.push(Sample {
            time: self.profile.status.duration,
            weight: u64::from(count) * PERIOD,
            count,
            stack,
            thread: ThreadId::new(self.profile.threads.len() - 1),
            event: EventId::new(self.profile.events.len() - 1),
            parallelism: 0,
            is_wait: self.profile.events.last().is_some_and(|event| event.name == WAITING),
        });
        self.profile.status.duration += 1_000_000_000;
    }

    fn add_calls(&mut self, stack: &str, count: u32) {
        self.add_sample(stack, 1);
        let Sample { time, stack, thread, .. } =
            self.profile.samples.edit(Vec::pop).expect("it was added");
        self.profile.calls.push(CallCount {
            time,
            count: count.into(),
            stack,
            thread,
            costs: None,
        });
    }

    fn frame(&mut self, words: &[&str], kind: FrameKind) -> FrameId {
        let key = (words.iter().map(|&word| word.to_owned()).collect(), kind);
        if let Some(&frame) = self.frames.get(&key) {
            return frame;
        }
        let library = self.library(words[0].split_once('@').map_or("app", |(_, name)| name));
        let named = words.iter().filter(|word| !word.starts_with('?'));
        let location = named.fold(None, |outer, word| Some(self.location(word, library, outer)));
        let address = 0x1000 + 0x10 * self.profile.frames.len() as u64;
        let frame = self.profile.frames.push(Frame { library, address, kind });
        self.profile.frame_locations.push(location);
        self.frames.insert(key, frame);
        frame
    }

    fn library(&mut self, name: &str) -> LibraryId {
        let mut library = Library::new(format!("/lib/{name}"), LibraryKind::Binary, None);
        library.names = NameQuality::DebugInfo;
        self.profile.libraries.position(|known| *known == library).unwrap_or_else(|| {
            self.profile.files.push(format!("/src/{name}.c"));
            self.profile.libraries.push(library)
        })
    }

    fn location(
        &mut self,
        word: &str,
        library: LibraryId,
        inlined_into: Option<LocationId>,
    ) -> LocationId {
        let word = word.trim_start_matches('+').split('@').next().unwrap_or_default();
        let (name, line) = word.split_once(':').unwrap_or((word, "1"));
        let file = Some(FileId::new(library.index()));
        let function =
            Function { library, symbol: Some(name.to_owned()), file, line: 0, address: None };
        let functions = &mut self.profile.functions;
        let function: FunctionId = functions
            .position(|known| *known == function)
            .unwrap_or_else(|| functions.push(function));
        self.profile.locations.push(Location { function, file, line: number(line), inlined_into })
    }
}
