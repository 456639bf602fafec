//! The few commands of bpf(2) that rprof needs.

pub mod assembler;
mod attr;
mod map;
mod printer;
mod program;
mod ringbuf;
pub mod uprobes;

pub use map::BpfMap;
pub use printer::SymbolPrinter;
pub use program::load_for_samples;
pub use ringbuf::{BpfRingBuf, RecordRef};
