//! What the user can say about a profile that the file itself does not.

use super::Source;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Which of a pprof file's sample types to read.
    pub sample_type: Option<String>,
    /// The bpftrace map to read.
    pub map: Option<String>,
    pub kernel_stack: Option<KernelStack>,
    pub prints: Option<Prints>,
    /// The perf event to read.
    pub event: Option<String>,
    /// Whether perf's samples weigh their periods even when those are not times.
    pub periods: bool,
}

impl Options {
    /// A warning for each option that was given and means nothing for `source`.
    pub(super) fn unused_by(&self, source: Source) -> impl Iterator<Item = String> {
        let (bpftrace, perf) = (
            (Source::Bpftrace, "bpftrace"),
            (Source::PerfScript, "`perf script`"),
        );
        let options = [
            ("--map", self.map.is_some(), bpftrace),
            ("--kernel-stack", self.kernel_stack.is_some(), bpftrace),
            ("--prints", self.prints.is_some(), bpftrace),
            ("--event", self.event.is_some(), perf),
            ("--periods", self.periods, perf),
        ];
        (options.into_iter())
            .filter(move |&(_, is_given, (format, _))| is_given && format != source)
            .map(|(name, _, (_, tool))| format!("{name} has no effect: this is not {tool} text"))
    }
}

/// Which stack in a bpftrace key is the kernel's.
#[derive(Clone, Copy, Debug)]
pub enum KernelStack {
    First,
    Second,
    None,
}

/// Which prints to count of a bpftrace map that is printed several times.
#[derive(Clone, Copy, Debug)]
pub enum Prints {
    Sum,
    Last,
}
