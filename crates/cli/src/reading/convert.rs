//! `rprof convert`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ArgAction;
use clap::builder::BoolishValueParser;
use rprof_convert::callgrind::{Exporter, Image, Options};
use rprof_convert::folded;
use rprof_profile::analysis::{Depth, Pattern, Selection, Separation};
use rprof_profile::{Library, Profile};

use super::namesakes::Namesakes;
use super::{filter, input, output, warn};

/// Write a recording in another format
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,

    /// The file to write, or - for standard output [default: callgrind.out.PID, or - for --folded]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Write a Callgrind file for each thread, or begin each folded stack with its thread
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(default_value = "no", default_missing_value = "yes")]
    separate_threads: bool,

    /// Tell the calls of all functions, or of one, apart by N callers [default: 0]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth, conflicts_with = "folded")]
    separate_callers: Vec<(u32, Option<Pattern>)>,

    /// Tell N levels of recursion apart, in all functions or in one [default: 2]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth, conflicts_with = "folded")]
    separate_recs: Vec<(u32, Option<Pattern>)>,

    /// Write instruction addresses as well as lines
    #[arg(long, value_name = "yes|no", default_value = "yes", conflicts_with = "folded")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    dump_instr: bool,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Format {
    /// For KCachegrind, callgrind_annotate, gprof2dot and Qt Creator
    #[arg(long)]
    callgrind: bool,

    /// A line for each stack, for flame graph tools
    #[arg(long)]
    folded: bool,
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
    pub fn run(self) -> Result<()> {
        let mut profile = self.input.load()?;
        let base = (self.output.clone())
            .unwrap_or_else(|| format!("callgrind.out.{}", self.pid(&profile)).into());
        let mut namesakes = Namesakes::of(&base);
        if self.format.callgrind && self.input.part.is_empty() {
            namesakes.leave_out_dumps(&mut profile);
        }
        let code = self.filter.code(&profile);
        let selection = self.filter.select(&code)?;
        rprof_view::quality::warnings(&profile).iter().for_each(warn);
        if self.format.callgrind {
            self.callgrind(&selection, &base, namesakes)
        } else {
            self.folded(&selection)
        }
    }

    fn folded(&self, selection: &Selection) -> Result<()> {
        if let [first, _, ..] = *selection.events() {
            let name = &selection.code().profile().events[first].name;
            warn(format!(
                "folded stacks hold one event; this is {name}, and --event picks another"
            ));
        }
        let path = self.output.as_deref().unwrap_or(Path::new("-"));
        output::write(path, self.input.path(), |out| {
            folded::write(out, selection, self.separate_threads)
        })
    }

    fn callgrind(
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
            output::write(base, input, |out| exporter.merged().write(out))?;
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
            instructions: self.dump_instr,
            separation: Separation {
                recursion: apply(recursion, &self.separate_recs),
                callers: apply(callers, &self.separate_callers),
            },
            ..whole
        }
    }
}
