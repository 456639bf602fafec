//! The commands that read a profile, checked with the real readers of their output.

mod annotate;
mod callgrind;
mod calls;
mod convert;
mod hot_lines;
mod live;
mod readers;
mod report;
mod terminal;

use std::fs::File;

use rprof_profile::testing;
use rprof_profile::{Names, Profile, Record, file};

use crate::support::Scratch;

/// A directory whose `rprof.data` holds these stacks.
pub fn recorded(stacks: &str) -> Scratch {
    saved(&testing::profile(stacks))
}

pub fn saved(profile: &Profile) -> Scratch {
    let named = profile.frame_locations.iter_enumerated();
    let names = Names {
        files: profile.files.raw.clone(),
        functions: profile.functions.raw.clone(),
        locations: profile.locations.raw.clone(),
        frames: named.filter_map(|(frame, location)| Some((frame, (*location)?))).collect(),
        libraries: profile.libraries.iter_enumerated().map(|(id, lib)| (id, lib.names)).collect(),
        ..Names::default()
    };
    let scratch = Scratch::new();
    let mut writer = file::Writer::new(File::create(scratch.path("rprof.data")).unwrap()).unwrap();
    for record in [
        Record::Run(profile.run.clone()),
        Record::Events(profile.events.raw.clone()),
        Record::Threads(profile.threads.raw.clone()),
        Record::Libraries(profile.libraries.raw.clone()),
        Record::Frames(profile.frames.raw.clone()),
        Record::Stacks(profile.stacks.iter().map(|(_, stack)| stack).collect()),
        Record::Samples(profile.samples.iter().collect()),
        Record::Calls(profile.calls.clone()),
        Record::Names(names),
        Record::Status(profile.status.clone()),
    ] {
        writer.write(&record).unwrap();
    }
    scratch
}

/// Names that would end a line, a field or a frame, or that look like the syntax around them.
pub const HOSTILE: [&str; 8] = [
    "a\nfn=(1) forged\n1 999999999",
    "\x1b[2J\x1b]0;title\x07\u{9b}\r",
    "(7) x",
    "(anonymous namespace)::f",
    "semi;colon 5",
    "\"quoted\" \\ <script>",
    "größe 名前",
    "  ",
];

/// `main` calls a function with each hostile name for one sample. Every other text is hostile too.
pub fn hostile() -> Profile {
    let stacks: String = (0..HOSTILE.len()).map(|n| format!("main;f{n}@lib{n} 1\n")).collect();
    let mut profile = testing::profile(&stacks);
    for (n, name) in HOSTILE.into_iter().enumerate() {
        profile.functions[n + 1].symbol = Some(name.to_owned());
        profile.libraries[n + 1].path = name.to_owned();
        profile.files[n + 1] = name.to_owned();
    }
    let all = HOSTILE.concat();
    profile.run.command = vec![all.clone()];
    profile.events[0].name = all.clone();
    (profile.threads[0].name, profile.threads[0].process) = (all.clone(), all);
    profile
}

pub fn has_controls(text: &str) -> bool {
    text.contains(|character: char| character.is_control() && character != '\n')
}
