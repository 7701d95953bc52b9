//! No input panics, overflows the stack, or gets a control character into a message.
//!
//! `EBPROF_FUZZ_ROUNDS` sets how many inputs each seeded test tries.

use fastrand::Rng;

use super::{VALID, compile_with, error, in_probe, program};
use crate::script::syntax::MAX_DEPTH;

/// What comes before a chain, what is repeated on each side of its middle, and the middle.
const CHAINS: [(&str, &str, &str, &str); 11] = [
    ("@ = ", "(", "1", ")"),
    ("@ = ", "1 + ", "1", ""),
    ("@ = ", "!", "1", ""),
    ("@ = ", "(int8)", "1", ""),
    ("@ = ", "1 ? 2 : ", "3", ""),
    ("", "1 ? exit() : ", "exit()", ""),
    ("@[1] = ", "@[", "1", "]"),
    ("print(1); $x = ", "str(", "comm", ")"),
    ("", "if (1) {", "@++", "}"),
    ("", "if (1) {} else ", "{}", ""),
    ("", "unroll (1) {", "@++", "}"),
];

/// Gives how many of the inputs were valid programs.
fn fuzz(seed: u64, mut generate: impl FnMut(&mut Rng) -> Vec<u8>) -> usize {
    let rounds = std::env::var("EBPROF_FUZZ_ROUNDS").map_or(5000, |n| n.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let mut valid = 0;
    for _ in 0..rounds {
        let source = generate(&mut random);
        let outcome = std::panic::catch_unwind(|| compile_with(&source, &[]));
        let outcome = outcome.unwrap_or_else(|_| panic!("on {}", source.escape_ascii()));
        valid += usize::from(outcome.is_ok());
        for message in outcome.map_or_else(|error| vec![error], |(_, warnings)| warnings) {
            let text = message.to_string();
            let harmful = text.contains(|c: char| c.is_control() && c != '\n');
            // A program that is not text has no line to quote.
            let lines = if text.contains("is binary data") {
                2..=2
            } else {
                3..=4
            };
            assert!(
                !harmful && lines.contains(&text.lines().count()),
                "{text:?}"
            );
        }
    }
    valid
}

/// The words and marks of the valid programs.
fn fragments(source: &str) -> Vec<&[u8]> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_@$".contains(byte);
    source
        .as_bytes()
        .chunk_by(|a, b| in_word(a) && in_word(b))
        .collect()
}

#[test]
fn random_bytes() {
    let starts: [&[u8]; 5] = [b"", b"\xff\xfe", b"BEGIN{", b"p:", b"BEGIN{printf(\"%"];
    fuzz(1, |random| {
        let mut source = random.choice(starts).unwrap().to_vec();
        source.extend((0..random.usize(..60)).map(|_| random.u8(..)));
        source
    });
}

#[test]
fn token_soup() {
    let all = VALID.join("é\x1b");
    let fragments = fragments(&all);
    let valid = fuzz(2, |random| {
        let soup = (0..random.usize(..12)).map(|_| *random.choice(&fragments).unwrap());
        [b"p:hz:9 { ", &soup.collect::<Vec<_>>().concat()[..], b" }"].concat()
    });
    assert!(valid > 0);
}

#[test]
fn mutations_of_valid_programs() {
    let all = VALID.join("é 0 9223372036854775807 18446744073709551615 ");
    let spare = fragments(&all);
    let valid = fuzz(3, |random| {
        let mut source = fragments(random.choice(VALID).unwrap());
        for _ in 0..random.usize(1..4) {
            let (at, other) = (
                random.usize(..source.len()),
                *random.choice(&spare).unwrap(),
            );
            match random.u8(..4) {
                0 => _ = source.remove(at),
                1 => source.insert(at, other),
                _ => source[at] = other,
            }
        }
        source.concat()
    });
    assert!(valid > 0);
}

/// A test's thread has 2 MiB of stack, a quarter of what the main thread has.
#[test]
fn nesting_is_accepted_up_to_the_limit_and_refused_beyond() {
    for (start, opening, middle, closing) in CHAINS {
        let nested = |depth: usize| {
            in_probe(&format!(
                "{start}{}{middle}{}",
                opening.repeat(depth),
                closing.repeat(depth)
            ))
        };
        assert!(!program(&nested(MAX_DEPTH - 3)).probes[0].body.is_empty());
        for depth in [MAX_DEPTH + 1, 50_000] {
            assert!(error(&nested(depth)).contains("levels deep"), "{opening}");
        }
    }
}

#[test]
fn expansion_is_bounded() {
    let unrolled = in_probe(&format!("{}{}", "unroll(100) {".repeat(20), "}".repeat(20)));
    let long = format!("print(\"{}\")", "x".repeat(10_000));
    let listed = format!("{} {{ {long} }}", "END,".repeat(10_000));
    for source in [unrolled, listed] {
        assert!(error(&source).contains("expands to more than 2 MiB"));
    }
}

#[test]
fn a_program_near_the_size_limit_is_accepted() {
    let statements: String = (0..35_000)
        .map(|n| format!("$v{n}=1;@m{n}=$v{n};\n"))
        .collect();
    assert_eq!(program(&in_probe(&statements)).maps.len(), 35_000);
}
