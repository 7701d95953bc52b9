//! Processes, and what code they have mapped as time goes by.

mod binaries;
mod mappings;
mod pid_set;
mod proc;
mod tracker;
mod watcher;

pub use mappings::{Backing, Mappings};
pub use pid_set::PidSet;
pub use proc::{check_pid, proc_dir};
pub use tracker::{AddressSpace, ExecStamp, Task, Tracker};
