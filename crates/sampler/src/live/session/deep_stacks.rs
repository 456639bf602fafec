//! Runs the BPF program for deep stacks only in targets that need it, and that it does not harm.

use rprof_profile::Record;

use super::Session;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    NotYet,
    On,
    /// It cannot be had or was given up, or else it is on events that cannot be replaced.
    Settled,
}

impl Session {
    pub(super) fn steer_copying(&mut self) {
        let deep = &mut self.host.deep;
        self.copying = match self.copying {
            Copying::NotYet if deep.wants_copies() => match deep.start_copying() {
                Ok(()) => Copying::On,
                Err(_) => Copying::Settled,
            },
            // While the target is in a BPF call of its own, the kernel runs no program for a sample,
            // and drops the sample.
            Copying::On if self.sampling.drops_samples() => {
                deep.stop_copying();
                self.sampling.demand_replacement();
                Copying::Settled
            }
            _ => return,
        };
        if self.copying == Copying::On {
            self.sampling.demand_replacement();
            self.run.deep_stacks = true;
            self.output.write(Record::Run(self.run.clone()));
        }
    }
}
