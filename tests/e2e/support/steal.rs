//! Measures steal time, which is the time that a hypervisor takes from this machine.
//!
//! The sampling clock keeps running during steal time, but the scheduler does not count it as a
//! process's CPU time. So a correct number of samples corresponds to at least the CPU time, and at
//! most the CPU time plus the steal time.

use procfs::{CurrentSI, KernelStats};

pub struct Steal(f64);

fn stolen_seconds() -> f64 {
    let stolen_ms = KernelStats::current().unwrap().total.steal_ms();
    stolen_ms.unwrap_or(0) as f64 / 1e3
}

impl Steal {
    pub fn start() -> Self {
        Self(stolen_seconds())
    }

    /// Reduces `measured` towards `expected`, by at most the steal time since the start.
    pub fn discount(&self, measured: f64, expected: f64, units_per_second: f64) -> f64 {
        let stolen = (stolen_seconds() - self.0) * units_per_second;
        measured - (measured - expected).clamp(0.0, stolen.max(0.0))
    }
}
