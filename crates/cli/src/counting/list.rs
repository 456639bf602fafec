//! `rprof list`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use rprof_profile::analysis::Pattern;
use rprof_sampler::live::can_count;
use rprof_sampler::spec::{self, Family, Listed, Machine};

use crate::messages::say;

/// Show the events that this machine has, for -e
#[derive(clap::Args)]
pub struct Args {
    /// Show only a kind (hw, sw, cache, pmu, tracepoint, tool), or the names that hold this text
    #[arg(value_name = "KIND|TEXT")]
    filters: Vec<String>,
}

/// What each family is called in the list, and on the command line.
fn words(family: Family) -> (&'static str, &'static [&'static str]) {
    match family {
        Family::Hardware => ("Hardware event", &["hw", "hardware"]),
        Family::Software => ("Software event", &["sw", "software"]),
        Family::Tool => ("Tool event", &["tool"]),
        Family::Cache => ("Hardware cache event", &["cache", "hwcache"]),
        Family::Pmu => ("Kernel PMU event", &["pmu"]),
        Family::Tracepoint => ("Tracepoint event", &["tracepoint"]),
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let machine = Machine::default();
        let mut listed = machine.list();
        let families: Vec<_> = listed.iter().flat_map(|it| words(it.family).1).collect();
        let matches = |listed: &Listed, filter: &String| {
            if families.contains(&&filter.as_str()) {
                return words(listed.family).1.contains(&filter.as_str());
            }
            let pattern = Pattern::from(format!("*{}*", filter.to_lowercase()).as_str());
            listed.names.iter().any(|name| pattern.matches(&name.to_lowercase()))
        };
        listed.retain(|it| self.filters.is_empty() || self.filters.iter().any(|f| matches(it, f)));

        // These have names everywhere, so only the kernel can tell.
        let is_generic = |it: &Listed| matches!(it.family, Family::Hardware | Family::Cache);
        let asked_for_hardware = listed.iter().any(is_generic);
        listed.retain(|it| !is_generic(it) || can_count(&spec::generic(&it.names[0])));

        let mut out = BufWriter::new(io::stdout().lock());
        let mut line = |names: &str, kind: &str| writeln!(out, "  {names:<50} [{kind}]");
        listed.iter().try_for_each(|it| line(&it.names.join(" OR "), words(it.family).0))?;
        if self.filters.is_empty() {
            for (pmu, terms) in machine.formats() {
                line(&format!("{pmu}/{}=N/", terms.join("=N,")), "Raw event descriptor")?;
            }
            line("rNNN", "Raw hardware event descriptor")?;
            line("mem:ADDRESS[/LENGTH][:ACCESS]", "Hardware breakpoint")?;
        }
        out.flush()?;

        let lacks_hardware = asked_for_hardware && !can_count(&spec::generic("cycles"));
        if lacks_hardware {
            say("this machine has no hardware counters, or you may not use them");
        }
        if !machine.shows_tracepoints() && (self.filters.is_empty() || listed.is_empty()) {
            say("tracepoints are not listed: /sys/kernel/tracing is not mounted, or is root's");
        }
        ensure!(!listed.is_empty() || lacks_hardware, "no event matches");
        Ok(())
    }
}
