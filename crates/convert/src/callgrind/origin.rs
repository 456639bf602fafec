//! The note by which a dump leads to the recording that has its stacks.

use std::fmt;
use std::path::Path;

use rprof_profile::{Profile, Scope};

/// The samples of a recording that a file was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The name of the recording, which is in the same folder.
    pub name: String,
    /// Its `clock_start`, which tells it from a later recording of that name.
    pub run: u64,
    /// As the recording numbers them, across all processes.
    pub part: u32,
    /// Unless the file has all processes.
    pub pid: Option<u32>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recording: {} (run {}, part {}", self.name, self.run, self.part)?;
        self.pid.iter().try_for_each(|pid| write!(f, ", pid {pid}"))?;
        f.write_str(")")
    }
}

impl Origin {
    /// Of a profile that was read from a Callgrind file.
    pub fn of(dump: &Profile) -> Option<Origin> {
        dump.graph.as_ref()?.notes.iter().find_map(|note| Origin::parse(note))
    }

    fn parse(note: &str) -> Option<Origin> {
        let text = note.strip_prefix("Recording: ")?.strip_suffix(')')?;
        let (name, numbers) = text.rsplit_once(" (")?;
        let field = |key| numbers.split(", ").find_map(|field| field.strip_prefix(key));
        Some(Origin {
            name: Path::new(name).file_name()?.to_str()?.to_owned(),
            run: field("run ")?.parse().ok()?,
            part: field("part ")?.parse().ok()?,
            pid: field("pid ").and_then(|pid| pid.parse().ok()),
        })
    }

    /// The samples of `recording` that `dump` was made from. It is `None` unless their costs are
    /// those of `dump`, which may have one thread or several parts.
    pub fn select(&self, mut recording: Profile, dump: &Profile) -> Option<Profile> {
        recording.keep_part_of(self.part, self.pid.map_or(Scope::All, Scope::Process));
        (first_total(&recording) == first_total(dump)).then_some(recording)
    }
}

fn first_total(profile: &Profile) -> u128 {
    profile.samples.iter().filter(|it| it.event == 0).map(|it| u128::from(it.weight)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_reads_back_and_leads_to_no_other_folder() {
        for pid in [None, Some(7)] {
            let origin = Origin { name: "a (b), part 9".into(), run: 1 << 40, part: 2, pid };
            assert_eq!(Origin::parse(&origin.to_string()), Some(origin));
        }
        assert_eq!(Origin::parse("Recording: /etc/x (run 1, part 1)").unwrap().name, "x");
        assert_eq!(Origin::parse("Recording: .. (run 1, part 1)"), None);
    }
}
