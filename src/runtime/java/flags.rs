//! Reads a JVM's flags from its memory, through the tables that HotSpot exports for debuggers
//! (src/hotspot/share/runtime/vmStructs.hpp).
//!
//! The command line is only the fallback: flags also come from files and from the environment.

use std::os::unix::fs::FileExt;

use crate::elf::Binary;
use crate::process::{Identity, Mapping, memory};
use crate::sys::guarded_file::GuardedFile;

/// Each table has about a thousand entries.
const MAX_ENTRIES: u64 = 8192;
/// `Compiler.perfmap` came with this version.
const FIRST_VERSION: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub preserve_frame_pointer: bool,
    pub disable_attach_mechanism: bool,
    pub start_attach_listener: bool,
    /// `-Xrs`
    pub reduce_signal_usage: bool,
    pub is_too_old: bool,
    /// Started by another program than Java's launcher, which may have its own use for SIGQUIT.
    pub is_embedded: bool,
}

/// libjvm.so as a process has it loaded.
pub struct Library<'a> {
    binary: &'a Binary,
    bias: u64,
}

impl<'a> Library<'a> {
    /// `None` for another maker's JVM.
    pub fn new(binary: &'a Binary, mapping: &Mapping) -> Option<Self> {
        binary.export("gHotSpotVMStructs")?;
        let (offsets, address) = binary.code_segments().next()?;
        let start = mapping.start.wrapping_sub(mapping.offset.0);
        let bias = start.wrapping_add(offsets.start.0).wrapping_sub(address.0);
        Some(Self { binary, bias })
    }
}

impl Flags {
    pub fn read(tgid: u32, library: &Library<'_>) -> Self {
        let file = memory(tgid, tgid);
        let exact = file.and_then(|file| Memory { file, library }.flags());
        let given = || Some(Self::given(&Identity::read(tgid, tgid).ok()?.command_line));
        exact.or_else(given).unwrap_or_default()
    }

    fn given(command_line: &str) -> Self {
        let is_on = |name: &str| {
            let mut signs = command_line.rsplit(' ');
            signs.find_map(|word| word.strip_prefix("-XX:")?.strip_suffix(name)) == Some("+")
        };
        let has_xrs = command_line.split(' ').any(|word| word == "-Xrs");
        Self {
            preserve_frame_pointer: is_on("PreserveFramePointer"),
            disable_attach_mechanism: is_on("DisableAttachMechanism"),
            start_attach_listener: is_on("StartAttachListener"),
            reduce_signal_usage: has_xrs || is_on("ReduceSignalUsage"),
            ..Self::default()
        }
    }
}

struct Memory<'a> {
    file: GuardedFile,
    library: &'a Library<'a>,
}

impl Memory<'_> {
    fn flags(&self) -> Option<Flags> {
        let version = self.field("Abstract_VM_Version", "_vm_major_version", "Address");
        let is_too_old = u32::from_ne_bytes(self.bytes(version?)?) < FIRST_VERSION;
        let of_flag = |name, column| self.field("JVMFlag", name, column);
        let table = || {
            let first = self.word(of_flag("flags", "Address")?)?;
            let count = self.word(of_flag("numFlags", "Address")?)?.min(MAX_ENTRIES);
            let size = self.cell("Type", &[("TypeName", "JVMFlag")], "Size")?;
            let (name_at, value_at) = (of_flag("_name", "Offset")?, of_flag("_addr", "Offset")?);
            let is_on = |name| {
                let mut flags = (0..count).map(|i| first.wrapping_add(i.wrapping_mul(size)));
                let flag = flags.find(|flag| self.points_to(flag.wrapping_add(name_at), name))?;
                Some(self.bytes(self.word(flag.wrapping_add(value_at))?)? != [0])
            };
            Some(Flags {
                preserve_frame_pointer: is_on("PreserveFramePointer")?,
                disable_attach_mechanism: is_on("DisableAttachMechanism")?,
                start_attach_listener: is_on("StartAttachListener")?,
                reduce_signal_usage: is_on("ReduceSignalUsage")?,
                is_too_old,
                is_embedded: false,
            })
        };
        table().or(is_too_old.then(|| Flags {
            is_too_old,
            ..Flags::default()
        }))
    }

    fn field(&self, of: &str, name: &str, column: &str) -> Option<u64> {
        self.cell("Struct", &[("TypeName", of), ("FieldName", name)], column)
    }

    /// `column` of the row of `table` whose columns have the texts in `keys`.
    fn cell(&self, table: &str, keys: &[(&str, &str)], column: &str) -> Option<u64> {
        let exported = |suffix: &str| {
            let address = self
                .library
                .binary
                .export(&format!("gHotSpotVM{table}{suffix}"))?;
            self.word(address.0.wrapping_add(self.library.bias))
        };
        let offset = |column: &str| exported(&format!("Entry{column}Offset"));
        let keys = keys
            .iter()
            .map(|&(column, text)| Some((offset(column)?, text)));
        let keys: Vec<_> = keys.collect::<Option<_>>()?;
        let (first, stride) = (exported("s")?, exported("EntryArrayStride")?);
        let rows = (0..MAX_ENTRIES).map(|i| first.wrapping_add(i.wrapping_mul(stride)));
        let row = rows
            .take_while(|row| self.word(row.wrapping_add(keys[0].0)).unwrap_or(0) != 0)
            .find(|row| {
                keys.iter()
                    .all(|&(at, text)| self.points_to(row.wrapping_add(at), text))
            })?;
        self.word(row.wrapping_add(offset(column)?))
    }

    fn points_to(&self, pointer: u64, text: &str) -> bool {
        let mut found = vec![0; text.len() + 1];
        let read = |address| self.file.read_exact_at(&mut found, address).is_ok();
        self.word(pointer).is_some_and(read) && found.strip_suffix(&[0]) == Some(text.as_bytes())
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }

    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_mention_of_a_flag_holds() {
        let flags = Flags::given(
            "java -XX:+PreserveFramePointer -Xrs -XX:-PreserveFramePointer -XX:+DisableAttachMechanism A",
        );
        assert!(!flags.preserve_frame_pointer);
        assert!(flags.reduce_signal_usage && flags.disable_attach_mechanism);
    }
}
