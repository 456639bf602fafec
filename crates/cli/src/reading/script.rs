//! `rprof script`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, bail, ensure};
use rprof_convert::perf_script::{self, Fields, Options};

use super::{filter, input};

/// Print every sample with its stack, as `perf script` does
#[derive(clap::Args)]
pub struct Args {
    /// What to print, of comm, pid, tid, time, period, event, ip, sym, dso, srcline and brstack.
    /// With + or - before each, they change the default, which lacks pid, srcline and brstack
    #[arg(short = 'F', long, value_name = "FIELDS", value_parser = fields)]
    #[arg(allow_hyphen_values = true, default_value = "+ip", hide_default_value = true)]
    fields: Fields,

    /// Print one line for each sample, without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print at most this many frames of a stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Print times with nine decimals
    #[arg(long)]
    ns: bool,

    #[command(flatten)]
    input: input::Args,

    #[command(flatten)]
    filter: filter::Args,
}

fn fields(list: &str) -> Result<Fields> {
    const USUAL: &str = "comm,tid,time,period,event,ip,sym,dso";
    // perf can have a list for each type of event.
    let list = list.split_once(':').map_or(list, |(_, list)| list);
    let is_change = |word: &str| word.starts_with(['+', '-']);
    let changes = list.split(',').filter(|word| is_change(word)).count();
    ensure!(changes == 0 || list.split(',').all(is_change), "put + or - before all fields or none");
    let mut chosen = if changes > 0 { fields(USUAL)? } else { Fields::default() };
    for word in list.split(',') {
        *match word.trim_start_matches(['+', '-']) {
            "comm" => &mut chosen.comm,
            "pid" => &mut chosen.pid,
            "tid" => &mut chosen.tid,
            "time" => &mut chosen.time,
            "period" => &mut chosen.period,
            "event" => &mut chosen.event,
            "ip" => &mut chosen.ip,
            "sym" => &mut chosen.sym,
            "dso" => &mut chosen.dso,
            "srcline" => &mut chosen.srcline,
            "brstack" => &mut chosen.brstack,
            // The usual recipes for flame graphs ask for these, and their readers do without.
            "symoff" | "cpu" | "trace" => continue,
            other => bail!("there is no field {other:?}; there are {USUAL},pid,srcline,brstack"),
        } = !word.starts_with('-');
    }
    Ok(chosen)
}

impl Args {
    pub fn run(self) -> Result<()> {
        let profile = self.input.load()?;
        ensure!(profile.graph.is_none(), "a Callgrind file has no samples to print");
        let code = self.filter.code(&profile);
        let selection = self.filter.select(&code)?;
        let Self { fields, hide_call_graph, max_stack, ns: nanoseconds, .. } = self;
        let options = Options { fields, hide_call_graph, max_stack, nanoseconds };
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        perf_script::write(&mut out, &selection, options)?;
        Ok(out.flush()?)
    }
}
