//! Splits a pprof message into its top-level fields, so that each is decoded alone. Decoding the
//! message whole would turn every two bytes of a hostile file into a structure.

use prost::Message;

use super::proto;
use crate::error::with_help;

const MAX_ENTRY_BYTES: usize = 16 << 20;

/// A field of `Profile` in `profile.proto`.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    SampleType(&'a [u8]),
    Sample(&'a [u8]),
    Mapping(&'a [u8]),
    Location(&'a [u8]),
    Function(&'a [u8]),
    String(&'a [u8]),
    TimeNanos(i64),
    DurationNanos(i64),
    PeriodType(&'a [u8]),
    Period(i64),
    Comment(i64),
    PackedComments(&'a [u8]),
    DefaultSampleType(i64),
    /// A field that the format defines, but that ebprof does not use.
    Unused,
    Unknown,
}

/// Iterates over the fields of a message, and stops after the first error.
pub fn fields(mut rest: &[u8]) -> impl Iterator<Item = anyhow::Result<Field<'_>>> {
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| next_field(&mut rest))?;
        if field.is_none() {
            rest = &[];
        }
        Some(field.ok_or_else(|| damaged("a field is malformed, or the file is cut short")))
    })
}

fn next_field<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    const VARINT: usize = 0;
    const FIXED_64: usize = 1;
    const BYTES: usize = 2;
    const FIXED_32: usize = 5;
    let varint = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
    let key = varint(rest)?;
    let (number, bytes) = match key & 7 {
        VARINT => (varint(rest)? as i64, &[][..]),
        FIXED_64 => (0, rest.split_off(..8)?),
        FIXED_32 => (0, rest.split_off(..4)?),
        BYTES => {
            let len = varint(rest)?;
            (0, rest.split_off(..len)?)
        }
        _ => return None,
    };
    Some(match (key >> 3, key & 7) {
        (1, BYTES) => Field::SampleType(bytes),
        (2, BYTES) => Field::Sample(bytes),
        (3, BYTES) => Field::Mapping(bytes),
        (4, BYTES) => Field::Location(bytes),
        (5, BYTES) => Field::Function(bytes),
        (6, BYTES) => Field::String(bytes),
        (9, VARINT) => Field::TimeNanos(number),
        (10, VARINT) => Field::DurationNanos(number),
        (11, BYTES) => Field::PeriodType(bytes),
        (12, VARINT) => Field::Period(number),
        (14, VARINT) => Field::DefaultSampleType(number),
        (13, VARINT) => Field::Comment(number),
        (13, BYTES) => Field::PackedComments(bytes),
        (7 | 8 | 15, VARINT) => Field::Unused,
        (0..=15, _) => return None,
        _ => Field::Unknown,
    })
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> anyhow::Result<M> {
    if bytes.len() > MAX_ENTRY_BYTES {
        return Err(too_large(
            "has a sample or a location over the limit of 16 MiB",
        ));
    }
    M::decode(bytes).map_err(damaged)
}

pub fn damaged(why: impl std::fmt::Display) -> anyhow::Error {
    with_help(
        format!("its pprof data is damaged: {why}"),
        "check it with `go tool pprof -raw`, and copy it again",
    )
}

pub fn too_large(what: &str) -> anyhow::Error {
    with_help(
        format!("its pprof data {what}"),
        "check what wrote it, or profile for a shorter time",
    )
}

/// Whether an input that starts with `head` is pprof. The format has no magic number, and text can
/// look like a field. So this requires a byte that text does not contain, and two valid fields.
pub fn looks_like(head: &[u8]) -> bool {
    let is_valid = |field: &anyhow::Result<Field>| match field {
        Ok(Field::SampleType(b) | Field::PeriodType(b)) => proto::ValueType::decode(*b).is_ok(),
        Ok(Field::Sample(bytes)) => proto::Sample::decode(*bytes).is_ok(),
        Ok(Field::Mapping(bytes)) => proto::Mapping::decode(*bytes).is_ok(),
        Ok(Field::Location(bytes)) => proto::Location::decode(*bytes).is_ok(),
        Ok(Field::Function(bytes)) => proto::Function::decode(*bytes).is_ok(),
        Ok(Field::Unknown) | Err(_) => false,
        Ok(_) => true,
    };
    // These bytes occur in any pprof file: they are the tags of fields 1 and 2, and the length of
    // the empty first string.
    let is_binary = head
        .iter()
        .any(|byte| matches!(byte, 0 | 0x08 | 0x10 | 0x12));
    let first_string = fields(head).find_map(|field| match field {
        Ok(Field::String(text)) => Some(text),
        _ => None,
    });
    is_binary
        && first_string.is_none_or(<[u8]>::is_empty)
        && fields(head).take(2).filter(is_valid).count() == 2
}
