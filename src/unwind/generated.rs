//! Finds where generated code is setting up or leaving its frame, as `ebpf/x86_64.h` does.
//!
//! There bp is still or again its caller's, and a step by it would skip that caller.

use super::{Cfa, Rule, SavedBp};

/// The bytes at the instruction pointer.
pub type NextCode = [u8; 12];

/// The rule for generated code that is about to run `code`.
pub fn rule(code: NextCode, bp_is_sp: bool) -> Rule {
    let unframed = |cfa| Rule::Step(Cfa::Sp(cfa), SavedBp::Unchanged);
    let saved_at = |at: u8| Rule::Step(Cfa::Sp(i32::from(at) + 16), SavedBp::AtCfa(-16));
    match code {
        // push %rbp; ret; ret $n
        [0x55 | 0xc3 | 0xc2, ..] => unframed(8),
        // HotSpot touches the stack before the push: mov %eax,-N(%rsp)
        [0x89, 0x84, 0x24, _, _, _, 0xff, 0x55, ..] => unframed(8),
        // It polls for a safepoint after the pop: cmp N(%r15),%rsp; ja; ret
        [0x49, 0x3b, 0xa7 | 0x67, ..] | [0x0f, 0x87, _, _, _, _, 0xc3, ..] => unframed(8),
        // Its small leaves begin: sub $N,%rsp; mov %rbp,AT(%rsp); mov %rsp,%rbp; add $AT,%rbp
        [0x48, 0x81, 0xec, _, _, _, _, 0x48, 0x89, 0x6c, 0x24, _] => unframed(8),
        [0x48, 0x89, 0x6c, 0x24, at, 0x48, 0x8b, 0xec, ..] => unframed(i32::from(at) + 16),
        [0x48, 0x8b, 0xec, 0x48, 0x83, 0xc5, at, ..] => saved_at(at),
        [0x48, 0x83, 0xc5, at, ..] if bp_is_sp => saved_at(at),
        // mov %rsp,%rbp, in both encodings
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => unframed(16),
        _ => Rule::Generated,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction has the offset of the CFA from sp, or 0 where bp holds the frame.
    #[track_caller]
    fn assert_frames(method: &[(&[u8], i32)]) {
        for (index, &(_, expected)) in method.iter().enumerate() {
            let mut rest = method[index..].iter().flat_map(|(bytes, _)| *bytes);
            let code = std::array::from_fn(|_| rest.next().copied().unwrap_or(0xf4));
            let bp_is_sp = index > 0 && method[index - 1].0 == [0x48, 0x8b, 0xec];
            let found = match rule(code, bp_is_sp) {
                Rule::Step(Cfa::Sp(cfa), _) => cfa,
                Rule::Generated => 0,
                other => panic!("{other:?}"),
            };
            assert_eq!(found, expected, "instruction {index}");
        }
    }

    #[test]
    fn each_instruction_of_hotspots_methods_finds_the_frame() {
        assert_frames(&[
            (&[0x89, 0x84, 0x24, 0, 0xc0, 0xfe, 0xff], 8),
            (&[0x55], 8),
            (&[0x48, 0x8b, 0xec], 16),
            (&[0x48, 0x83, 0xec, 0x30], 0),
            // A spill, though it starts like the first.
            (&[0x89, 0x84, 0x24, 0, 1, 0, 0], 0),
            (&[0x48, 0x83, 0xc4, 0x30], 0),
            (&[0x5d], 0),
            (&[0x49, 0x3b, 0xa7, 0x40, 3, 0, 0], 8),
            (&[0x0f, 0x87, 1, 0, 0, 0], 8),
            (&[0xc3], 8),
        ]);
        assert_frames(&[
            (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], 8),
            (&[0x48, 0x89, 0x6c, 0x24, 0x10], 32),
            (&[0x48, 0x8b, 0xec], 32),
            (&[0x48, 0x83, 0xc5, 0x10], 32),
            (&[0x0f, 0x87, 1, 0, 0, 0], 0),
            (&[0x48, 0x83, 0xc5, 0x10], 0),
        ]);
    }
}
