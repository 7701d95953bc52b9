//! Finds the native frame in whose place each of a thread's calls is shown.
//!
//! Each native call of `rb_vm_exec` runs one frame that is flagged, and the calls that follow it. The
//! frame is pushed a little before the native call, and popped a little before that returns. So the
//! two stacks can disagree at the leaf, and are paired from the root if both have it.
//!
//! An extension's method can call a C method without `rb_vm_exec`. That call goes below the
//! extension's native frames.

/// The bits of a call's position, as in ebpf/runtimes/ruby.h.
pub const BEGINS_RUN: u32 = 1 << 31;
pub const IN_EXTENSION: u32 = 1 << 30;
pub const POSITION_FLAGS: u32 = BEGINS_RUN | IN_EXTENSION;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    Evaluator,
    /// Any other code of the interpreter's.
    Hidden,
    Shown,
}

/// Gives a depth in `native` for each of the `positions`, or `None` for a call that is beyond its
/// root. All three lists are leaf first.
pub fn depths(positions: &[u32], native: &[Native], is_whole: bool) -> Vec<Option<usize>> {
    let last_of = |kind, below: usize| native[..below].iter().rposition(|&each| each == kind);
    let mut evaluators =
        Vec::from_iter((0..native.len()).filter(|&at| native[at] == Native::Evaluator));
    let runs = positions
        .iter()
        .filter(|&position| position & BEGINS_RUN != 0)
        .count();
    let (mut depth, mut runs_beyond) = (None, 0);
    if is_whole {
        // A C method can come before any Ruby code, as `require` does for the option -r.
        let below_root = native.len().saturating_sub(1);
        let outermost = last_of(Native::Hidden, below_root).max(evaluators.last().copied());
        depth = outermost.or(native.len().checked_sub(1));
    } else {
        runs_beyond = runs.saturating_sub(evaluators.len());
        depth = evaluators.get(runs).copied().or(depth);
        evaluators.truncate(runs);
    }
    let mut depths = vec![None; positions.len()];
    for (call, position) in positions.iter().enumerate().rev() {
        if position & BEGINS_RUN != 0 {
            match runs_beyond {
                0 => depth = evaluators.pop().or(depth),
                _ => runs_beyond -= 1,
            }
        }
        depths[call] = depth;
        if position & IN_EXTENSION != 0
            && let Some(from) = depth
        {
            let next_run = evaluators.last().copied();
            let span = next_run.map_or(0, |at| at + 1).min(from)..from;
            let mut below = span.rev().skip_while(|&at| native[at] != Native::Shown);
            depth = below.find(|&at| native[at] == Native::Hidden).or(depth);
        }
    }
    depths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both are root first. A call is `R` if it begins a run, and `X` if it is in an extension. A
    /// native frame is `e`valuator, `h`idden or `s`hown. Each call is put after its native frame.
    fn merged(calls: &str, frames: &str, is_whole: bool) -> String {
        let flags = |call| match call {
            'R' => BEGINS_RUN,
            'X' => IN_EXTENSION,
            _ => 0,
        };
        let kind = |frame| match frame {
            'e' => Native::Evaluator,
            'h' => Native::Hidden,
            _ => Native::Shown,
        };
        let native = Vec::from_iter(frames.chars().rev().map(kind));
        let depths = depths(
            &Vec::from_iter(calls.chars().rev().map(flags)),
            &native,
            is_whole,
        );
        assert!(
            depths.iter().map(|at| at.unwrap_or(usize::MAX)).is_sorted(),
            "{calls} {frames}"
        );
        let calls_at = |depth| {
            let all = calls.chars().zip(depths.iter().rev());
            all.filter_map(move |(call, &at)| (at == depth).then_some(call))
        };
        let mut merged = String::from_iter(calls_at(None));
        for (frame, depth) in frames.chars().zip((0..frames.len()).rev()) {
            merged.push(frame);
            merged.extend(calls_at(Some(depth)));
        }
        merged
    }

    #[test]
    fn calls_go_between_the_native_frames_that_they_are_between() {
        for (calls, frames, expected) in [
            ("RCXRC", "shehsheh", "sheRCXhsheRCh"),
            // The last run has not been entered yet, or is already over.
            ("RXR", "sehsh", "seRXhshR"),
            ("RX", "sehshe", "seRXhshe"),
            // An extension calls C methods, of which one is in an extension.
            ("RXXC", "sehsshhsh", "seRXhsshXhshC"),
            // It has made a tail call, so the shown frame is that of a later run.
            ("RXCR", "sehes", "seRXCheRs"),
            ("CR", "shhe", "shCheR"),
        ] {
            assert_eq!(merged(calls, frames, true), expected);
        }
    }

    #[test]
    fn stacks_without_a_root_are_paired_from_the_leaf() {
        assert_eq!(merged("RCRXRC", "hehse", false), "RCheRXhseRC");
        assert_eq!(merged("CRC", "ehehe", false), "eheCheRC");
    }

    #[test]
    fn any_calls_keep_their_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..5000 {
            let mut text =
                |letters: &str| {
                    String::from_iter((0..random.usize(..9)).filter_map(|_| {
                        random.choice(letters.as_bytes()).map(|&it| char::from(it))
                    }))
                };
            let (calls, frames) = (text("RXC"), text("ehs"));
            let merged = merged(&calls, &frames, round % 2 == 0);
            assert_eq!(merged.replace(char::is_lowercase, ""), calls);
        }
    }
}
