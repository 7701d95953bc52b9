//! Reads numbers and bytes from a target's memory. Any address may be wrong, and then gives `None`.

use std::os::unix::fs::FileExt;

#[derive(Clone, Copy)]
pub struct Memory<'a>(pub &'a dyn FileExt);

impl Memory<'_> {
    fn array<const N: usize>(self, base: u64, offset: impl Into<u64>) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let address = base.checked_add(offset.into())?;
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub fn word(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    /// A word that is not null.
    pub fn pointer(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    pub fn u32(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        Some(u32::from_le_bytes(self.array(base, offset)?).into())
    }

    pub fn u16(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        Some(u16::from_le_bytes(self.array(base, offset)?).into())
    }

    pub fn u8(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        Some(u8::from_le_bytes(self.array(base, offset)?).into())
    }

    /// The caller bounds `len_bytes`.
    pub fn bytes(self, address: u64, len_bytes: u64) -> Option<Vec<u8>> {
        Some(self.bytes_up_to(address, len_bytes)).filter(|bytes| bytes.len() as u64 == len_bytes)
    }

    /// Gives fewer bytes where the mapping ends. The caller bounds `len_bytes`.
    pub fn bytes_up_to(self, address: u64, len_bytes: u64) -> Vec<u8> {
        let mut bytes = vec![0; len_bytes as usize];
        let len = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(len);
        bytes
    }
}
