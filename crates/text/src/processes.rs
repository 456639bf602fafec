//! Tells processes of one program apart by their arguments.

use std::collections::{BTreeMap, BTreeSet};

use rprof_profile::{Process, Profile, Thread};

use crate::plain;

/// The command lines of a profile, by program.
pub struct Commands<'a>(BTreeMap<&'a str, Uses<'a>>);

#[derive(Default)]
struct Uses<'a> {
    distinct: BTreeSet<&'a [String]>,
    /// In how many of those each word is.
    words: BTreeMap<&'a str, usize>,
}

impl<'a> Commands<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut programs: BTreeMap<_, Uses> = BTreeMap::new();
        for (program, arguments) in
            profile.processes.values().filter_map(|it| it.command.split_first())
        {
            let uses = programs.entry(program.as_str()).or_default();
            if uses.distinct.insert(arguments) {
                let words = BTreeSet::from_iter(arguments.iter().map(String::as_str));
                words.into_iter().for_each(|word| *uses.words.entry(word).or_default() += 1);
            }
        }
        Self(programs)
    }

    /// Such as `42:cc1 main.c`. It is safe to print.
    pub fn describe(&self, profile: &Profile, pid: u32, name: &str) -> String {
        if pid == Thread::NONE && profile.weighting.is_some() {
            return plain(name).into_owned();
        }
        let arguments = profile.process(pid).map(|it| self.arguments(it)).unwrap_or_default();
        format!("{pid}:{} {arguments}", plain(name)).trim_end().to_owned()
    }

    /// A process's arguments, without those that most others of its program have too. It is safe to print.
    pub fn arguments(&self, process: &Process) -> String {
        let Some((program, arguments)) = process.command.split_first() else {
            return String::new();
        };
        let (uses, mut seen) = (&self.0[program.as_str()], BTreeSet::new());
        let mut words = Vec::from_iter(arguments.iter().map(String::as_str));
        words.retain(|&word| 2 * uses.words[word] <= uses.distinct.len() && seen.insert(word));
        if words.is_empty() {
            words.extend(arguments.iter().map(String::as_str));
        }
        // A server puts what it is doing in the place of its name.
        let title = Some(program.as_str()).filter(|it| it.contains(' ') && !it.starts_with('/'));
        plain(Vec::from_iter(title.into_iter().chain(words)).join(" ").trim()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_most_have_in_common_is_left_out() {
        let lines = [
            "cc|-O2|a.c|-dumpbase|a.c",
            "cc|-O2|b.c|-dumpbase|b.c",
            "cc|-O2|-g|c\n.c",
            "ld|-o|app",
            "db: idle",
            "",
        ];
        let mut profile = Profile::default();
        for (line, pid) in lines.into_iter().zip(1..) {
            let command = line.split_terminator('|').map(str::to_owned).collect();
            profile.processes.insert((pid, 0), Process { pid, command, ..Process::default() });
        }
        let commands = Commands::of(&profile);
        let found = Vec::from_iter(profile.processes.values().map(|it| commands.arguments(it)));
        assert_eq!(found, ["a.c", "b.c", r"-g c\n.c", "-o app", "db: idle", ""]);
    }
}
