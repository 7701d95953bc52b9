//! Loads the BPF object, attaches its programs, and maps its arrays.
//!
//! Nothing is pinned: all of it goes away with this process's descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use aya::maps::Map;
use aya::programs::{self, Iter, RawTracePoint};
use aya::{Btf, Ebpf};

use super::layout::{self, Settings};
use super::{Ignored, Options, Probe, Target, btf};
use crate::perf;
use crate::sys::shared_memory::{Access, SharedMemory};

/// Processes that were on a CPU lately. One that is evicted is sampled, and ignored anew.
const MAX_IGNORED: u32 = 8192;
/// The processes that have a generation, and those known to run Python. One that is evicted starts
/// a new generation, or is put back at its next sample.
const MAX_PROCESSES: u32 = 4096;
/// An LRU map hands its free nodes to the CPUs in batches of up to this many, and evicts live
/// entries once all are handed out (`LOCAL_FREE_TARGET` in kernel/bpf/bpf_lru_list.c).
const LRU_NODES_PER_CPU: u32 = 128;

pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/sampler.bpf.o");
pub const OFF_CPU_OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/off_cpu.bpf.o");

#[derive(Debug)]
pub struct Program {
    ebpf: Ebpf,
    pub cpus: usize,
    pub ring_bytes: usize,
}

impl Program {
    pub fn load(options: &Options) -> Result<Self> {
        let cpus = perf::possible_cpus()?;
        let settings = settings(options, cpus)?;
        let off_cpu = options.min_block().is_some();
        let object = if off_cpu { OFF_CPU_OBJECT } else { OBJECT };
        let types = btf::kernel_types(object);
        let lru_len = |entries| entries + LRU_NODES_PER_CPU * cpus;
        let ignored = if options.identify {
            lru_len(MAX_IGNORED)
        } else {
            1
        };
        let ebpf = btf::loader(types.as_ref())
            .override_global("settings", bytemuck::bytes_of(&settings), true)
            .map_max_entries("cpus", cpus)
            .map_max_entries("ignored", ignored)
            .map_max_entries("spaces", lru_len(MAX_PROCESSES))
            .map_max_entries("pythons", lru_len(MAX_PROCESSES))
            .map_max_entries("ring", settings.ring_bytes)
            .load(object)?;
        let mut program = Self {
            ebpf,
            cpus: cpus as usize,
            ring_bytes: settings.ring_bytes as usize,
        };
        match off_cpu {
            true => program.iterator()?.load("task", &Btf::from_sys_fs()?)?,
            false => program.sampling()?.load()?,
        }
        if options.target.lists_processes() {
            program.hook("on_fork", "sched_process_fork")?;
        }
        if options
            .probes
            .iter()
            .any(|probe| probe.wants.user_frames > 0)
        {
            program.hook("on_irq_work", "irq_work_entry")?;
        }
        Ok(program)
    }

