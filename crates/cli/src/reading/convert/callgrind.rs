//! `rprof convert --callgrind`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use rprof_convert::callgrind::{Exporter, Image, Options};
use rprof_profile::analysis::{Depth, Pattern, Selection, Separation};
use rprof_profile::{Library, Profile};

use super::Args;
use crate::reading::namesakes::Namesakes;
use crate::reading::{output, progress};

#[derive(clap::Args)]
#[group(id = "callgrind_flags", conflicts_with_all = ["html", "flamegraph", "dot", "pprof", "firefox", "folded"])]
#[command(next_help_heading = "With --callgrind")]
pub struct Flags {
    /// Tell the calls of all functions, or of one, apart by N callers [default: 0]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth)]
    separate_callers: Vec<(u32, Option<Pattern>)>,

    /// Tell N levels of recursion apart, in all functions or in one [default: 2]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth)]
    separate_recs: Vec<(u32, Option<Pattern>)>,

    /// Write instruction addresses as well as lines
    #[arg(long, value_name = "yes|no", default_value = "yes")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    dump_instr: bool,
}

fn depth(text: &str) -> Result<(u32, Option<Pattern>), String> {
    let (number, function) =
        text.split_once('=').map_or((text, None), |(n, f)| (n, Some(f.into())));
    Ok((number.parse().map_err(|_| format!("`{number}` is not a whole number"))?, function))
}

fn apply(mut depth: Depth, flags: &[(u32, Option<Pattern>)]) -> Depth {
    for (number, function) in flags.iter().cloned() {
        match function {
            Some(function) => depth.by_function.push((function, number)),
            None => depth.default = number,
        }
    }
    depth
}

impl Args {
    pub(super) fn write_callgrind(&self, mut profile: Profile) -> Result<()> {
        let base = (self.output.clone())
            .unwrap_or_else(|| format!("callgrind.out.{}", self.pid(&profile)).into());
        let mut namesakes = Namesakes::of(&base);
        if self.input.part.is_empty() {
            namesakes.leave_out_dumps(&mut profile);
        }
        let code = self.filter.code(&profile);
        self.write_parts(&self.select(&code)?, &base, namesakes)
    }

    fn write_parts(
        &self,
        selection: &Selection,
        base: &Path,
        mut namesakes: Namesakes,
    ) -> Result<()> {
        let options = self.callgrind_options(selection);
        let finder = self.input.finder();
        let find_image =
            |library: &Library| Some(Box::new(finder.binary(library)?) as Box<dyn Image>);
        let exporter = Exporter::new(selection, &options, &find_image);
        let input = self.input.path();

        let mut threads = 0;
        if self.separate_threads {
            let is_stream =
                base == Path::new("-") || fs::metadata(base).is_ok_and(|f| !f.is_file());
            ensure!(!is_stream, "--separate-threads writes several files, so -o must name one");
            for part in exporter.by_thread() {
                let mut path = base.to_owned();
                path.as_mut_os_string().push(format!("-{:02}", part.thread.unwrap_or_default()));
                output::write(&path, input, |out| part.write(out))?;
                namesakes.expect(&path);
                threads += 1;
            }
            // As with Callgrind, this one stays empty: opening it loads all the others.
            output::write(base, input, |_| Ok(()))?;
        } else {
            let write = || output::write(base, input, |out| exporter.merged().write(out));
            if base == "-" { write()? } else { progress::during("converting", write)? }
        }
        if base != Path::new("-") {
            let threads = match threads {
                0 => String::new(),
                1 => " and a file for its one thread".to_owned(),
                count => format!(" and a file for each of {count} threads"),
            };
            eprintln!("rprof: wrote {}{threads}", base.display());
            namesakes.warn();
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
        let whole = Options::new(self.pid(profile));
        // Several parts go by the last of them.
        let part =
            self.input.part.iter().copied().max().unwrap_or(profile.dumps().count() as u32 + 1);
        let dump = profile.dumps().nth(part as usize - 1);
        let Separation { recursion, callers } = Separation::default();
        Options {
            part,
            trigger: dump.map_or(whole.trigger, |(_, trigger)| trigger.to_owned()),
            instructions: self.callgrind.dump_instr,
            separation: Separation {
                recursion: apply(recursion, &self.callgrind.separate_recs),
                callers: apply(callers, &self.callgrind.separate_callers),
            },
            ..whole
        }
    }
}
