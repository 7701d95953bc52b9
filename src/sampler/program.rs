//! Loads the BPF object, attaches its programs, and maps its arrays.
//!
//! Nothing is pinned: all of it goes away with this process's descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aya::maps::{HashMap, Map, MapData, ProgramArray};
use aya::programs::{self, Iter, RawTracePoint};
use aya::{Btf, Ebpf};
use parking_lot::Mutex;

use super::layout::{self, Settings};
use super::off_cpu::WAIT_BUCKETS;
use super::runtimes::RuntimeMap;
use super::{EventSource, Ignored, Options, Probe, Target, btf};
use crate::perf;
use crate::sys::shared_memory::{Access, SharedMemory};
use crate::sys::walkers::Stage;

/// The size of the LRU map of ignored processes. One that is evicted is sampled, and ignored anew.
const MAX_IGNORED: u32 = 8192;
/// The size of the LRU maps of generations and of runtimes. A process that is evicted starts a new
/// generation, or is put back at its next sample.
const MAX_PROCESSES: u32 = 4096;
/// An LRU map hands its free nodes to the CPUs in batches of up to this many, and evicts live
/// entries once all are handed out (`LOCAL_FREE_TARGET` in kernel/bpf/bpf_lru_list.c).
const LRU_NODES_PER_CPU: u32 = 128;

pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/sampler.bpf.o");

#[derive(Debug)]
pub struct Program {
    /// The thread that loads a runtime's stage holds the lock while the verifier runs.
    pub ebpf: Arc<Mutex<Ebpf>>,
    spaces: HashMap<MapData, u32, [u64; 3]>,
    /// The sources that have a probe which wants user frames.
    pub walking_sources: Vec<EventSource>,
    pub cpus: usize,
    pub ring_bytes: usize,
}

impl Program {
    /// Loads what the probes need for native code, and no runtime's stage.
    pub fn load(options: &Options) -> Result<Self> {
        let cpus = perf::possible_cpus()?;
        let settings = settings(options, cpus)?;
        let sources = Vec::from_iter(options.sources().into_iter().map(|(source, _)| source));
        let slots = sources.len().max(1) as u32;
        let types = btf::kernel_types(OBJECT);
        let lru_len = |entries| entries + LRU_NODES_PER_CPU * cpus;
        let len_if = |is_used, len| if is_used { len } else { 1 };
        let has_waits = sources.contains(&EventSource::Switch);
        let has_labels = settings.flags & layout::WITH_LABELS != 0;
        let mut ebpf = btf::loader(types.as_ref())
            .override_global("settings", bytemuck::bytes_of(&settings), true)
            .map_max_entries("cpus", slots * cpus)
            .map_max_entries("workspaces", slots * cpus)
            .map_max_entries("counters", slots * 2 * layout::COUNTERS_PER_TABLE as u32)
            .map_max_entries("waits", len_if(has_waits, WAIT_BUCKETS as u32))
            .map_max_entries("ignored", len_if(options.identify, lru_len(MAX_IGNORED)))
            .map_max_entries(
                "listed_threads",
                len_if(
                    !options.target.tids().is_empty(),
                    layout::MAX_PIDS as u32 / 64,
                ),
            )
            .map_max_entries(
                "label_uses",
                len_if(has_labels, layout::LABEL_BUCKETS as u32),
            )
            .map_max_entries("spaces", lru_len(MAX_PROCESSES))
            .map_max_entries("runtimes", lru_len(MAX_PROCESSES))
            .map_max_entries("ring", settings.ring_bytes)
            .load(&btf::without_lines(OBJECT))?;
        let walks = |source: &EventSource| {
            let is_own = |probe: &&Probe| EventSource::of(probe) == *source;
            let mut probes = options.probes.iter().filter(is_own);
            probes.any(|probe| probe.wants.user_frames > 0)
        };
        let walking_sources = Vec::from_iter(sources.iter().copied().filter(walks));
        let mut hooks = Vec::new();
        if options.target.lists_processes() {
            hooks.push(("on_fork", "sched_process_fork"));
        }
        if !walking_sources.is_empty() {
            hooks.push(("on_irq_work", "irq_work_entry"));
        }
        let (native, stage_name) = (Stage::NATIVE, |source: &EventSource, name| {
            format!("{}_{name}", source.name())
        });
        let walkers = walking_sources
            .iter()
            .map(|it| stage_name(it, native.name()));
        let others = sources.iter().map(|it| stage_name(it, "finish"));
        let entry = sources.contains(&EventSource::Clock).then_some("on_sample");
        let rest = entry.into_iter().chain(hooks.iter().map(|(name, _)| *name));
        let others = others.chain(rest.map(String::from));
        verify_side_by_side(&mut ebpf, [walkers.collect(), others.collect()])?;
        for source in sources {
            if source == EventSource::Switch {
                iterator(&mut ebpf)?.load("task", &Btf::from_sys_fs()?)?;
            }
            load_stage(&mut ebpf, source, "finish", layout::STAGE_FINISH)?;
            if walking_sources.contains(&source) {
                load_stage(&mut ebpf, source, native.name(), native.number())?;
            }
        }
        let program = Self {
            spaces: take_map(&mut ebpf, "spaces")?.try_into()?,
            ebpf: Arc::new(Mutex::new(ebpf)),
            walking_sources,
            cpus: cpus as usize,
            ring_bytes: settings.ring_bytes as usize,
        };
        for (name, tracepoint) in hooks {
            program.hook(name, tracepoint)?;
        }
        Ok(program)
    }

