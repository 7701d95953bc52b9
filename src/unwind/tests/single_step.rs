//! Walks the stack at each instruction of a program, and compares with the calls that it has made.

use std::os::unix::fs::FileExt;
use std::process::Command;

use foldhash::{HashMap, HashSet};
use iced_x86::Mnemonic;

use super::build;
use super::memory::Memory;
use crate::arch::{RETURN_ADDRESS, SP, SYSCALL_RESULT};
use crate::sys::tracee::Tracee;
use crate::unwind::Registers;

/// No single step stops inside the system call, so `registers` are those from just before it.
fn check_inside_sigreturn(memory: &Memory, mut registers: Registers, callers: &[u64]) {
    let system_call = registers.ip();
    registers.set(RETURN_ADDRESS, Some(system_call + 2));
    let (frames, cut) = memory.walk(&mut super::new_unwinder(), registers);
    assert!((system_call - 7..=system_call).contains(&frames[0]));
    assert!(frames[1..].iter().eq(callers.iter().rev()) && cut.is_none());

    // With another sp, whatever is taken for the saved registers is not to be trusted.
    registers.set(SP, Some(registers.sp() + 48));
    let (frames, cut) = memory.walk(&mut super::new_unwinder(), registers);
    assert!(frames.len() == 1 && cut.is_some());
}

/// No stack may be wrong, and at most `most_cut` instructions may have a truncated one.
fn check_every_instruction(command: &str, most_cut: usize) {
    let dir = tempfile::tempdir().unwrap();
    let tracee = Tracee::start(Command::new(build(dir.path(), command)).env_clear());
    let mut memory = Memory::of(tracee.pid());
    let entry = memory.process.auxv().unwrap()[&libc::AT_ENTRY];
    let mut unwinder = super::new_unwinder();
    let (mut seen, mut mnemonics) = (HashSet::default(), HashMap::default());
    let (mut callers, mut cut, mut wrong) = (Vec::new(), Vec::new(), Vec::new());
    let (mut signal, mut handled) = (0, 0);
    let mut registers = Registers::from_pt_regs(&tracee.registers());
    loop {
        let ip = registers.ip();
        if ip == entry {
            callers.clear();
        }
        if seen.insert((ip, callers.last().copied())) {
            let (frames, end) = memory.walk(&mut unwinder, registers);
            let truth: Vec<u64> = [ip]
                .into_iter()
                .chain(callers.iter().rev().copied())
                .collect();
            let names =
                |frames: &[u64]| frames.iter().map(|&at| memory.name(at)).collect::<Vec<_>>();
            if end.is_some() && truth.starts_with(&frames) {
                cut.push(memory.name(*frames.last().unwrap()));
            } else if frames != truth {
                wrong.push((names(&frames), names(&truth)));
            }
        }
        let mnemonic = *mnemonics.entry(ip).or_insert_with(|| memory.mnemonic(ip));
        let is_sigreturn = registers.get(SYSCALL_RESULT) == Some(libc::SYS_rt_sigreturn as u64);
        if mnemonic == Mnemonic::Syscall && is_sigreturn {
            check_inside_sigreturn(&memory, registers, &callers);
        }
        let stopped_by = match tracee.step(signal) {
            Ok(stopped_by) => stopped_by,
            Err(status) => break assert_eq!(status, 0),
        };
        registers = Registers::from_pt_regs(&tracee.registers());
        let pushed = || {
            let mut word = [0; 8];
            memory
                .file
                .read_exact_at(&mut word, registers.sp())
                .unwrap();
            u64::from_le_bytes(word)
        };
        match mnemonic {
            _ if signal != 0 => {
                callers.extend([ip + 1, pushed() + 1]);
                handled += 1;
            }
            _ if stopped_by != libc::SIGTRAP => {}
            Mnemonic::Call => callers.push(pushed()),
            Mnemonic::Ret => drop(callers.pop()),
            Mnemonic::Syscall if is_sigreturn => drop(callers.pop()),
            Mnemonic::Syscall => memory.read_maps(),
            _ => {}
        }
        signal = if stopped_by == libc::SIGUSR1 {
            stopped_by
        } else {
            0
        };
    }
    assert!(
        handled == 1 && seen.len() > 2000,
        "{handled} signals, {} places",
        seen.len()
    );
    assert!(
        wrong.is_empty(),
        "{} wrong: {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(3)]
    );
    let count = cut.len();
    cut.dedup();
    cut.truncate(30);
    assert!(
        count <= most_cut,
        "{count} of {} cut, at {cut:#?}",
        seen.len()
    );
}

#[test]
fn glibc_with_lazy_binding() {
    check_every_instruction("gcc -O2 -Wl,-z,lazy", 0);
}

#[test]
fn glibc_static_with_only_debug_frame() {
    check_every_instruction("gcc -O2 -static -g -fno-asynchronous-unwind-tables", 0);
}

#[test]
fn program_and_plt_without_cfi() {
    check_every_instruction(
        "gcc -O2 -fno-asynchronous-unwind-tables -Wl,-z,lazy,--no-ld-generated-unwind-info",
        0,
    );
}

/// lld describes no PLT. Rust comes with it.
#[test]
fn lazy_binding_through_the_plt_of_lld() {
    let rustc = Command::new("rustc")
        .args(["--print", "target-libdir"])
        .output();
    let libraries = String::from_utf8(rustc.unwrap().stdout).unwrap();
    let linkers = format!("{}/../bin/gcc-ld", libraries.trim());
    check_every_instruction(&format!("gcc -O2 -B{linkers} -fuse-ld=lld -Wl,-z,lazy"), 0);
}

#[test]
fn musl_dynamic() {
    // The dynamic linker drops its frames one instruction before it jumps to the program.
    check_every_instruction("musl-gcc -O2", 1);
}

#[test]
fn musl_static_without_cfi() {
    check_every_instruction("musl-gcc -O2 -static -s -fno-asynchronous-unwind-tables", 0);
}

#[test]
fn musl_static_with_frame_pointers_only() {
    check_every_instruction("musl-gcc -O0 -static -s -fno-asynchronous-unwind-tables", 0);
}
