//! Reads a frame in any of bpftrace's stack modes, and tells kernel frames from user frames.

use std::borrow::Cow;

use crate::format::text::{is_hex, symbol};
use crate::profile::{Frame, FrameId, FrameKind, Profile};

/// Name prefixes that identify a kernel stack: the kernel's entry points on x86-64 and arm64, and
/// functions that are common near the leaves, for stacks that a depth limit truncated.
const KERNEL_PREFIXES: &str = "entry_SYSCALL entry_SYSENTER do_syscall_ x64_sys_call __x64_sys_ \
    __arm64_sys_ __ia32_sys_ ksys_ asm_exc_ asm_sysvec_ asm_common_interrupt ret_from_fork \
    ret_from_intr secondary_startup common_startup_64 cpu_startup_entry start_secondary el0t_64_ \
    el0_svc el0_sync el1h_64_ el1_irq apic_timer_interrupt system_call_fastpath __do_softirq \
    handle_softirqs cpuidle_ native_safe_halt pv_native_ default_idle _raw_spin_ vfs_ \
    finish_task_switch handle_mm_fault do_user_addr_fault copy_user_ clear_page_";
const USER_PREFIXES: &str = "__libc_ __GI_ start_thread __clone runtime. _ZN Py _Py";

#[derive(Default)]
struct Line<'a> {
    address: &'a str,
    name: Cow<'a, str>,
    module: &'a str,
    file: &'a str,
    line: u32,
}

fn parse(text: &str) -> Line<'_> {
    let is_address =
        |word: &str| is_hex(word) && word.contains(|c: char| c.is_ascii_digit() || word.len() > 7);
    let mut frame = Line::default();
    let mut text = text.strip_prefix("[inlined] ").unwrap_or(text);
    match text.split_once([' ', '\t']) {
        // This is bpftrace's `build_id` stack mode.
        Some((id, offset)) if id.len() > 16 && is_hex(id) => {
            frame.name = format!("{id}+{offset}").into();
            return frame;
        }
        // This is the `perf` stack mode.
        Some((address, rest)) if is_address(address) => {
            frame.address = address;
            text = rest.trim_start().trim_start_matches("[inlined] ");
        }
        // This is the `raw` stack mode.
        None if is_address(text) => {
            (frame.address, frame.name) = (text, format!("0x{text}").into());
            return frame;
        }
        _ if text.starts_with("0x") => frame.address = text,
        _ => {}
    }
    // The source line may come before the module or after it.
    for _ in 0..2 {
        if let Some((before, place)) = text.rsplit_once('@')
            && let Some(place) = symbol::split_line(place)
        {
            (text, (frame.file, frame.line)) = (before, place);
        }
        if !frame.address.is_empty() && frame.module.is_empty() {
            (text, frame.module) = symbol::split_module(text);
        }
    }
    frame.name = symbol::plain(symbol::without_offset(text));
    frame
}

/// Adds the frames of one line to `stack`, which goes from the root to the leaf.
pub fn push(stack: &mut Vec<FrameId>, profile: &mut Profile, text: &str, kind: FrameKind) {
    let line = parse(text);
    let binary = if line.module.starts_with('/') {
        line.module
    } else {
        ""
    };
    let start = stack.len();
    for name in symbol::inlined(&line.name) {
        let frame = Frame {
            name: profile.intern_string(name),
            kind,
            file: profile.intern_string(line.file),
            line: line.line,
            binary: profile.intern_string(binary),
            ..Frame::default()
        };
        stack.push(profile.intern_frame(frame));
    }
    stack[start..].reverse();
}

/// Returns 1 if the stack looks like a kernel stack, -1 if it looks like a user stack, and 0 if it
/// is unclear. The frames nearest the leaf decide, because a walk without frame pointers ends in
/// garbage.
pub fn kernel_vote(lines: &str) -> i64 {
    let vote = |frame: Line| {
        let name = &*frame.name;
        let begins = |prefixes: &str| prefixes.split(' ').any(|prefix| name.starts_with(prefix));
        if !frame.address.is_empty() {
            Some(if symbol::is_kernel_address(frame.address) {
                1
            } else {
                -1
            })
        } else if begins(KERNEL_PREFIXES) {
            Some(1)
        } else {
            let is_user = matches!(name, "main" | "_start") || name.contains("::");
            (is_user || begins(USER_PREFIXES)).then_some(-1)
        }
    };
    lines.lines().map(parse).find_map(vote).unwrap_or(0)
}
