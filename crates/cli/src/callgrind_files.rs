//! The flags for Callgrind files that `convert` and a recording's dumps share.

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use rprof_convert::callgrind::Options;
use rprof_profile::analysis::{Depth, Pattern, Separation};

/// How finely a file divides costs.
#[derive(clap::Args, Clone)]
pub struct Detail {
    /// Tell the calls of all functions, or of one, apart by N callers [default: 0]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth)]
    separate_callers: Vec<(u32, Option<Pattern>)>,

    /// Tell N levels of recursion apart, in all functions or in one [default: 2]
    #[arg(long, value_name = "N[=FUNCTION]", value_parser = depth)]
    separate_recs: Vec<(u32, Option<Pattern>)>,

    /// Write instruction addresses as well as lines [default: yes, but no with --tool=callgrind]
    #[arg(long, value_name = "yes|no")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub dump_instr: Option<bool>,

    /// Write how often each jump is taken, from the CPU's branch records [default: no]
    #[arg(long, alias = "trace-jump", value_name = "yes|no")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    collect_jumps: Option<bool>,
}

impl Detail {
    /// For the whole of a finished recording.
    pub fn options(&self, pid: u32) -> Options {
        let Separation { recursion, callers } = Separation::default();
        Options {
            instructions: self.dump_instr.unwrap_or(true),
            jumps: self.collect_jumps == Some(true),
            separation: Separation {
                recursion: apply(recursion, &self.separate_recs),
                callers: apply(callers, &self.separate_callers),
            },
            ..Options::new(pid)
        }
    }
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
