//! What a call says of the next frame: which functions ran between them and left by a tail call, and
//! which of several folded functions it entered.
//!
//! The instruction before a return address names the function that was called. If the next frame is
//! in another, that one jumped away, and its jumps are followed for as long as only one function
//! can have come next. That needs no debug information.

mod call_site;
mod code;
mod describe;
mod eh_frame;
mod instructions;
mod register;
mod route;
mod seen;
mod target;
#[cfg(test)]
mod tests;

pub use self::call_site::{CallSite, CallSiteReader, Callee};
pub(crate) use self::seen::Calls;
