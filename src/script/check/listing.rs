//! Lists the probes that a pattern matches, for `-l`.

use anyhow::Result;

use super::attach::{HARDWARE, SOFTWARE};
use super::inputs::Search;
use crate::error::with_help;
use crate::script::syntax::ast::Provider;
use crate::script::syntax::provider_named;
use crate::trace::{self, Functions, Pattern};

/// A pattern that begins with no provider is matched against the whole names of all but uprobes.
/// With `with_fields`, the fields of each tracepoint follow it, indented.
pub fn list(text: &str, search: Search<'_>, with_fields: bool) -> Result<Vec<String>> {
    let (first, rest) = text.split_once(':').unwrap_or((text, "*"));
    let lines = match provider_named(first) {
        Some(provider) => of_provider(provider, rest, search, with_fields)?,
        None => {
            let providers = [
                Provider::Hardware,
                Provider::Kprobe { is_return: false },
                Provider::Software,
            ];
            // A kernel without kprobes still has the others.
            let lists = providers
                .map(|provider| of_provider(provider, "*", search, false).unwrap_or_default());
            let pattern = Pattern::new(text);
            let mut lines = Vec::from_iter(
                lists
                    .into_iter()
                    .flatten()
                    .filter(|name| pattern.matches(name)),
            );
            lines.extend(tracepoints(
                |name| pattern.matches(&format!("tracepoint:{name}")),
                with_fields,
            )?);
            lines
        }
    };
    if lines.is_empty() {
        return Err(with_help(
            format!("no probe matches {text}"),
            "write * for any text, as in `-l '*sleep*'` or `-l 'uprobe:libc:*alloc'`",
        ));
    }
    Ok(lines)
}

fn of_provider(
    provider: Provider,
    rest: &str,
    search: Search<'_>,
    with_fields: bool,
) -> Result<Vec<String>> {
    let pattern = Pattern::new(rest.trim_end_matches(':'));
    let counters = |provider: &str, events: &[(&[&str], u64)]| {
        let names = events
            .iter()
            .filter(|(names, _)| names.iter().any(|name| pattern.matches(name)));
        Vec::from_iter(names.map(|(names, _)| format!("{provider}:{}:", names[0])))
    };
    Ok(match provider {
        Provider::Software => counters("software", &SOFTWARE),
        Provider::Hardware => counters("hardware", &HARDWARE),
        Provider::Tracepoint => tracepoints(|name| pattern.matches(name), with_fields)?,
        Provider::Kprobe { is_return } => {
            let all = if pattern.has_wildcard() { rest } else { "*" };
            let points = trace::kprobes(&Pattern::new(all), 0, is_return)?.into_iter();
            let matching = points.filter(|point| {
                point
                    .function()
                    .is_some_and(|(name, _)| pattern.matches(name))
            });
            matching.map(|point| point.name).collect()
        }
        Provider::Uprobe { is_return } => {
            let (file, function) = rest.split_once(':').unwrap_or((rest, "*"));
            let binary = trace::find_binary(file, search.pid)?;
            let functions =
                Functions::find(binary, &Pattern::new(function), search.debug_directories);
            let provider = if is_return { "uretprobe" } else { "uprobe" };
            Vec::from_iter(
                functions
                    .names()
                    .map(|name| format!("{provider}:{file}:{name}")),
            )
        }
        Provider::Begin | Provider::End | Provider::Profile | Provider::Interval => Vec::new(),
    })
}

fn tracepoints(is_wanted: impl Fn(&str) -> bool, with_fields: bool) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for name in trace::tracepoint_names()?
        .iter()
        .filter(|name| is_wanted(name))
    {
        lines.push(format!("tracepoint:{name}"));
        if with_fields {
            let fields = trace::Tracepoint::read(name)?.fields.into_iter();
            lines.extend(fields.map(|field| format!("    {}", field.text)));
        }
    }
    Ok(lines)
}
