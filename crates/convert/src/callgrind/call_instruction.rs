//! Stacks hold the address after a call. This finds the call.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use rprof_unwind::{Section, WordSize};

/// x86 cannot be read backwards: the byte before `call rax` may be the end of an operand, or a
/// prefix that makes it `call r8`. But decoding forwards from any byte falls into step with the
/// real instructions after a few of them.
const RUN_UP: usize = 128;

const LONGEST_INSTRUCTION: usize = 15;

/// The start of the call that returns to `address`, if there is one.
pub fn before(address: u64, code: Section, word_size: WordSize) -> Option<u64> {
    let end = usize::try_from(address.checked_sub(code.address)?).ok()?;
    let bytes = code.bytes.get(end.saturating_sub(RUN_UP)..end)?;
    let bitness = 8 * word_size.bytes() as u32;
    (0..LONGEST_INSTRUCTION.min(bytes.len())).find_map(|skipped| {
        // If decoding is out of step at the end, its last instruction is cut off and so invalid.
        let last =
            Decoder::new(bitness, &bytes[skipped..], DecoderOptions::NONE).into_iter().last()?;
        (last.mnemonic() == Mnemonic::Call).then(|| address - last.len() as u64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length of the call that `bytes` end with.
    fn length(bytes: &[u8], word_size: WordSize) -> Option<u64> {
        let bytes = &[&[0x90; 200], bytes].concat();
        let end = 0x1000 + bytes.len() as u64;
        before(end, Section { address: 0x1000, bytes }, word_size).map(|start| end - start)
    }

    #[test]
    fn tells_a_prefix_from_the_end_of_an_operand() {
        let call_r8 = [0x41, 0xff, 0xd0];
        assert_eq!(length(&call_r8, WordSize::Bits64), Some(3));
        // mov al, 0x41; call rax
        assert_eq!(length(&[0xb0, 0x41, 0xff, 0xd0], WordSize::Bits64), Some(2));
        // inc ecx; call eax
        assert_eq!(length(&call_r8, WordSize::Bits32), Some(2));
        // A direct call whose offset ends like `call rax`.
        assert_eq!(length(&[0xe8, 0x00, 0x00, 0xff, 0xd0], WordSize::Bits64), Some(5));
    }

    #[test]
    fn finds_nothing_where_no_call_is() {
        assert_eq!(length(&[0x0f, 0x05], WordSize::Bits64), None);
        let code = Section { address: 0x1000, bytes: &[0xff, 0xd0] };
        let found = [0xfff, 0x1000, 0x1002, 0x1003].map(|end| before(end, code, WordSize::Bits64));
        assert_eq!(found, [None, None, Some(0x1000), None]);
    }
}
