//! Callgrind's profile format. It is written in a shape on which KCachegrind, `callgrind_annotate`,
//! gprof2dot and Qt Creator agree.

mod call_instruction;
mod letters;
mod origin;
mod reader;
mod siblings;
mod writer;

use std::io::{self, Write};

use rprof_profile::analysis::{CallGraph, Selection, Separation, StackTree};
use rprof_profile::{FrameId, FrameKind, IndexVec, Library, LibraryId, Profile, Sample, Thread};
pub use rprof_unwind::Image;
use rustc_hash::FxHashMap;

pub use self::origin::Origin;
pub use self::reader::{Error, Fault, Loaded, read};
pub use self::siblings::Siblings;

/// What a file says of itself, and how finely it divides costs.
#[derive(Clone, Debug)]
pub struct Options {
    /// KCachegrind sends its requests for a dump to this process.
    pub pid: u32,
    /// The number of this dump, from 1.
    pub part: u32,
    /// What caused it.
    pub trigger: String,
    /// Whether positions have instruction addresses as well as lines.
    pub instructions: bool,
    /// Whether to write the jumps that branch records have.
    pub jumps: bool,
    pub separation: Separation,
    /// Whether each event is named by one letter.
    pub for_qt_creator: bool,
    pub origin: Option<Origin>,
}

impl Options {
    /// For the whole of a finished recording.
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            part: 1,
            trigger: "Program termination".to_owned(),
            instructions: true,
            jumps: false,
            separation: Separation::default(),
            for_qt_creator: false,
            origin: None,
        }
    }
}

/// Finds the very binary that was recorded as a library, if it is at hand.
pub type FindImage<'f> = &'f dyn Fn(&Library) -> Option<Box<dyn Image>>;

/// One self-contained file, ready to be written.
pub struct Part<'a> {
    /// The thread's serial number, from 1, if threads are separate.
    pub thread: Option<u32>,
    graph: CallGraph,
    profile: &'a Profile,
    options: &'a Options,
}

impl Part<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writer::write(out, self)
    }
}

/// Turns selected samples into [`Part`]s.
pub struct Exporter<'a> {
    selection: &'a Selection<'a>,
    options: &'a Options,
    find_image: FindImage<'a>,
    /// The outer `None` is for a library that has not been looked for.
    images: IndexVec<LibraryId, Option<Option<Box<dyn Image>>>>,
}

impl<'a> Exporter<'a> {
    pub fn new(
        selection: &'a Selection<'a>,
        options: &'a Options,
        find_image: FindImage<'a>,
    ) -> Self {
        let images = selection.code().profile().libraries.iter().map(|_| None).collect();
        Self { selection, options, find_image, images }
    }

    /// All threads and processes together.
    pub fn merged(mut self) -> Part<'a> {
        self.part(&self.selection.tree(), self.selection.samples().map(|(_, sample)| sample), None)
    }

    /// A part for each thread that has samples. Threads are numbered in the order in which the
    /// recording met them, so that each keeps its number from one dump to the next.
    pub fn by_thread(mut self) -> impl Iterator<Item = Part<'a>> {
        let threads = &self.selection.code().profile().threads;
        let mut serials = FxHashMap::default();
        for thread in threads {
            let next = serials.len() as u32 + 1;
            serials.entry((thread.pid, thread.tid)).or_insert(next);
        }
        let serial_of = move |thread: &Thread| serials[&(thread.pid, thread.tid)];
        let mut samples: FxHashMap<u32, Vec<Sample>> = FxHashMap::default();
        for (_, sample) in self.selection.samples() {
            samples.entry(serial_of(&threads[sample.thread])).or_default().push(sample);
        }
        self.selection.trees_by(serial_of).map(move |(serial, stacks)| {
            self.part(&stacks, samples.remove(&serial).into_iter().flatten(), Some(serial))
        })
    }

    fn part(
        &mut self,
        stacks: &StackTree,
        samples: impl Iterator<Item = Sample>,
        thread: Option<u32>,
    ) -> Part<'a> {
        let (profile, options) = (self.selection.code().profile(), self.options);
        let address = |frame| self.address(frame);
        let graph = CallGraph::with_proven_calls(
            stacks,
            samples,
            options.jumps,
            &options.separation,
            address,
        );
        Part { thread, graph, profile, options }
    }

    /// Always the start of an instruction: KCachegrind drops cost at any other address.
    fn address(&mut self, frame: FrameId) -> u64 {
        let profile = self.selection.code().profile();
        let frame = profile.frames[frame];
        if !self.options.instructions {
            return 0;
        }
        if frame.kind != FrameKind::Return {
            return frame.address;
        }
        let library = &profile.libraries[frame.library];
        let find = || {
            (self.find_image)(library).or_else(|| {
                log::debug!(
                    "{:?} is not at hand, so its calls keep their return addresses",
                    library.path
                );
                None
            })
        };
        let image = self.images[frame.library].get_or_insert_with(find).as_deref();
        let call = image.and_then(|image| {
            let code = image.code_around(frame.lookup_address())?;
            call_instruction::before(frame.address, code, image.word_size())
        });
        call.unwrap_or(frame.address)
    }
}
