//! What differs in the kernel for arm64.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

/// The interrupt by which perf wakes its readers is one that the CPU sends to itself.
pub const IRQ_WORK_TRACEPOINT: &str = "ipi_entry";
/// The code of the core kernel is smaller than this, and its whole image is larger.
const CORE_BYTES: u64 = 24 << 20;

/// Modules can lie on either side of the core kernel, whose start is the first symbol. If that is
/// hidden, all code counts as loaded, which only costs time.
pub fn is_loaded_kernel_code(address: u64, _lowest: u64) -> bool {
    static CORE_START: LazyLock<Option<u64>> = LazyLock::new(|| {
        let line = BufReader::new(File::open("/proc/kallsyms").ok()?)
            .lines()
            .next()?
            .ok()?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok()
    });
    address.wrapping_sub(CORE_START.unwrap_or(0)) >= CORE_BYTES
}
