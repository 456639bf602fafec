//! The flags for branch records. They keep perf's spelling.

use rprof_sampler::live::{BranchFilter, BranchRequest};

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct BranchFlags {
    /// Record the latest taken branches with each sample, for jumps, loops and estimated calls
    #[arg(short, long)]
    branch_any: bool,

    /// Record only these branches, such as any_call,u: any, any_call, any_ret, call, ind_call, ind_jmp, cond, u, k, save_type
    #[arg(short = 'j', long, value_name = "FILTERS", conflicts_with = "branch_any")]
    branch_filter: Option<BranchFilter>,
}

impl BranchFlags {
    pub fn resolve(&self, collects_jumps: bool) -> Option<BranchRequest> {
        let filter = self.branch_filter.or(self.branch_any.then_some(BranchFilter::ANY));
        filter.map(BranchRequest::Required).or(collects_jumps.then_some(BranchRequest::IfPossible))
    }
}
