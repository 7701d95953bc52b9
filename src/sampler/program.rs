//! Loads the BPF object, attaches its programs, and maps its arrays.
//!
//! Nothing is pinned: all of it goes away with this process's descriptors.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use aya::maps::{HashMap, Map, MapData, ProgramArray};
use aya::programs::{self, BtfTracePoint, Iter, RawTracePoint, TracePoint};
use aya::{Btf, Ebpf};
use parking_lot::Mutex;

use super::layout;
use super::off_cpu::WAIT_BUCKETS;
use super::runtimes::RuntimeMap;
use super::settings::{Lanes, settings};
use super::{EventSource, Ignored, MAX_OPERANDS, Options, Probe, btf};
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
/// The size of the LRU map of calls that are under way, for a return probe.
const MAX_CALLS: u32 = 1 << 15;

/// It has the clock and the switches.
const SAMPLER: &[u8] = aya::include_bytes_aligned!(concat!(env!("BPF_OBJECTS"), "/sampler.bpf.o"));
/// It has every event source.
pub const TRACER: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("BPF_OBJECTS"), "/tracer.bpf.o"));

#[derive(Debug)]
pub struct Program {
    /// The thread that loads a runtime's stage holds the lock while the verifier runs.
    pub ebpf: Arc<Mutex<Ebpf>>,
    spaces: HashMap<MapData, u32, [u64; 3]>,
    /// The sources whose stages serve a probe that wants user frames.
    pub walking_sources: Vec<EventSource>,
    pub lanes: Lanes,
    pub ring_bytes: usize,
}

impl Program {
    /// Loads what the probes need for native code, and no runtime's stage.
    pub fn load(options: &Options) -> Result<Self> {
        let cpus = perf::possible_cpus()?;
        let (settings, lanes) = settings(options, cpus)?;
        let sources = Vec::from_iter(options.sources().into_iter().map(|(source, _)| source));
        let slots = sources.len().max(1) as u32;
        let is_basic =
            |source: &EventSource| matches!(source, EventSource::Clock | EventSource::Switch);
        let object = if sources.iter().all(is_basic) {
            SAMPLER
        } else {
            TRACER
        };
        let types = btf::kernel_types(object);
        let lru_len = |entries| entries + LRU_NODES_PER_CPU * cpus;
        let len_if = |is_used, len| if is_used { len } else { 1 };
        let has_waits = sources.contains(&EventSource::Switch);
        let has_labels = settings.flags & layout::WITH_LABELS != 0;
        let mut ebpf = btf::loader(types.as_ref())
            .override_global("settings", bytemuck::bytes_of(&*settings), true)
            .map_max_entries("cpus", lanes.state_count as u32)
            .map_max_entries("workspaces", lanes.workspace_count as u32)
            .map_max_entries(
                "operands",
                (options.probes.len().max(1) * MAX_OPERANDS) as u32,
            )
            .map_max_entries(
                "calls",
                len_if(sources.contains(&EventSource::Kprobe), lru_len(MAX_CALLS)),
            )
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
            .load(&btf::without_lines(object))?;
        let walks = |source: &EventSource| {
            let is_own = |probe: &&Probe| EventSource::of(probe).stage_owner() == *source;
            let mut probes = options.probes.iter().filter(is_own);
            probes.any(|probe| probe.wants.user_frames > 0)
        };
        let is_owner = |owner: &EventSource| sources.iter().any(|it| it.stage_owner() == *owner);
        let owners = Vec::from_iter(EventSource::ALL.into_iter().filter(is_owner));
        let walking_sources = Vec::from_iter(owners.iter().copied().filter(walks));
        let mut hooks = Vec::new();
        if options.target.lists_processes() {
            hooks.push(("on_fork", "sched_process_fork"));
        }
        if !walking_sources.is_empty() {
            hooks.push(("on_irq_work", crate::arch::IRQ_WORK_TRACEPOINT));
        }
        if sources.contains(&EventSource::Fault) {
            hooks.push(("on_page_alloc", "mm_page_alloc"));
        }
        let (native, stage_name) = (Stage::NATIVE, |source: &EventSource, name| {
            format!("{}_{name}", source.stage_prefix())
        });
        let walkers = walking_sources
            .iter()
            .map(|it| stage_name(it, native.name()));
        let others = owners.iter().map(|it| stage_name(it, "finish"));
        let entries = sources.iter().map(|source| source.entry());
        let rest = entries.chain(hooks.iter().map(|(name, _)| *name));
        let others = others.chain(rest.map(String::from));
        verify_side_by_side(&mut ebpf, [walkers.collect(), others.collect()])?;
        if has_waits {
            load_typed(&mut ebpf, sources.contains(&EventSource::Running))?;
        }
        for source in owners {
            load_stage(&mut ebpf, source, "finish", layout::STAGE_FINISH)?;
            if walking_sources.contains(&source) {
                load_stage(&mut ebpf, source, native.name(), native.number())?;
            }
        }
        let program = Self {
            spaces: take_map(&mut ebpf, "spaces")?.try_into()?,
            ebpf: Arc::new(Mutex::new(ebpf)),
            walking_sources,
            lanes,
            ring_bytes: settings.ring_bytes as usize,
        };
        for (name, tracepoint) in hooks {
            program.hook(name, tracepoint)?;
        }
        if sources.contains(&EventSource::Fault) {
            // A kernel that cannot move pages, or has no huge ones, lacks the tracepoint.
            let _ = program.hook("on_page_move", "mm_migrate_pages");
            let _ = program.hook("on_page_move", "mm_collapse_huge_page");
        }
        if settings.flags & layout::WITH_OPERANDS != 0 {
            program.write_operands(&options.probes)?;
        }
        Ok(program)
    }

