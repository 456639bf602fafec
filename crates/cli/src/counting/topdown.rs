//! `--topdown`, of `stat` and `record`.

use anyhow::{Context, Result};
use rprof_sampler::live::{Options, SystemWide, Target};
use rprof_sampler::spec::{self, EventSpec, Machine, Purpose};

#[derive(clap::Args, Clone, Copy)]
pub struct TopdownFlag {
    /// Tell how the CPU's slots are spent: retiring, bad speculation, front end or back end
    #[arg(long = "topdown")]
    pub is_given: bool,
}

impl TopdownFlag {
    /// The events to count.
    pub fn counted(self, target: &Target) -> Result<Vec<EventSpec>> {
        let purpose = match target {
            Target::SystemWide { wide: SystemWide { cpus: None, cgroup: None }, .. } => {
                Purpose::CountingWholeCores
            }
            _ => Purpose::Counting,
        };
        self.events(purpose, target)
    }

    /// Adds the events to sample, after the one that measures cost.
    pub fn add_to(self, options: &mut Options, target: &Target) -> Result<()> {
        if self.is_given && options.events.is_empty() && !options.off_cpu {
            options.events.push(spec::generic("cycles"));
        }
        options.events.extend(self.events(Purpose::Sampling, target)?);
        Ok(())
    }

    fn events(self, purpose: Purpose, target: &Target) -> Result<Vec<EventSpec>> {
        if !self.is_given {
            return Ok(Vec::new());
        }
        let cpus = match target {
            Target::SystemWide { wide, .. } => wide.cpus.as_deref(),
            _ => None,
        };
        Machine::default().topdown(purpose, cpus).context("cannot use --topdown")
    }
}
