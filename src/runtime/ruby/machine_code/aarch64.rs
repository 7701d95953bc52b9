//! Finds what a stripped CRuby does not export, in the arm64 code of functions that it does.

use super::layout::CollectingFlag;
use crate::arch::decode::{Op, Place, instructions, places, words};

/// The functions that are examined have less than a tenth of this.
const MAX_CODE_BYTES: usize = 4096;

/// The functions whose result `code` may return: by a jump, or by the last call before a return.
pub fn last_callees(code: &[u8], address: u64) -> Vec<u64> {
    let (mut callees, mut called) = (Vec::new(), None);
    for (_, op) in instructions(&code[..code.len().min(MAX_CODE_BYTES)], address) {
        match op {
            Op::Call(target) => called = Some(target),
            Op::IndirectCall => called = None,
            Op::Return => callees.extend(called.take()),
            Op::Jump(to) if to.wrapping_sub(address) >= code.len() as u64 => callees.push(to),
            _ => {}
        }
    }
    callees
}

/// Reads `rb_during_gc`, which returns `ruby_current_vm_ptr->objspace->flags.during_gc`. Gives the
/// first address that it refers to, and the flag if the code is no more than that.
pub fn read_during_gc(code: &[u8], address: u64) -> (Option<u64>, Option<CollectingFlag>) {
    let mut all = instructions(&code[..code.len().min(MAX_CODE_BYTES)], address).enumerate();
    let Some((len, (_, last))) = all.find(|(_, (_, op))| !op.goes_on()) else {
        return (None, None);
    };
    let (code, mut variable, mut fields) = (&code[..4 * len], None, Vec::new());
    for (place, _) in places(code, address) {
        match place {
            Place::Address(address) => variable = variable.or(Some(address)),
            Place::Field(offset) => fields.extend((offset != 0).then_some(offset)),
        }
    }
    // ubfx of one bit, whose number is in both operands.
    let bit = words(code).find_map(|word| {
        let [first, last] = [word >> 16 & 63, word >> 10 & 63];
        (word & 0x7f80_0000 == 0x5300_0000 && first == last).then_some(first.into())
    });
    let bit = bit.filter(|_| last == Op::Return);
    (
        variable,
        bit.and_then(|bit| CollectingFlag::new(&fields, bit, 1)),
    )
}