    /// The program that perf events run.
    pub fn sampling_fd(&self) -> Result<OwnedFd> {
        Ok(sampling(&mut self.ebpf.lock())?
            .fd()?
            .as_fd()
            .try_clone_to_owned()?)
    }

    /// Reading it runs the task iterator once over all threads.
    pub fn list_sleepers(&self) -> Result<File> {
        let mut ebpf = self.ebpf.lock();
        let iterator = iterator(&mut ebpf)?;
        let link = iterator
            .attach()
            .context("cannot list the blocked threads")?;
        Ok(iterator.take_link(link)?.into_file()?)
    }

    pub fn map_fd(&self, name: &str) -> Result<OwnedFd> {
        match self.ebpf.lock().map(name) {
            Some(Map::Array(map) | Map::RingBuf(map)) => {
                Ok(map.fd().as_fd().try_clone_to_owned()?)
            }
            _ => bail!("the BPF object has no array {name}"),
        }
    }

    pub fn map_array(&self, name: &str, offset: usize, len_bytes: usize) -> Result<SharedMemory> {
        let memory = SharedMemory::map(self.map_fd(name)?, offset, len_bytes, Access::ReadWrite);
        memory.with_context(|| format!("cannot map the BPF array {name}"))
    }

    pub fn take_ignored(&self) -> Result<Ignored> {
        Ok(Ignored::new(
            take_map(&mut self.ebpf.lock(), "ignored")?.try_into()?,
        ))
    }

    pub fn take_runtimes(&self) -> Result<RuntimeMap> {
        Ok(take_map(&mut self.ebpf.lock(), "runtimes")?.try_into()?)
    }

    /// Makes the process's next sample begin a generation.
    pub fn end_generation(&mut self, tgid: u32) {
        // It has no entry if it has not been sampled lately.
        let _ = self.spaces.remove(&tgid);
    }

    pub fn hook(&self, name: &str, tracepoint: &str) -> Result<()> {
        let mut ebpf = self.ebpf.lock();
        let program = named(&mut ebpf, name)?;
        verify(program)?;
        <&mut RawTracePoint>::try_from(program)?
            .attach(tracepoint)
            .with_context(|| format!("cannot attach to {tracepoint}"))?;
        Ok(())
    }
}

/// Loads the source's copy of a stage, and has tail calls to `number` reach it.
pub fn load_stage(ebpf: &mut Ebpf, source: EventSource, name: &str, number: u8) -> Result<()> {
    let program = named(ebpf, &format!("{}_{name}", source.name()))?;
    verify(program)?;
    let fd = program.fd()?.try_clone()?;
    let stages = ebpf.map_mut(&format!("{}_stages", source.name()));
    let stages = stages.context("the BPF object has no array of stages")?;
    Ok(ProgramArray::try_from(stages)?.set(number.into(), &fd, 0)?)
}

/// Verifies two lists of programs at the same time, which nearly halves the wait for the first sample.
fn verify_side_by_side(ebpf: &mut Ebpf, lists: [Vec<String>; 2]) -> Result<()> {
    let is_in = |list: usize, name: &str| lists[list].iter().any(|each| each == name);
    let wanted = ebpf
        .programs_mut()
        .filter(|(name, _)| is_in(0, name) || is_in(1, name));
    let (mut first, mut second): (Vec<_>, Vec<_>) = wanted.partition(|(name, _)| is_in(0, name));
    let verify_all = |list: &mut Vec<(&str, &mut programs::Program)>| {
        list.iter_mut().try_for_each(|(_, program)| verify(program))
    };
    std::thread::scope(|scope| {
        // What this thread does not load, [`load_stage`] tries again, and reports.
        let _ = std::thread::Builder::new().spawn_scoped(scope, || verify_all(&mut first));
        verify_all(&mut second)
    })
}

