//! The flags that say how costs and names are spelled.

use rprof_view::{Notation, Scale};

/// For output that goes to a file or a pager.
const DEFAULT_WIDTH: usize = 120;

#[derive(clap::Args)]
#[group(id = "notation_flags")]
pub struct Args {
    /// Show shares of everything, time and counts, or shares of the caller
    #[arg(long, value_name = "HOW", default_value = "relative")]
    cost: Cost,

    /// Leave template arguments and parameters out of names
    #[arg(long)]
    short_names: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cost {
    Relative,
    Absolute,
    Parent,
}

/// The columns that a line of text may take.
pub fn width() -> usize {
    rprof_view::terminal_width().unwrap_or(DEFAULT_WIDTH)
}

impl Args {
    pub fn resolve(&self) -> Notation {
        let scale = match self.cost {
            Cost::Relative => Scale::Relative,
            Cost::Absolute => Scale::Absolute,
            Cost::Parent => Scale::Parent,
        };
        Notation { scale, short_names: self.short_names, readable_names: false }
    }
}
