//! Decodes `co_linetable`, whose format is the same from 3.11 to 3.14.
//!
//! An entry's first byte has its top bit set, then four bits of kind and three of length. No other
//! byte has that bit.

/// The line of the instruction at `index`, counted in code units. 0 if it has none.
pub fn line_at(table: &[u8], first_line: u32, index: u32) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let kind = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match kind {
            10..=12 => i32::from(kind - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        end += u32::from(entry[0] & 7) + 1;
        if index < end {
            return if kind == 15 { 0 } else { line };
        }
    }
    0
}

/// Six bits a byte, the lowest first, of which the very lowest is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0;
    for (position, byte) in bytes.iter().take(5).enumerate() {
        value |= i32::from(byte & 63) << (6 * position);
        if byte & 64 == 0 {
            break;
        }
    }
    (value >> 1) * (1 - 2 * (value & 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_entry_moves_the_line_as_it_says() {
        // Two units on the same line; one line on; none; 40 on; 3 back.
        let table = [0x81, 0, 0xd8, 1, 2, 0xf8, 0xe8, 0x50, 1, 0xf0, 7, 0, 1, 1];
        let lines: Vec<_> = (0..7).map(|index| line_at(&table, 10, index)).collect();
        assert_eq!(lines, [10, 10, 11, 0, 51, 48, 0]);
    }

    #[test]
    fn any_table_has_no_line_past_its_longest_reach() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let table: Vec<_> = (0..random.u32(0..40)).map(|_| random.u8(..)).collect();
            assert_eq!(line_at(&table, random.u32(..), 8 * table.len() as u32), 0);
        }
    }
}
