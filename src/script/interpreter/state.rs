//! What a running program keeps between its probes: its maps, its stacks and its output.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::counted;
use super::map_store::{MapStore, Selection};
use super::output::{Output, OutputFormat};
use super::stacks::Stacks;
use super::value::Text;
use crate::perf::now_ns;
use crate::sampler::Origin;
use crate::script::program::{Expr, MapId, Probe, Program, StackMode};
use crate::script::visit::Node;
use crate::session::{Notice, StackBuilder};
use crate::symbolize;

#[derive(Clone, Debug)]
pub struct Setup {
    pub format: OutputFormat,
    pub cpid: u32,
    pub sources: symbolize::Sources,
}

pub struct Interpreter<'a> {
    pub(super) program: &'a Program,
    /// For each probe, the operands that its samples hold.
    pub(super) operands: Vec<Vec<Origin>>,
    pub(super) user_names: HashMap<u32, Text>,
    pub(super) cgroup_paths: HashMap<u64, Text>,
    pub(super) maps: Vec<MapStore<'a>>,
    pub(super) stacks: Stacks,
    pub(super) output: Output<'a>,
    pub(super) cpid: u32,
    pub(super) started_ns: u64,
    /// When `nsecs` was 0, from the Unix epoch.
    pub(super) clock_origin: Duration,
    pub(super) exit_status: Option<u8>,
}

impl<'a> Interpreter<'a> {
    /// `out` should be buffered.
    pub fn new(program: &'a Program, setup: Setup, out: &'a mut dyn Write) -> Self {
        let output = Output::new(program, setup.format, out);
        let started_ns = now_ns();
        Self {
            program,
            operands: program.probes.iter().map(Probe::operands).collect(),
            user_names: HashMap::default(),
            cgroup_paths: HashMap::default(),
            maps: program.maps.iter().map(MapStore::new).collect(),
            stacks: Stacks::new(symbolize::Options {
                inline: output.is_folded || program.probes.iter().any(takes_folded_stack),
                lines: false,
                mangled: !program.settings.cpp_demangle,
                sources: setup.sources,
            }),
            output,
            cpid: setup.cpid,
            started_ns,
            clock_origin: since_epoch().saturating_sub(Duration::from_nanos(started_ns)),
            exit_status: None,
        }
    }

    pub fn stack_builder(&mut self) -> &mut StackBuilder {
        &mut self.stacks.builder
    }

    /// Writes JSON's `attached_probes` line.
    pub fn announce(&mut self) -> io::Result<()> {
        self.output.announce(self.program.probes.len())
    }

    /// Accounts for samples that never arrived.
    pub fn lose(&mut self, weight: u64) {
        self.stacks.lose(weight);
        for store in &mut self.maps {
            store.lost = store.lost.saturating_add(weight);
        }
    }

    /// Present once `exit()` has run. Probes can still be run after that.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status
    }

    pub fn print_maps(&mut self) -> io::Result<()> {
        (0..self.maps.len()).try_for_each(|map| self.print_map(map, Selection::default()))
    }

    /// Prints the final maps, and says what they lack.
    pub fn finish(mut self) -> io::Result<Vec<Notice>> {
        self.output.separate()?;
        if self.program.settings.print_maps_on_exit {
            self.print_maps()?;
        }
        let mut notices = self.stacks.notices(self.output.is_folded);
        if let count @ 1.. = self.output.negative_lines {
            notices.push(Notice {
                what: format!("folded lines cannot have a negative value: {count} left out"),
                remedy: "print the map as text or JSON".into(),
            });
        }
        Ok(notices)
    }

    pub(super) fn print_map(&mut self, map: MapId, selection: Selection) -> io::Result<()> {
        let meta = || match selection.div {
            0 | 1 => counted::meta(self.program, map),
            _ => counted::unknown(),
        };
        self.output
            .map(&self.maps[map], selection, self.stacks.names(), meta)
    }
}

fn takes_folded_stack(probe: &Probe) -> bool {
    let mut nodes = probe.nodes();
    nodes
        .any(|node| matches!(node, Node::Expr(Expr::Stack(kind)) if kind.mode == StackMode::Folded))
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
