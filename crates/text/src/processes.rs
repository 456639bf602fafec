//! Tells processes of one program apart by their arguments and directories.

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
    /// The known directories, each as its names from the last to the first.
    directories: BTreeSet<Vec<&'a str>>,
}

impl Uses<'_> {
    /// The shortest end of a directory that tells it from the others, if there are any.
    fn end_of(&self, directory: &str) -> Option<String> {
        let names = Vec::from_iter(directory.rsplit('/'));
        let before = self.directories.range(..names.clone()).next_back();
        let neighbours = before.into_iter().chain(self.directories.range(names.clone()..).nth(1));
        let shared =
            |other: &Vec<&str>| names.iter().zip(other).take_while(|(a, b)| a == b).count();
        let length = 1 + neighbours.map(shared).max().filter(|_| !directory.is_empty())?;
        let end = Vec::from_iter(names.into_iter().take(length).rev()).join("/");
        Some(if end.is_empty() { "/".to_owned() } else { end })
    }
}

impl<'a> Commands<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut programs: BTreeMap<_, Uses> = BTreeMap::new();
        for Process { command, directory, .. } in profile.processes.values() {
            let Some((program, arguments)) = command.split_first() else { continue };
            let uses = programs.entry(program.as_str()).or_default();
            uses.directories
                .extend((!directory.is_empty()).then(|| directory.rsplit('/').collect()));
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

    /// A process's arguments, without those that most others of its program have too, after its
    /// directory if others have another. It is safe to print.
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
        let place = uses.end_of(&process.directory).map(|end| format!("(in {end})"));
        let all = place.as_deref().into_iter().chain(title).chain(words);
        plain(Vec::from_iter(all).join(" ").trim()).into_owned()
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

    #[test]
    fn one_command_in_several_directories_has_the_end_of_each() {
        let mut profile = Profile::default();
        let uses = [
            ("cc", "/p/net"),
            ("cc", "/p/db/src"),
            ("cc", "/p/ui/src"),
            ("cc", ""),
            ("cc", "/"),
            ("ld", "/p"),
        ];
        for ((program, directory), pid) in uses.into_iter().zip(1..) {
            let (command, directory) = (vec![program.into(), "a".into()], directory.into());
            profile
                .processes
                .insert((pid, 0), Process { pid, command, directory, ..Process::default() });
        }
        let commands = Commands::of(&profile);
        let found = Vec::from_iter(profile.processes.values().map(|it| commands.arguments(it)));
        assert_eq!(found, ["(in net) a", "(in db/src) a", "(in ui/src) a", "a", "(in /) a", "a"]);
    }
}
