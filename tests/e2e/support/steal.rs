//! The time that a hypervisor takes from this machine.
//!
//! The sampling clock runs through it, but the scheduler leaves it out of a process's CPU time. So
//! the right number of samples lies between that of the CPU time, and that with the stolen time.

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

    /// `measured`, less as much of its excess over `expected` as was stolen since the start.
    pub fn discount(&self, measured: f64, expected: f64, units_per_second: f64) -> f64 {
        let stolen = (stolen_seconds() - self.0) * units_per_second;
        measured - (measured - expected).clamp(0.0, stolen.max(0.0))
    }
}
