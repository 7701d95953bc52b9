//! What the user can say about a text profile that the text itself does not.

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The bpftrace map to read.
    pub map: Option<String>,
    pub kernel_stack: Option<KernelStack>,
    pub prints: Option<Prints>,
    /// The perf event to read.
    pub event: Option<String>,
    /// Whether perf's samples weigh their periods even when those are not times.
    pub periods: bool,
}

/// Which stack in a bpftrace key is the kernel's.
#[derive(Clone, Copy, Debug)]
pub enum KernelStack {
    First,
    Second,
    None,
}

/// What counts of a bpftrace map that is printed several times.
#[derive(Clone, Copy, Debug)]
pub enum Prints {
    Sum,
    Last,
}
