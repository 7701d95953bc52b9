//! What the checker knows as it goes through the probes.

use std::collections::HashMap;

use super::attach;
use super::inputs::{Inputs, MAX_SOURCE_BYTES};
use super::maps::Maps;
use crate::sampler::MAX_PROBES;
use crate::script::diagnostic::{Fault, Result, Span};
use crate::script::program::{Probe, StackMode, Type, When};
use crate::script::syntax::ast;

const MAX_EXPANDED_BYTES: usize = 2 * MAX_SOURCE_BYTES;
const MAX_WARNINGS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// Skips faulty statements, since a map that they read may get its type later.
    Infer,
    /// Stops at a fault. A map that still has no type, as in `@a = @a + 1`, holds integers.
    Report,
}

/// What belongs to one probe.
#[derive(Default)]
pub struct Scope<'a> {
    pub samples: bool,
    pub variable_ids: HashMap<&'a str, usize>,
    pub variables: Vec<Type>,
    pub registers: Vec<u8>,
}

pub struct Checker<'a> {
    pub inputs: &'a Inputs<'a>,
    pub stack_mode: StackMode,
    pub maps: Maps<'a>,
    pub scope: Scope<'a>,
    pub pass: Pass,
    pub warnings: Vec<Fault>,
    counts_parameters: bool,
    expanded_bytes: usize,
}

impl<'a> Checker<'a> {
    pub fn new(inputs: &'a Inputs<'a>, script: &ast::Script<'a>, stack_mode: StackMode) -> Self {
        Self {
            inputs,
            stack_mode,
            maps: Maps::new(&script.maps),
            scope: Scope::default(),
            pass: Pass::Infer,
            warnings: Vec::new(),
            counts_parameters: script.counts_parameters,
            expanded_bytes: 0,
        }
    }

    pub fn probes(&mut self, script: &ast::Script<'a>, pass: Pass) -> Result<Vec<Probe>> {
        self.pass = pass;
        self.expanded_bytes = 0;
        let mut probes = Vec::new();
        let mut sampling = 0;
        for probe in &script.probes {
            for point in &probe.points {
                let (name, when) = attach::resolve(point, self.inputs.parameters)?;
                self.spend(point.span, name.len())?;
                let samples = matches!(when, When::Sample(_));
                sampling += usize::from(samples);
                if sampling > MAX_PROBES {
                    let why = format!("a program can have at most {MAX_PROBES} sampling probes");
                    return Err(point
                        .span
                        .fault(why)
                        .help("merge probes, using `if` for their predicates"));
                }
                self.scope = Scope {
                    samples,
                    ..Scope::default()
                };
                let predicate = probe.predicate.as_ref().map(|test| self.condition(test));
                probes.push(Probe {
                    name,
                    when,
                    predicate: predicate.transpose()?,
                    body: self.block(&probe.body)?,
                    variables: std::mem::take(&mut self.scope.variables),
                });
            }
        }
        Ok(probes)
    }

    /// Counts text that is about to be lowered, which `unroll` and probe lists multiply.
    pub fn spend(&mut self, span: Span, bytes: usize) -> Result<()> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let fault = span.fault("the program expands to more than 2 MiB");
            return Err(fault.help("unroll less, or list fewer probes before one block"));
        }
        Ok(())
    }

    /// Replaces a fault by `filler` while types are being inferred.
    pub fn tolerate<T>(&self, result: Result<T>, filler: T) -> Result<T> {
        match self.pass {
            Pass::Infer => Ok(result.unwrap_or(filler)),
            Pass::Report => result,
        }
    }

    pub fn warn(&mut self, fault: Fault) {
        let wanted = self.pass == Pass::Report && self.warnings.len() < MAX_WARNINGS;
        if wanted && !self.warnings.contains(&fault) {
            self.warnings.push(fault);
        }
    }

    /// The text of `$number`, if it was given.
    pub fn parameter(&mut self, number: usize, span: Span) -> Result<Option<&'a str>> {
        let text = self.inputs.parameters.get(number - 1);
        if text.is_none() && !self.counts_parameters {
            self.warn(span.fault(format!("${number} was not given, so it is 0 or empty")));
        }
        self.spend(span, text.map_or(0, String::len))?;
        Ok(text.map(String::as_str))
    }
}
