//! Asks the kernel for the name of one of its addresses.
//!
//! That takes microseconds, where `/proc/kallsyms` takes more than the rest of a short recording.
//! The answer is also exact and current, since the kernel knows each function's size.

use anyhow::{Context, Result};
use aya::maps::{Array, MapData};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};

use crate::sys::seccomp;

const OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/objects/names.bpf.o");

pub struct KernelNames {
    ebpf: Ebpf,
    answer: Array<MapData, [u8; 640]>,
}

impl KernelNames {
    /// Fails without the right to use BPF.
    pub fn load() -> Result<Self> {
        // The object reads no kernel type, so the loader need not find them.
        let mut ebpf = seccomp::without_files(EbpfLoader::new).load(OBJECT)?;
        let answer = ebpf.take_map("name").context("no map")?.try_into()?;
        let mut names = Self { ebpf, answer };
        names.program()?.load()?;
        Ok(names)
    }

    /// The function at `address` and the offset in it, if the kernel knows one.
    pub fn function(&mut self, address: u64) -> Result<Option<(String, u64)>> {
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = address;
        let len = self.program()?.test_run(options)?.return_value as usize;
        let text = self.answer.get(&0, 0)?;
        let text = len.checked_sub(1).and_then(|len| text.get(..len));
        Ok(parse(str::from_utf8(text.context("no answer")?)?))
    }

    fn program(&mut self) -> Result<&mut RawTracePoint> {
        let program = self.ebpf.program_mut("name_address");
        Ok(program.context("no program")?.try_into()?)
    }
}

/// `NAME+0xOFFSET/0xSIZE [MODULE]`, or else the bare address.
fn parse(answer: &str) -> Option<(String, u64)> {
    let (name, rest) = answer.split_once("+0x")?;
    let offset_bytes = u64::from_str_radix(rest.split_once('/')?.0, 16).ok()?;
    Some((name.to_owned(), offset_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_of_kallsyms() {
        let listed = std::fs::read_to_string("/proc/kallsyms").unwrap();
        let mut names = KernelNames::load().unwrap();
        for function in ["vfs_read", "schedule"] {
            let suffix = format!(" T {function}");
            let address = listed.lines().find_map(|line| line.strip_suffix(&suffix));
            let address = u64::from_str_radix(address.unwrap(), 16).unwrap();
            let found = names.function(address + 5).unwrap();
            assert_eq!(found, Some((function.to_owned(), 5)));
        }
        assert_eq!(names.function(0xffff_8000_0000_0000).unwrap(), None);
    }

    #[test]
    fn a_module_is_no_part_of_the_name() {
        let found = parse("ext4_read+0x1a/0x80 [ext4]");
        assert_eq!(found, Some(("ext4_read".to_owned(), 0x1a)));
    }
}
