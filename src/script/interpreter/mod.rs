//! Runs a checked program's probes in user space, and prints what bpftrace would.
//!
//! One run may stand for many equal samples. Whatever adds up is multiplied by that weight, so the
//! caller must give a weight of 1 to a body whose result depends on order.

mod builtins;
mod counted;
mod evaluate;
mod folded;
mod histogram;
mod json;
mod output;
mod printf;
mod render;
mod run;
mod stacks;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::io::{self, Write};
use std::time::Duration;

use super::program::{Expr, MapId, Probe, Program, StackMode};
use super::visit::Node;
use crate::perf::now_ns;
use crate::sampler::Sample;
use crate::session::{Notice, StackBuilder};
use crate::symbolize;
use output::Output;
use run::Run;
pub use stacks::KnownTraces;
use stacks::Stacks;
use table::{Selection, Table};
use value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Text,
    Json,
    Folded,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub format: OutputFormat,
    pub cpid: u32,
    pub sources: symbolize::Sources,
    pub jvm_attach: bool,
}

pub struct Interpreter<'a> {
    program: &'a Program,
    /// For each probe, the registers that its samples hold.
    registers: Vec<Vec<u8>>,
    tables: Vec<Table<'a>>,
    stacks: Stacks,
    output: Output<'a>,
    cpid: u32,
    started_ns: u64,
    /// When `nsecs` was 0, from the Unix epoch.
    clock_origin: Duration,
    exit_status: Option<u8>,
}

impl<'a> Interpreter<'a> {
    /// `out` should be buffered.
    pub fn new(program: &'a Program, setup: Setup, out: &'a mut dyn Write) -> Self {
        let output = Output::new(program, setup.format, out);
        let started_ns = now_ns();
        Self {
            program,
            registers: program.probes.iter().map(Probe::registers).collect(),
            tables: program.maps.iter().map(Table::new).collect(),
            stacks: Stacks::new(
                symbolize::Options {
                    inline: output.is_folded || program.probes.iter().any(takes_folded_stack),
                    lines: false,
                    mangled: !program.settings.cpp_demangle,
                    sources: setup.sources,
                },
                setup.jvm_attach,
            ),
            output,
            cpid: setup.cpid,
            started_ns,
            clock_origin: builtins::since_epoch().saturating_sub(Duration::from_nanos(started_ns)),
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

    /// Runs a probe that has no sample, such as `BEGIN` or a timer.
    pub fn fire(&mut self, index: usize) -> io::Result<()> {
        self.run(index, None, &mut KnownTraces::default(), 1)
    }

    /// Runs the predicate and the body of a probe, as if for `weight` equal samples. `traces` must
    /// be those of this sample.
    pub fn run(
        &mut self,
        index: usize,
        sample: Option<&Sample>,
        traces: &mut KnownTraces,
        weight: u64,
    ) -> io::Result<()> {
        let probe = &self.program.probes[index];
        let variables = probe.variables.iter().map(|&of| Value::zero(of)).collect();
        let mut run = Run {
            state: self,
            probe,
            index,
            sample,
            traces,
            weight,
            variables,
        };
        let applies = probe
            .predicate
            .as_ref()
            .is_none_or(|test| run.evaluate(test).is_true());
        let outcome = run.block(if applies { &probe.body } else { &[] });
        self.stacks.settle(if applies && sample.is_some() {
            weight
        } else {
            0
        });
        outcome.map(drop)
    }

    /// Accounts for samples that never arrived.
    pub fn lose(&mut self, weight: u64) {
        self.stacks.lose(weight);
        for table in &mut self.tables {
            table.lost = table.lost.saturating_add(weight);
        }
    }

    /// Present once `exit()` has run. Probes can still be run after that.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status
    }

    pub fn print_maps(&mut self) -> io::Result<()> {
        (0..self.tables.len()).try_for_each(|map| self.print_map(map, Selection::default()))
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

    fn print_map(&mut self, map: MapId, selection: Selection) -> io::Result<()> {
        let meta = || match selection.div {
            0 | 1 => counted::meta(self.program, map),
            _ => counted::unknown(),
        };
        self.output
            .map(&self.tables[map], selection, self.stacks.names(), meta)
    }
}

fn takes_folded_stack(probe: &Probe) -> bool {
    let mut nodes = probe.nodes();
    nodes
        .any(|node| matches!(node, Node::Expr(Expr::Stack(kind)) if kind.mode == StackMode::Folded))
}
