//! Walks stacks on other threads, before the recorder comes to their samples. The recorder uses such a
//! walk only if the process still has the same code by then, so the result is the same as without.

use rprof_address::{LinkAddress, RuntimeAddress};
use rprof_profile::Unwinding;
use rprof_unwind::{AddressSpace, End, Module, Piece, Walker};

use super::address_spaces::{Libraries, LibraryTable, Processes, Regions};
use super::stack::walker_for;
use super::{Hooks, Recorder};
use crate::{RawSample, WalkedStack};

/// What the processes have mapped, as far as the recorder has come.
#[derive(Clone, Copy)]
pub struct MappedCode<'r> {
    processes: &'r Processes,
    libraries: &'r Libraries,
}

impl<H: Hooks> Recorder<H> {
    pub fn mapped_code(&self) -> MappedCode<'_> {
        MappedCode { processes: &self.spaces.processes, libraries: &self.spaces.libraries }
    }
}

/// For one thread.
pub struct Unwinder {
    walker: Walker,
    /// Its own clones, since a walk adds to a module's rules.
    modules: LibraryTable<Module>,
    /// See [`Libraries::batch`].
    batch: u64,
}

impl Unwinder {
    pub fn new(unwinding: Unwinding) -> Self {
        Self { walker: walker_for(unwinding), modules: LibraryTable::default(), batch: 0 }
    }

    /// Follows the recorder, which at each flush closes unused files and forgets generated code.
    pub fn refresh(&mut self, MappedCode { libraries, .. }: MappedCode) {
        if std::mem::replace(&mut self.batch, libraries.batch) != libraries.batch {
            self.modules.remove_if(|index, it| it.is_generated() || !libraries.is_open(index));
        }
    }

    /// `None` if the walk takes more than the sample and the files that are open.
    pub fn walk(
        &mut self,
        pid: u32,
        sample: &RawSample,
        code: MappedCode,
    ) -> Option<WalkedStack<'_>> {
        let user = sample.user.as_ref().filter(|_| !sample.is_precise)?;
        let (regions, libraries) = (&code.processes.get(pid)?.regions, code.libraries);
        let mut space =
            ClonedModules { regions, libraries, modules: &mut self.modules, lacks_file: false };
        let copy = Piece { address: user.registers.sp(), bytes: user.stack };
        let end = self.walker.walk(&user.registers, &[copy], &mut space);
        (end == End::Outermost && !space.lacks_file)
            .then(|| WalkedStack { generation: regions.generation, frames: self.walker.frames() })
    }
}

struct ClonedModules<'a> {
    regions: &'a Regions,
    libraries: &'a Libraries,
    modules: &'a mut LibraryTable<Module>,
    /// The walk came to a library that the recorder may yet open.
    lacks_file: bool,
}

impl AddressSpace for ClonedModules<'_> {
    fn module_at(&mut self, address: RuntimeAddress) -> Option<(&mut Module, LinkAddress)> {
        let region = self.regions.at(address)?;
        if self.modules.get(region.library).is_none() {
            let module = self.libraries.open_module(region.library);
            self.lacks_file |= module.is_none();
            self.modules.insert(region.library, module?.clone());
        }
        Some((self.modules.get_mut(region.library)?, region.bias.link(address)))
    }
}
