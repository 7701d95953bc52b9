//! `--wall`, `--memory` and `--probe`, on a workload whose calls, faults and waits are known.

mod memory;
mod outputs;
mod probes;
mod wall;

use crate::support::workload::Built;

pub fn workload() -> Built {
    Built::new("events.c", &["-O2", "-pthread"])
}
