//! Processes, and what code they have mapped as time goes by.

mod binaries;
mod cgroup;
mod container;
mod mappings;
mod names;
mod pid_set;
mod proc;
mod tracker;
mod watcher;

pub use cgroup::Cgroup;
pub use container::find_container;
#[cfg(test)]
pub use mappings::Mapping;
pub use mappings::{Backing, Mappings};
pub use pid_set::PidSet;
pub use proc::{check_pid, check_root, descendants, is_alive, proc_dir, tids};
pub use tracker::{AddressSpace, ExecStamp, Task, Tracker};
