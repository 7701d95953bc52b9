//! Finds where generated code is setting up or leaving its frame, by the test in `ebpf/arch/`.
//!
//! There bp is still or again its caller's, and a step by it would skip that caller.

use super::{Cfa, Link, Rule, SavedBp};
use crate::shared::{BP_UNCHANGED, RULE_GENERATED, RULE_SP};
use crate::sys::walkers::{NextCode, frameless_rule};

/// The rule for generated code that is about to run `code`.
pub fn generated_rule(code: NextCode, bp_is_sp: bool) -> Rule {
    let rule = frameless_rule(&code, bp_is_sp);
    let cfa = Cfa::Sp(rule.cfa_offset);
    match (rule.kind, rule.bp_offset) {
        (RULE_GENERATED, _) => Rule::Generated,
        (RULE_SP, BP_UNCHANGED) => Rule::Step(cfa, SavedBp::Unchanged),
        (RULE_SP, offset) => Rule::Step(cfa, SavedBp::AtCfa(offset)),
        _ => Rule::Linked(cfa, Link::InRegister),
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
            let found = match generated_rule(code, bp_is_sp) {
                Rule::Step(Cfa::Sp(cfa), _) => cfa,
                Rule::Generated => 0,
                other => panic!("{other:?}"),
            };
            assert_eq!(found, expected, "instruction {index}");
        }
    }

    #[test]
    fn each_instruction_of_a_compiled_method_finds_the_frame() {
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
