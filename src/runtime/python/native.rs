//! Finds the native code of the evaluation loop and of the garbage collector.
//!
//! Distributions strip the collector's symbol. A compiler may also clone it, and splits both
//! functions into a hot and a cold part. The lister knows one range for each, so this module has the
//! other parts stand for that one.

use std::ops::Range;

use crate::arch::{function_parts, loads_of};
use crate::elf::{Binary, ElfAddr};
use crate::runtime::NativeRanges;

/// What the function that runs a collection prints under `gc.DEBUG_STATS`, in every version.
const COLLECTOR_MESSAGE: &[u8] = b"gc: collecting generation %d...\n\0";
/// How much of a section is searched. An interpreter has less than a tenth of this.
const MAX_SEARCHED_BYTES: usize = 64 << 20;
const MAX_SEGMENTS: usize = 4;
const MAX_CLONES: usize = 4;

/// A further part of a function, and the start of the part that the lister knows.
#[derive(Clone, Debug, PartialEq, Eq)]
struct OtherPart {
    addresses: Range<u64>,
    main_start: u64,
}

#[derive(Clone, Debug, Default)]
pub struct OtherParts(Vec<OtherPart>);

impl OtherParts {
    pub fn loaded_at(&self, load_bias: u64) -> Self {
        let moved = |address: u64| address.wrapping_add(load_bias);
        let parts = self.0.iter().map(|part| OtherPart {
            addresses: moved(part.addresses.start)..moved(part.addresses.end),
            main_start: moved(part.main_start),
        });
        Self(parts.collect())
    }

    /// Those of the function whose main part this is.
    pub fn of(&self, [main_start, _]: [u64; 2]) -> impl Iterator<Item = [u64; 2]> {
        let parts = (self.0.iter()).filter(move |part| part.main_start == main_start);
        parts.map(|part| [part.addresses.start, part.addresses.end])
    }

    /// A native stack in which each frame of another part has moved to the main one.
    pub fn unite(&self, user: &[u64]) -> Vec<u64> {
        let unite = |(depth, &address): (usize, &u64)| {
            let inside = address.wrapping_sub((depth > 0).into());
            let part = self.0.iter().find(|part| part.addresses.contains(&inside));
            part.map_or(address, |part| part.main_start.wrapping_add(1))
        };
        user.iter().enumerate().map(unite).collect()
    }
}

/// `evaluator` is the symbol `_PyEval_EvalFrameDefault`.
pub fn find(
    binary: &Binary,
    is_alone: bool,
    evaluator: Range<ElfAddr>,
) -> (NativeRanges, OtherParts) {
    let mut others = Vec::new();
    let mut add = |main: &Range<ElfAddr>, parts: &[Range<ElfAddr>]| {
        let parts = parts.iter().filter(|part| part.start != main.start);
        others.extend(parts.map(|part| OtherPart {
            addresses: part.start.0..part.end.0,
            main_start: main.start.0,
        }));
        [main.start.0, main.end.0]
    };
    let evaluator = add(&evaluator, &function_parts(binary, evaluator.start));
    let parts = collector_parts(binary).unwrap_or_default();
    // Cold parts lie below all others.
    let main = parts.iter().max_by_key(|part| part.start);
    let collector = main.map_or([0; 2], |main| add(main, &parts));

    // BPF would take the other parts for code that is not shown, and count their stacks with others.
    let mut ranges = NativeRanges::new(binary, is_alone, evaluator, collector);
    let [start, end] = &mut ranges.hidden;
    for OtherPart { addresses, .. } in &others {
        match addresses.start < evaluator[0] {
            true => *start = addresses.end.max(*start),
            false => *end = addresses.start.min(*end),
        }
    }
    (ranges, OtherParts(others))
}

/// All parts of all clones of the function that runs a collection.
fn collector_parts(binary: &Binary) -> Option<Vec<Range<ElfAddr>>> {
    let (start, constants) = constants(binary)?;
    let offset = memchr::memmem::find(constants, COLLECTOR_MESSAGE)?;
    let message = ElfAddr(start.0.checked_add(offset as u64)?);
    let loads = code_segments(binary).flat_map(|(start, code)| loads_of(code, start, message));
    let parts = (loads.take(MAX_CLONES)).flat_map(|load| function_parts(binary, load));
    Some(parts.collect())
}

/// The address and the bytes of `.rodata`, as far as they are searched.
pub fn constants(binary: &Binary) -> Option<(ElfAddr, &[u8])> {
    let section = binary.lazy_section(".rodata")?;
    searched(binary, section.address(), section.len_bytes())
}

/// The same for each segment of code.
pub fn code_segments(binary: &Binary) -> impl Iterator<Item = (ElfAddr, &[u8])> {
    let segments = binary.code_segments().take(MAX_SEGMENTS);
    segments.filter_map(|(_, start)| searched(binary, start, usize::MAX))
}

fn searched(binary: &Binary, start: ElfAddr, len_bytes: usize) -> Option<(ElfAddr, &[u8])> {
    let bytes = binary.bytes_at(start)?;
    let len_bytes = len_bytes.min(bytes.len()).min(MAX_SEARCHED_BYTES);
    Some((start, &bytes[..len_bytes]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::elf::symbols::globals;

    #[test]
    fn a_stripped_interpreter_has_split_functions_and_any_damage_is_survived() {
        let path = fs::canonicalize("/usr/bin/python3").unwrap();
        let sound = Binary::new(fs::File::open(&path).unwrap(), path.clone(), None);
        let [Some(evaluator)] = globals(&sound, ["_PyEval_EvalFrameDefault"]) else {
            panic!("{path:?} has no evaluation loop");
        };
        let check = |binary: &Binary| {
            let (ranges, others) = find(binary, true, evaluator.clone());
            for OtherPart { addresses, .. } in &others.0 {
                let [start, end] = ranges.hidden;
                assert!(addresses.end <= start || addresses.start >= end);
            }
            (ranges, others)
        };
        let (ranges, others) = check(&sound);
        let cold = Vec::from_iter(others.0.iter().map(|part| part.addresses.end));
        let united = [7, ranges.evaluator[0] + 1, ranges.collector[0] + 1];
        assert_eq!(others.unite(&[&[7], &cold[..]].concat()), united);

        let (dir, sound) = (tempfile::tempdir().unwrap(), fs::read(path).unwrap());
        let (path, mut random) = (dir.path().join("python3"), fastrand::Rng::with_seed(3));
        for _ in 0..10 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(..50_000) {
                bytes[random.usize(4096..sound.len() - 4096)] = random.u8(..);
            }
            fs::write(&path, bytes).unwrap();
            check(&Binary::new(
                fs::File::open(&path).unwrap(),
                path.clone(),
                None,
            ));
        }
    }
}
