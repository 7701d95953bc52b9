//! What differs in the kernel for x86-64.

/// It fires in the interrupt by which perf wakes its readers.
pub const IRQ_WORK_TRACEPOINT: &str = "irq_work_entry";

/// Whether `address` is in a module or a BPF program, given the lowest kernel address that has been
/// seen. The core kernel has 512 MiB, or 1 GiB if it is built to take a random place.
pub fn is_loaded_kernel_code(address: u64, lowest: u64) -> bool {
    const AFTER_FIXED_KERNEL: u64 = 0xffff_ffff_a000_0000;
    const AFTER_RANDOM_KERNEL: u64 = 0xffff_ffff_c000_0000;
    match lowest < AFTER_FIXED_KERNEL {
        true => address >= AFTER_FIXED_KERNEL,
        false => address >= AFTER_RANDOM_KERNEL,
    }
}
