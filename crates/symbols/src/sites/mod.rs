//! Finds the instructions at which a breakpoint can see a call begin or end, or a program make a
//! request of Callgrind. All addresses are link-time addresses.

mod calls;
mod functions;
mod futex;
mod non_local_exits;
mod references;
mod requests;

use iced_x86::{Decoder, DecoderOptions};
use rprof_unwind::Image;

pub use calls::find_calls;
pub(crate) use functions::name_forms;
pub use functions::{FunctionSites, find_functions, find_symbol};
pub use futex::find_futex_wakes;
pub use non_local_exits::{BEGIN_CATCH, NonLocalExits, find_non_local_exits};
pub use references::find_references;
pub use requests::{Operand, Request, RequestSite, constant_text, find_requests};

use crate::Binary;

/// Reads instructions from `address` to the end of its segment.
fn decoder_at(binary: &Binary, address: u64) -> Option<Decoder<'_>> {
    let code = binary.code_around(address)?;
    let bytes = &code.bytes[(address - code.address) as usize..];
    let bitness = 8 * binary.word_size().bytes() as u32;
    Some(Decoder::with_ip(bitness, bytes, address, DecoderOptions::NONE))
}
