//! Which kernel the addresses are from, and so which list of symbols fits them.

use std::path::PathBuf;

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use rprof_profile::BuildId;

use super::kallsyms::Kallsyms;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum KernelOrigin {
    #[default]
    Running,
    /// `anchor` is a symbol, such as `_text`, and the address that it had then. It is 0 if the
    /// recorder was not allowed to see it.
    Recorded {
        build_id: BuildId,
        anchor: Option<(String, u64)>,
    },
    Unknown,
}

impl KernelOrigin {
    /// The kernel's symbols, and what to add to an address to find it among them. A kernel is
    /// loaded at another address with each boot.
    pub(super) fn symbols(&self) -> Option<(Kallsyms, u64)> {
        const RUNNING: &str = "/proc/kallsyms";
        let open =
            |path| Kallsyms::open(path).and_then(|mut it| it.shows_addresses().then_some(it));
        let (build_id, anchor) = match self {
            KernelOrigin::Running => return Some((open(RUNNING.into())?, 0)),
            KernelOrigin::Recorded { build_id, anchor } => (build_id, anchor),
            KernelOrigin::Unknown => return None,
        };
        let in_cache =
            |home: PathBuf| home.join(format!(".debug/[kernel.kallsyms]/{build_id}/kallsyms"));
        let running = (running_build_id().as_ref() == Some(build_id)).then(|| RUNNING.into());
        let mut symbols =
            std::env::home_dir().map(in_cache).into_iter().chain(running).find_map(open)?;
        let shift = match anchor {
            Some((_, 0)) => return None,
            Some((name, then)) => symbols.address_of_marker(name)?.wrapping_sub(*then),
            None => 0,
        };
        Some((symbols, shift))
    }
}

fn running_build_id() -> Option<BuildId> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    crate::elf::build_id(
        NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &notes).ok()?,
    )
}
