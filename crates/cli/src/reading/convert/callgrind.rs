//! `rprof convert --callgrind`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rprof_convert::callgrind::Options;
use rprof_profile::Profile;
use rprof_profile::analysis::Selection;

use super::Args;
use crate::callgrind_files::Detail;
use crate::messages::{progress, say, warn};
use crate::reading::output;
use crate::reading::sibling_files::SiblingFiles;

const OTHER_FORMATS: [&str; 6] = ["html", "flamegraph", "dot", "pprof", "firefox", "folded"];

#[derive(clap::Args)]
#[command(next_help_heading = "With --callgrind")]
#[command(mut_group("Detail", |group| group.conflicts_with_all(OTHER_FORMATS)))]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    detail: Detail,
}

impl Args {
    pub(super) fn write_callgrind(&self, mut profile: Profile) -> Result<()> {
        let base = (self.output.clone())
            .unwrap_or_else(|| format!("callgrind.out.{}", self.pid(&profile)).into());
        let mut sibling_files = SiblingFiles::of(&base);
        if self.input.part.is_empty() {
            sibling_files.leave_out_dumps(&mut profile);
        }
        let code = self.filter.code(&profile);
        self.write_parts(&self.select(&code)?, &base, sibling_files)
    }

    fn write_parts(
        &self,
        selection: &Selection,
        base: &Path,
        mut sibling_files: SiblingFiles,
    ) -> Result<()> {
        let options = self.callgrind_options(selection);
        if options.jumps {
            rprof_text::quality::why_no_jumps(selection.code().profile())
                .into_iter()
                .for_each(warn);
        }
        let finder = self.input.finder();
        let input = self.input.path();

        let mut threads = 0;
        if self.separate_threads {
            let is_stream =
                base == Path::new("-") || fs::metadata(base).is_ok_and(|f| !f.is_file());
            ensure!(!is_stream, "--separate-threads writes several files, so -o must name one");
            rprof_callgrind::export(selection, &options, &finder, true, |part| {
                let path = rprof_callgrind::part_path(base, &part);
                sibling_files.expect(&path);
                threads += 1;
                output::write(&path, input, |out| part.write(out))
            })?;
            // As with Callgrind, this one stays empty: opening it loads all the others.
            output::write(base, input, |_| Ok(()))?;
        } else {
            let write = || {
                rprof_callgrind::export(selection, &options, &finder, false, |part| {
                    output::write(base, input, |out| part.write(out))
                })
            };
            if base == "-" { write()? } else { progress::during("converting", write)? }
        }
        if base != Path::new("-") {
            let threads = match threads {
                0 => String::new(),
                1 => " and a file for its one thread".to_owned(),
                count => format!(" and a file for each of {count} threads"),
            };
            say(format_args!("wrote {}{threads}", base.display()));
            sibling_files.warn();
        }
        Ok(())
    }

    fn pid(&self, profile: &Profile) -> u32 {
        (self.filter.only_pid())
            .or(profile.run.pids.first().copied())
            .or(profile.threads.first().map(|thread| thread.pid))
            .unwrap_or(0)
    }

    fn callgrind_options(&self, selection: &Selection) -> Options {
        let profile = selection.code().profile();
        let whole = self.callgrind.detail.options(self.pid(profile));
        // Several parts go by the last of them.
        let part =
            self.input.part.iter().copied().max().unwrap_or(profile.dumps().count() as u32 + 1);
        let dump = profile.dumps().nth(part as usize - 1);
        Options {
            part,
            trigger: dump.map_or(whole.trigger, |(_, trigger)| trigger.to_owned()),
            ..whole
        }
    }
}
