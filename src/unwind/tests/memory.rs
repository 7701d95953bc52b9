//! Reads the code and the stack of a stopped process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use procfs::process::{MMapPath, MemoryMap, Process};

use super::open;
use crate::elf::{Binary, FileOffset};
use crate::unwind::{Code, Cursor, Cut, Registers, StackCopy, Unwinder};

pub struct Memory {
    pub process: Process,
    pub file: File,
    maps: Vec<MemoryMap>,
    binaries: HashMap<PathBuf, Arc<Binary>>,
    vdso: Arc<Binary>,
}

impl Memory {
    pub fn of(pid: i32) -> Self {
        let process = Process::new(pid).unwrap();
        let mut memory = Self {
            file: process.mem().unwrap(),
            process,
            maps: Vec::new(),
            binaries: HashMap::default(),
            vdso: Arc::new(Binary::vdso().unwrap()),
        };
        memory.read_maps();
        memory
    }

    /// The frames of the main thread, which is stopped with `registers`.
    pub fn walk(&self, unwinder: &mut Unwinder, registers: Registers) -> (Vec<u64>, Option<Cut>) {
        let cursor = Cursor {
            registers,
            interrupted: true,
            code: None,
        };
        let (stack, mut frames) = (self.stack(registers.sp()), Vec::new());
        let cut = unwinder.walk(cursor, &stack, |at| self.code_at(at), &mut frames, |_| {});
        (frames, cut)
    }

    pub fn read_maps(&mut self) {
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

    pub fn name(&self, address: u64) -> String {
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

    pub fn mnemonic(&self, address: u64) -> Mnemonic {
        let mut bytes = [0; 15];
        let len = self.file.read_at(&mut bytes, address).unwrap();
        Decoder::new(64, &bytes[..len], DecoderOptions::NONE)
            .decode()
            .mnemonic()
    }
}
