//! Walks the stack at each instruction of a program, and compares with the calls that it has made.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use procfs::process::{MMapPath, MemoryMap, Process};

use super::{build, open};
use crate::elf::{Binary, FileOffset};
use crate::sys::tracee::Tracee;
use crate::unwind::x86_64::SYSCALL_RESULT;
use crate::unwind::{Code, Cursor, Registers, StackCopy, Unwinder};

struct Memory {
    process: Process,
    file: File,
    maps: Vec<MemoryMap>,
    binaries: HashMap<PathBuf, Arc<Binary>>,
    vdso: Arc<Binary>,
}

impl Memory {
    fn read_maps(&mut self) {
        self.maps = self.process.maps().unwrap().0;
        for map in &self.maps {
            if let MMapPath::Path(path) = &map.pathname {
                self.binaries
                    .entry(path.clone())
                    .or_insert_with(|| Arc::new(open(path)));
            }
        }
    }

    fn map(&self, address: u64) -> Option<&MemoryMap> {
        self.maps
            .iter()
            .find(|map| (map.address.0..map.address.1).contains(&address))
    }

    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        let map = self.map(address)?;
        let binary = match &map.pathname {
            MMapPath::Path(path) => &self.binaries[path],
            MMapPath::Vdso => &self.vdso,
            _ => return None,
        };
        Some(Code::File(
            binary,
            FileOffset(address - map.address.0 + map.offset),
        ))
    }

    fn name(&self, address: u64) -> String {
        match self.code_at(address) {
            Some(Code::File(binary, at)) => format!("{}+{:#x}", binary.path().display(), at.0),
            _ => format!("{address:#x}"),
        }
    }

    fn stack(&self, sp: u64) -> StackCopy {
        let top = self
            .maps
            .iter()
            .find(|map| map.pathname == MMapPath::Stack)
            .unwrap()
            .address
            .1;
        let mut bytes = vec![0; (top - sp + 128) as usize];
        self.file.read_exact_at(&mut bytes, sp - 128).unwrap();
        let mut stack = StackCopy::default();
        stack.push(sp - 128, &bytes);
        stack
    }

    fn mnemonic(&self, address: u64) -> Mnemonic {
        let mut bytes = [0; 15];
        let len = self.file.read_at(&mut bytes, address).unwrap();
        Decoder::new(64, &bytes[..len], DecoderOptions::NONE)
            .decode()
            .mnemonic()
    }
}

/// No stack may be wrong, and at most `most_cut` instructions may have a truncated one.
fn replay(command: &str, most_cut: usize) {
    let dir = tempfile::tempdir().unwrap();
    let tracee = Tracee::start(Command::new(build(dir.path(), command)).env_clear());
    let process = Process::new(tracee.pid()).unwrap();
    let entry = process.auxv().unwrap()[&libc::AT_ENTRY];
    let mut memory = Memory {
        file: process.mem().unwrap(),
        process,
        maps: Vec::new(),
        binaries: HashMap::default(),
        vdso: Arc::new(Binary::vdso().unwrap()),
    };
    memory.read_maps();
    let mut unwinder = Unwinder::default();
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
            let cursor = Cursor {
                registers,
                interrupted: true,
                code: None,
            };
            let (stack, mut frames) = (memory.stack(registers.sp()), Vec::new());
            let end = unwinder.walk(cursor, &stack, |at| memory.code_at(at), &mut frames, |_| {});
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
        let stopped_by = match tracee.step(signal) {
            Ok(stopped_by) => stopped_by,
            Err(status) => break assert_eq!(status, 0),
        };
        let before =
            std::mem::replace(&mut registers, Registers::from_pt_regs(&tracee.registers()));
        let pushed = || {
            let mut word = [0; 8];
            memory
                .file
                .read_exact_at(&mut word, registers.sp())
                .unwrap();
            u64::from_le_bytes(word)
        };
        let is_sigreturn = before.get(SYSCALL_RESULT) == Some(libc::SYS_rt_sigreturn as u64);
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
    replay("gcc -O2 -Wl,-z,lazy", 0);
}

#[test]
fn glibc_static_with_only_debug_frame() {
    replay("gcc -O2 -static -g -fno-asynchronous-unwind-tables", 0);
}

#[test]
fn program_and_plt_without_cfi() {
    replay(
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
    replay(&format!("gcc -O2 -B{linkers} -fuse-ld=lld -Wl,-z,lazy"), 0);
}

#[test]
fn musl_dynamic() {
    // The dynamic linker drops its frames one instruction before it jumps to the program.
    replay("musl-gcc -O2", 1);
}

#[test]
fn musl_static_without_cfi() {
    replay("musl-gcc -O2 -static -s -fno-asynchronous-unwind-tables", 0);
}

#[test]
fn musl_static_with_frame_pointers_only() {
    replay("musl-gcc -O0 -static -s -fno-asynchronous-unwind-tables", 0);
}