    fn write_operands(&self, probes: &[Probe]) -> Result<()> {
        let table = self.map_array("operands", 0, probes.len() * MAX_OPERANDS * 8)?;
        for (probe, slots) in probes.iter().zip(table.words().chunks(MAX_OPERANDS)) {
            for (operand, slot) in probe.wants.operands.iter().zip(slots) {
                slot.store(bytemuck::cast(operand.layout()), Relaxed);
            }
        }
        Ok(())
    }

    /// The program that the source's perf events run.
    pub fn entry_fd(&self, source: EventSource) -> Result<OwnedFd> {
        let mut ebpf = self.ebpf.lock();
        Ok(named(&mut ebpf, source.entry())?
            .fd()?
            .as_fd()
            .try_clone_to_owned()?)
    }

    /// Loads that program for tracepoints once more, because a tracepoint takes each only once.
    pub fn copy_tracepoint_entry(&self) -> Result<OwnedFd> {
        let mut ebpf = self.ebpf.lock();
        let entry: &mut TracePoint =
            named(&mut ebpf, EventSource::Tracepoint.entry())?.try_into()?;
        entry.unload()?;
        entry.load()?;
        Ok(entry.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Has new threads timed from their first wait for a CPU.
    pub fn hook_births(&self) -> Result<()> {
        let attached = births(&mut self.ebpf.lock())?.attach();
        attached
            .map(drop)
            .context("cannot attach to sched_wakeup_new")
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
    let program = named(ebpf, &format!("{}_{name}", source.stage_prefix()))?;
    verify(program)?;
    let fd = program.fd()?.try_clone()?;
    let stages = ebpf.map_mut(&format!("{}_stages", source.stage_prefix()));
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
        programs::Program::TracePoint(program) => Ok(program.load()?),
        programs::Program::KProbe(program) => Ok(program.load()?),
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

/// Loads the programs whose arguments the kernel's types describe.
fn load_typed(ebpf: &mut Ebpf, with_births: bool) -> Result<()> {
    let types = Btf::from_sys_fs()?;
    if with_births {
        births(ebpf)?.load("sched_wakeup_new", &types)?;
    }
    Ok(iterator(ebpf)?.load("task", &types)?)
}

fn births(ebpf: &mut Ebpf) -> Result<&mut BtfTracePoint> {
    Ok(named(ebpf, "on_birth")?.try_into()?)
}

fn iterator(ebpf: &mut Ebpf) -> Result<&mut Iter> {
    Ok(named(ebpf, "on_task")?.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lru_maps_have_room_for_what_each_cpu_reserves() {
        let program = Program::load(&Options {
            target: super::super::Target::Machine,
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