/// Loads the program, unless it is loaded.
fn verify(program: &mut programs::Program) -> Result<()> {
    match program {
        _ if program.fd().is_ok() => Ok(()),
        programs::Program::PerfEvent(program) => Ok(program.load()?),
        _ => load_for_good(program.try_into()?),
    }
}

/// A sample can have a hook among its frames, and be named after the stop. The kernel knows a
/// program's name only while it is loaded.
fn load_for_good(program: &mut RawTracePoint) -> Result<()> {
    program.load()?;
    std::mem::forget(program.fd()?.try_clone()?);
    Ok(())
}

/// The verifier's log can run to megabytes, and ends with its complaint.
pub fn summarize_failure(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let lines = Vec::from_iter(text.lines());
    let last = lines[lines.len().saturating_sub(8)..].iter().skip(1);
    Vec::from_iter(lines.first().into_iter().chain(last).copied()).join("\n  ")
}

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    let map = ebpf.take_map(name);
    map.with_context(|| format!("the BPF object has no map {name}"))
}

fn named<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut programs::Program> {
    let program = ebpf.program_mut(name);
    program.with_context(|| format!("the BPF object has no program {name}"))
}

fn sampling(ebpf: &mut Ebpf) -> Result<&mut programs::PerfEvent> {
    Ok(named(ebpf, "on_sample")?.try_into()?)
}

fn iterator(ebpf: &mut Ebpf) -> Result<&mut Iter> {
    Ok(named(ebpf, "on_task")?.try_into()?)
}

fn settings(options: &Options, cpus: u32) -> Result<Settings> {
    let flags = layout::flags([
        (options.target.lists_processes(), layout::ONLY_LISTED),
        (options.target.follows_children(), layout::LIST_CHILDREN),
        (
            !options.target.tids().is_empty(),
            layout::ONLY_LISTED_THREADS,
        ),
        (options.idle, layout::KEEP_IDLE),
        (options.identify, layout::IDENTIFY),
        (
            options.probes.iter().any(|probe| probe.wants.labels),
            layout::WITH_LABELS,
        ),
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
    let (mut source_slots, mut switch_probe) = ([0; layout::MAX_SOURCES], 0);
    for (slot, (source, probe)) in options.sources().into_iter().enumerate() {
        source_slots[source as usize] = slot as u8;
        if source == EventSource::Switch {
            switch_probe = probe as u32;
        }
    }
    Ok(Settings {
        possible_cpus: cpus,
        switch_probe,
        source_slots,
        cgroup_id,
        cgroup_hierarchy,
        seed: fastrand::u64(..),
        pid_namespace: pid_namespace().context("cannot read /proc/self/ns/pid")?,
        flags,
        probes,
        max_kernel_frames: max_stack.unwrap_or(u32::MAX).min(layout::MAX_KERNEL_FRAMES),
        ring_bytes: ring_bytes(cpus, options.shortest_period()),
    })
}

/// A new process's stacks are copied until the collector has seen one, and a read from a cold disk
/// can hold the collector up for tens of milliseconds. So above 1,000 Hz the ring grows with the rate,
/// and holds the copies of about as much time.
fn ring_bytes(cpus: u32, period: Option<Duration>) -> u32 {
    let period_ns = period.map_or(u128::MAX, |period| period.as_nanos().max(1));
    let kilohertz = 1_000_000u128.div_ceil(period_ns) as u64;
    let bytes = (u64::from(cpus) << 19).max(4 << 20) * kilohertz;
    bytes.next_power_of_two().min(32 << 20) as u32
}

fn pid_namespace() -> io::Result<u32> {
    Ok(std::fs::metadata("/proc/self/ns/pid")?.ino() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_grows_with_the_cpus_and_with_a_high_rate() {
        let mib = |cpus, hz| ring_bytes(cpus, Some(Duration::from_secs(1) / hz)) >> 20;
        assert_eq!(
            [99, 1000, 1999, 2999, 50_000].map(|hz| mib(2, hz)),
            [4, 4, 8, 16, 32]
        );
        assert_eq!([12, 4096].map(|cpus| mib(cpus, 99)), [8, 32]);
        assert_eq!(ring_bytes(2, None), 4 << 20);
    }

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
        let ebpf = program.ebpf.lock();
        let others = ebpf.maps().filter_map(|(name, map)| match map {
            Map::LruHashMap(map) => Some((name, map)),
            _ => None,
        });
        for (name, map) in others.chain([("spaces", aya::maps::IterableMap::map(&program.spaces))])
        {
            let len = map.info().unwrap().max_entries();
            assert!(len >= MAX_PROCESSES + 128 * cpus, "{name}: {len}");
            lru_maps += 1;
        }
        assert_eq!(lru_maps, 3);
    }
}
