//! A function that ends by jumping to another leaves the stack before its call is over. The
//! instruction that called it still tells that the call is in progress.

use std::collections::HashMap;

use rprof_address::LinkAddress;
use rprof_profile::analysis::Pattern;
use rprof_unwind::Image;

use super::functions::{FunctionSites, is_named, name_forms};
use crate::Binary;
use crate::elf::plt::{Callee, Plt};

/// The opcode of a direct call, which four bytes of displacement follow.
pub(super) const CALL: u8 = 0xe8;

/// The return address and the callee's name for each direct call, in the executable segment that
/// holds `address`, of one of `functions` or of a function of another library that matches.
///
/// Bytes that only look like such a call are among them. Nothing ever returns to those.
pub fn find_calls<'f>(
    binary: &Binary,
    address: LinkAddress,
    functions: impl Iterator<Item = &'f FunctionSites>,
    patterns: &[Pattern],
) -> Vec<(LinkAddress, String)> {
    let Some(code) = binary.code_around(address.0) else { return Vec::new() };
    let entries = functions.flat_map(|it| it.entries.iter().map(|&entry| (entry, it.name.clone())));
    let mut names: HashMap<u64, Option<String>> =
        entries.map(|(entry, name)| (entry, Some(name))).collect();
    let plt = Plt::new(binary);
    let call = |start: usize| {
        let displacement = i32::from_le_bytes(*code.bytes[start + 1..].first_chunk()?);
        let end = code.address.wrapping_add(start as u64 + 5);
        let target = end.wrapping_add_signed(displacement.into());
        if binary.is_in_plt(target) {
            names.entry(target).or_insert_with(|| {
                let Callee::Named(symbol) = plt.callee(target)? else { return None };
                let names = name_forms(&String::from_utf8_lossy(&symbol));
                patterns.iter().any(|pattern| is_named(pattern, &names)).then(|| names[0].clone())
            });
        }
        Some((LinkAddress(end), names.get(&target)?.clone()?))
    };
    memchr::memchr_iter(CALL, code.bytes).filter_map(call).collect()
}
