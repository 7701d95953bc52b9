//! Decodes a code object's table of lines, which has had three formats.

/// In 3.10's table, the step of instructions that have no line.
const NO_LINE: i8 = -128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineFormat {
    /// `co_lnotab`, up to 3.9. Each pair of bytes steps to where the next line starts, and to that
    /// line.
    Starts,
    /// 3.10's `co_linetable`. Each pair has the length of some instructions, and the step to their
    /// line.
    Spans,
    /// `co_linetable` since 3.11. An entry's first byte has its top bit set, then four bits of kind
    /// and three of length. No other byte has that bit.
    Locations,
}

impl LineFormat {
    pub fn of(minor_version: u8) -> Self {
        match minor_version {
            ..=9 => Self::Starts,
            10 => Self::Spans,
            11.. => Self::Locations,
        }
    }

    /// The line of an instruction, or 0 if it has none. `position` counts bytes for
    /// [`Self::Starts`], and else code units.
    pub fn line_at(self, table: &[u8], first_line: u32, position: u32) -> u32 {
        match self {
            Self::Starts => by_starts(table, first_line, position.into()),
            Self::Spans => by_spans(table, first_line, 2 * u64::from(position)),
            Self::Locations => by_locations(table, first_line, position),
        }
    }
}

fn by_starts(table: &[u8], first_line: u32, offset: u64) -> u32 {
    let (mut line, mut start) = (first_line, 0);
    for &[len_bytes, step] in table.as_chunks().0 {
        start += u64::from(len_bytes);
        if offset < start {
            break;
        }
        line = line.wrapping_add_signed(step.cast_signed().into());
    }
    line
}

fn by_spans(table: &[u8], first_line: u32, offset: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    for &[len_bytes, step] in table.as_chunks().0 {
        let step = Some(step.cast_signed()).filter(|&step| step != NO_LINE);
        line = line.wrapping_add_signed(step.unwrap_or(0).into());
        end += u64::from(len_bytes);
        if offset < end {
            return step.map_or(0, |_| line);
        }
    }
    0
}

fn by_locations(table: &[u8], first_line: u32, index: u32) -> u32 {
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
        let lines = Vec::from_iter((0..7).map(|index| by_locations(&table, 10, index)));
        assert_eq!(lines, [10, 10, 11, 0, 51, 48, 0]);
    }

    /// Cuts `total` into steps of at most `most`, as the compiler does when a byte cannot hold it.
    fn steps(mut total: i32, most: i32) -> Vec<u8> {
        let mut steps = Vec::new();
        while total != 0 || steps.is_empty() {
            let step = total.clamp(-most, most);
            steps.push(step as u8);
            total -= step;
        }
        steps
    }

    /// Encodes spans, each of so many bytes on one line.
    fn encode(format: LineFormat, mut line: u32, spans: &[(u32, u32)]) -> Vec<u8> {
        let (mut pairs, mut previous_bytes) = (Vec::new(), 0);
        for &(len_bytes, next) in spans {
            let mut moves = steps(next as i32 - line as i32, 127);
            if format == LineFormat::Starts {
                let lengths = steps(previous_bytes as i32, 255);
                pairs.extend(lengths.into_iter().map(|len| [len, 0]));
                pairs.last_mut().unwrap()[1] = moves.remove(0);
                pairs.extend(moves.into_iter().map(|step| [0, step]));
            } else if next == 0 {
                let lengths = steps(len_bytes as i32, 254);
                pairs.extend(lengths.into_iter().map(|len| [len, NO_LINE as u8]));
                continue;
            } else {
                let mut lengths = steps(len_bytes as i32, 254);
                pairs.extend(moves.into_iter().map(|step| [0, step]));
                pairs.last_mut().unwrap()[0] = lengths.remove(0);
                pairs.extend(lengths.into_iter().map(|len| [len, 0]));
            }
            (line, previous_bytes) = (next, len_bytes);
        }
        pairs.concat()
    }

    #[test]
    fn the_formats_before_3_11_give_each_instruction_its_line() {
        let mut random = fastrand::Rng::with_seed(2);
        for (format, unit_bytes) in [(LineFormat::Starts, 1), (LineFormat::Spans, 2)].repeat(100) {
            let (first_line, count) = (random.u32(1..900), random.u32(1..10));
            let spans = Vec::from_iter((0..count).map(|_| {
                let has_line = format == LineFormat::Starts || random.u8(..4) > 0;
                let line = random.u32(1..900) * u32::from(has_line);
                (2 * random.u32(1..300), line)
            }));
            let table = encode(format, first_line, &spans);
            let lines = (spans.iter()).flat_map(|&(len, line)| (0..len / 2).map(move |_| line));
            for (index, line) in (0..).zip(lines) {
                let found = format.line_at(&table, first_line, 2 * index / unit_bytes);
                assert_eq!(found, line, "{format:?} {spans:?} at {index}");
            }
        }
    }

    #[test]
    fn any_table_has_one_answer_past_its_longest_reach() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let table = Vec::from_iter((0..random.u32(0..40)).map(|_| random.u8(..)));
            let (first_line, reach) = (random.u32(..), 128 * table.len() as u32);
            let past = random.u32(reach..);
            let line = |minor, at| LineFormat::of(minor).line_at(&table, first_line, at);
            assert_eq!([line(10, past), line(11, reach / 16)], [0, 0]);
            assert_eq!(line(9, past), line(9, reach));
        }
    }
}
