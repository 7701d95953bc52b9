//! Packs sorted stacks into a list of small numbers. `web/src/data.ts` unpacks them too.
//!
//! A stack is the number of frames that it shares with the stack before it, the number of frames
//! that follow, and a code for each of those. A frame has few callees, so the code is a position in
//! the list of the callees that its caller has had so far. A code past the end of that list adds a
//! callee, whose number is the code less the list's length.

use anyhow::{Context, ensure};
use foldhash::HashMap;

/// Shared frames cost nothing in the file, so this bounds the time that a small file can take.
const MAX_UNPACKED_FRAMES: usize = 1 << 28;

/// The caller's position in a table that has the root first.
fn caller(stack: &[u32]) -> usize {
    stack.last().map_or(0, |&frame| frame as usize + 1)
}

/// The stacks hold numbers below `frames`.
pub fn pack<S: Iterator<Item = u32>>(stacks: impl Iterator<Item = S>, frames: usize) -> Vec<u32> {
    let (mut codes, mut previous, mut stack) = (Vec::new(), Vec::new(), Vec::new());
    let (mut positions, mut callees) = (HashMap::default(), vec![0; frames + 1]);
    for next in stacks {
        stack.clear();
        stack.extend(next);
        let pairs = stack.iter().zip(&previous);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        codes.extend([shared, stack.len() - shared].map(|count| count as u32));
        for (depth, &frame) in stack.iter().enumerate().skip(shared) {
            let caller = caller(&stack[..depth]);
            let known = callees[caller];
            let position = *positions.entry((caller, frame)).or_insert(known);
            if position == known {
                callees[caller] += 1;
                codes.push(known + frame);
            } else {
                codes.push(position);
            }
        }
        std::mem::swap(&mut previous, &mut stack);
    }
    codes
}

/// Calls `each` with every stack, whose numbers are all below `frames`.
pub fn unpack(
    mut codes: &[u32],
    frames: usize,
    mut each: impl FnMut(&[u32]),
) -> anyhow::Result<()> {
    let (mut stack, mut unpacked) = (Vec::new(), 0);
    let mut callees = vec![Vec::new(); frames + 1];
    while let Some((&[shared, added], rest)) = codes.split_first_chunk() {
        let own;
        (own, codes) = (rest.split_at_checked(added as usize)).context("a stack has no end")?;
        ensure!(shared as usize <= stack.len(), "a stack has no start");
        stack.truncate(shared as usize);
        for &code in own {
            let known = &mut callees[caller(&stack)];
            let frame = known.get(code as usize).copied().unwrap_or_else(|| {
                let frame = code - known.len() as u32;
                known.push(frame);
                frame
            });
            ensure!((frame as usize) < frames, "a stack has an unknown frame");
            stack.push(frame);
        }
        unpacked += stack.len();
        ensure!(
            unpacked <= MAX_UNPACKED_FRAMES,
            "its stacks have more than {MAX_UNPACKED_FRAMES} frames"
        );
        each(&stack);
    }
    ensure!(codes.is_empty(), "a stack has no end");
    Ok(())
}