    /// The program that perf events run.
    pub fn sampling_fd(&mut self) -> Result<OwnedFd> {
        Ok(self.sampling()?.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Reading it runs the task iterator once over all threads.
    pub fn list_sleepers(&mut self) -> Result<File> {
        let iterator = self.iterator()?;
        let link = iterator
            .attach()
            .context("cannot list the blocked threads")?;
        Ok(iterator.take_link(link)?.into_file()?)
    }

    pub fn map_fd(&self, name: &str) -> Result<BorrowedFd<'_>> {
        match self.ebpf.map(name) {
            Some(Map::Array(map) | Map::RingBuf(map)) => Ok(map.fd().as_fd()),
            _ => bail!("the BPF object has no array {name}"),
        }
    }

    pub fn map_array(&self, name: &str, len_bytes: usize) -> Result<SharedMemory> {
        let memory = SharedMemory::map(self.map_fd(name)?, 0, len_bytes, Access::ReadWrite);
        memory.with_context(|| format!("cannot map the BPF array {name}"))
    }

    pub fn take_ignored(&mut self) -> Result<Ignored> {
        let map = self.ebpf.take_map("ignored");
        let map = map.context("the BPF object has no map of ignored processes")?;
        Ok(Ignored::new(map.try_into()?))
    }

    pub fn take_pythons(&mut self) -> Result<super::python::Map> {
        let map = self.ebpf.take_map("pythons");
        let map = map.context("the BPF object has no map of Python processes")?;
        Ok(map.try_into()?)
    }

    /// Makes the process's next sample begin a generation.
    pub fn end_generation(&mut self, tgid: u32) {
        type Spaces<'a> = aya::maps::HashMap<&'a mut aya::maps::MapData, u32, [u64; 3]>;
        if let Some(Ok(mut spaces)) = self.ebpf.map_mut("spaces").map(Spaces::try_from) {
            // It has no entry if it has not been sampled lately.
            let _ = spaces.remove(&tgid);
        }
    }

    fn named(&mut self, name: &str) -> Result<&mut programs::Program> {
        let program = self.ebpf.program_mut(name);
        program.with_context(|| format!("the BPF object has no program {name}"))
    }

    fn sampling(&mut self) -> Result<&mut programs::PerfEvent> {
        Ok(self.named("on_sample")?.try_into()?)
    }

    fn iterator(&mut self) -> Result<&mut Iter> {
        Ok(self.named("on_task")?.try_into()?)
    }

    pub fn hook(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.named(name)?.try_into()?;
        if program.fd().is_err() {
            program.load()?;
            // A sample can have the hook among its frames, and be named after the stop. The
            // kernel knows a program's name only while it is loaded.
            std::mem::forget(program.fd()?.try_clone()?);
        }
        program
            .attach(tracepoint)
            .with_context(|| format!("cannot attach to {tracepoint}"))?;
        Ok(())
    }
}

fn settings(options: &Options, cpus: u32) -> Result<Settings> {
    let flags = layout::flags([
        (options.target.lists_processes(), layout::ONLY_LISTED),
        (options.target.follows_children(), layout::LIST_CHILDREN),
        (options.idle, layout::KEEP_IDLE),
        (options.identify, layout::IDENTIFY),
    ]);
    let probes = std::array::from_fn(|index| {
        options
            .probes
            .get(index)
            .map(Probe::layout)
            .unwrap_or_default()
    });
    let max_stack =
        perf::kernel_setting("perf_event_max_stack").and_then(|n| u32::try_from(n).ok());
    let (cgroup_id, cgroup_hierarchy) = match &options.target {
        Target::Cgroup(cgroup) => (cgroup.id, cgroup.hierarchy.into()),
        _ => (0, 0),
    };
    Ok(Settings {
        cgroup_id,
        cgroup_hierarchy,
        seed: fastrand::u64(..),
        pid_namespace: pid_namespace().context("cannot read /proc/self/ns/pid")?,
        flags,
        probes,
        max_kernel_frames: max_stack.unwrap_or(u32::MAX).min(layout::MAX_KERNEL_FRAMES),
        ring_bytes: (cpus << 19).next_power_of_two().clamp(4 << 20, 32 << 20),
    })
}

fn pid_namespace() -> io::Result<u32> {
    Ok(std::fs::metadata("/proc/self/ns/pid")?.ino() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lru_maps_have_room_for_what_each_cpu_reserves() {
        let program = Program::load(&Options {
            target: Target::Machine,
            probes: Vec::new(),
            idle: false,
            may_fall_back: false,
            identify: true,
        });
        let (program, cpus) = (program.unwrap(), perf::possible_cpus().unwrap());
        let mut lru_maps = 0;
        for (name, map) in program.ebpf.maps() {
            if let Map::LruHashMap(map) = map {
                let len = map.info().unwrap().max_entries();
                assert!(len >= MAX_PROCESSES + 128 * cpus, "{name}: {len}");
                lru_maps += 1;
            }
        }
        assert_eq!(lru_maps, 3);
    }
}
