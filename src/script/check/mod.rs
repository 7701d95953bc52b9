//! Resolves the names and types of a bpftrace program, and lowers it for the interpreter.
//!
//! A map takes its type from its first assignment whose type is known. The probes are lowered in
//! passes that skip faulty statements, until no map gains a type; a last pass reports the fault.
//!
//! Limits: 1 MiB of source, 2 MiB with `unroll`, probe lists and parameters expanded, 200 levels
//! of nesting or chaining, 16 parts in a key, 16 sampling probes, 1,024 with the tracing ones,
//! and 6 operands in each.
//!
//! Deliberate differences from bpftrace 0.17:
//! - `/`, `%` and `>>` are signed if both operands are, where 0.17 always takes them as unsigned.
//!   Mixing signs gives no warning.
//! - A map that only `+=` and its like assign has the sign of the operand, not always none.
//! - `count`, `sum`, `min`, `max` and `avg` maps can be read as integers.
//! - `func` is a string, and is allowed in sampling probes. `folded` is a stack mode.
//! - A stack has no default limit and no largest one.
//! - Only the first error is reported.

mod attach;
mod call;
mod element;
mod expression;
mod format;
mod inputs;
mod listing;
mod maps;
mod operand;
mod probe_option;
mod settings;
mod state;
mod statement;
#[cfg(test)]
mod tests;
mod trace_points;
mod tuple;
mod types;

use super::diagnostic::{Diagnostic, Fault};
use super::program::Program;
use super::syntax;
pub use inputs::{Inputs, MAX_SOURCE_BYTES, Search};
pub use listing::list;
pub use probe_option::probes;
pub use state::MAX_SAMPLING_PROBES;
use state::{Checker, Pass};

/// Bounds the time that a chain such as `@a = @b; @b = @c; …` can take.
const MAX_INFERENCE_PASSES: usize = 10;

/// Gives the program with its warnings, or the first error.
pub fn compile(inputs: &Inputs<'_>) -> Result<(Program, Vec<Diagnostic>), Diagnostic> {
    let name = inputs.source_name;
    if inputs.source.len() > MAX_SOURCE_BYTES {
        let fault = Fault::new(None, format!("{name}: the program is larger than 1 MiB"))
            .help("check that this is a bpftrace program");
        return Err(Diagnostic::error(&fault, name, ""));
    }
    let source = syntax::decode(inputs.source);
    if source.chars().take(2).any(|c| c == '\0') {
        let cause = "the program is binary data, or UTF-16 without a byte order mark";
        let fault = Fault::new(None, format!("{name}: {cause}"))
            .help("save it as UTF-8; `iconv -f UTF-16LE -t UTF-8` converts UTF-16");
        return Err(Diagnostic::error(&fault, name, ""));
    }
    let (program, warnings) =
        check(inputs, &source).map_err(|fault| Diagnostic::error(&fault, name, &source))?;
    let warnings = warnings
        .iter()
        .map(|fault| Diagnostic::warning(fault, name, &source));
    Ok((program, warnings.collect()))
}

fn check(inputs: &Inputs<'_>, source: &str) -> Result<(Program, Vec<Fault>), Fault> {
    let script = syntax::parse(source)?;
    let (settings, stack_mode) = settings::resolve(&script.config, inputs.env)?;
    let mut checker = Checker::new(inputs, &script, stack_mode);
    let points = checker.resolve(&script)?;
    for _ in 0..MAX_INFERENCE_PASSES {
        let known = checker.maps.known();
        let outcome = checker.probes(&points, Pass::Infer);
        if outcome.is_err() || checker.maps.known() == known || checker.maps.all_known() {
            break;
        }
    }
    let probes = checker.probes(&points, Pass::Report)?;
    let maps = checker.maps.finish()?;
    Ok((
        Program {
            settings,
            maps,
            probes,
        },
        checker.warnings,
    ))
}
