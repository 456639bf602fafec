//! Callgrind's controls over a running recording: `--dump-before`, `--toggle-collect` and the other
//! triggers, the macros of `valgrind/callgrind.h`, dump files, and `callgrind_control`.
//!
//! [`Session`] is the whole interface. It wraps the sampler's session, which knows none of this.
//!
//! | Module | Its job |
//! |---|---|
//! | `rules` | What the user asked for |
//! | `triggers` | Which samples count and where parts end, from stacks and the hits of probes |
//! | `controller` | Plugs those into the sampler, and keeps their probes in step with the target |
//! | `dumps` | Writes each part as a file |
//! | `remote` | Serves `rprof control` and `vgdb` |

mod controller;
mod dumps;
mod error;
mod messages;
mod remote;
mod rules;
mod session;
mod triggers;

pub use dumps::{DumpFiles, FileName, FileNameError, export, part_path};
pub use error::Error;
pub use remote::vgdb::stand_in_if_asked;
pub use rules::{Interval, Role, Rules};
pub use session::{Finished, Session, Settings};
