//! The framing of GDB's remote protocol: `$BODY#CC`, where CC is the sum of the body's bytes.

use std::io::{self, BufRead};

/// `vgdb` neither sends nor takes more.
const LONGEST: usize = 16 << 10;

/// The body of the next sound packet, or `None` at the end of the input. All else is skipped.
pub fn read(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut packet: Option<Vec<u8>> = None;
    for byte in io::Read::bytes(input) {
        match (byte?, &mut packet) {
            (b'$', _) => packet = Some(Vec::new()),
            (byte, Some(bytes)) if bytes.len() < LONGEST => {
                bytes.push(byte);
                if let [body @ .., b'#', high, low] = &bytes[..]
                    && from_hex(&[*high, *low]) == Some(vec![checksum(body)])
                {
                    return Ok(Some(body.to_vec()));
                }
            }
            _ => packet = None,
        }
    }
    Ok(None)
}

pub fn frame(body: &str) -> String {
    format!("${body}#{:02x}", checksum(body.as_bytes()))
}

/// Packets that have `vgdb` print `text`.
pub fn output(text: &str) -> String {
    let pieces = text.as_bytes().chunks(LONGEST / 4);
    pieces.map(|piece| frame(&format!("O{}", to_hex(piece)))).collect()
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_hex(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    digits
        .chunks(2)
        .map(|pair| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8))
        .collect()
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_sound_packets_are_read() {
        let overlong = frame(&"x".repeat(LONGEST));
        let input = format!("\x03+$bad#00$cut{overlong}$QStartNoAckMode#b0$end");
        let mut input = input.as_bytes();
        assert_eq!(read(&mut input).unwrap().unwrap(), b"QStartNoAckMode");
        assert_eq!(read(&mut input).unwrap(), None);
    }

    proptest! {
        #[test]
        fn a_packet_with_a_changed_byte_is_never_taken_for_a_longer_one(
            body in "[a-zA-Z0-9,]{0,40}",
            place: proptest::sample::Index,
            byte: u8,
        ) {
            let mut input = frame(&body).into_bytes();
            *place.get_mut(&mut input) = byte;
            if let Some(found) = read(&mut &input[..]).unwrap() {
                prop_assert!(found.len() < body.len() || found == body.as_bytes());
            }
        }

        #[test]
        fn text_gets_through_after_any_rubbish(rubbish: Vec<u8>, text in "\\PC{1,3000}") {
            let input = [rubbish, frame("start").into_bytes(), output(&text).into_bytes()].concat();
            let mut input = &input[..];
            let bodies = std::iter::from_fn(|| read(&mut input).unwrap());
            let bodies = bodies.skip_while(|body| body != b"start").skip(1);
            let bytes: Vec<u8> = bodies.flat_map(|body| from_hex(&body[1..]).unwrap()).collect();
            prop_assert_eq!(bytes, text.as_bytes());
        }
    }
}
