//! Reads the `config` block and the `BPFTRACE_*` variables, which override it.

use crate::script::diagnostic::{Fault, Result, Span};
use crate::script::program::{Settings, StackMode};
use crate::script::syntax::ast::Setting;

pub const STACK_MODES: &str = "bpftrace, perf, raw, build_id or folded";

/// Of two names for one setting, the newer comes later and wins.
const VARIABLES: [&str; 4] = [
    "BPFTRACE_STACK_MODE",
    "BPFTRACE_NO_CPP_DEMANGLE",
    "BPFTRACE_CPP_DEMANGLE",
    "BPFTRACE_PRINT_MAPS_ON_EXIT",
];

/// These tune parts of bpftrace that ebprof does not have.
const WITHOUT_EFFECT: &str = "cache_user_symbols cat_bytes_max debug_output lazy_symbolication \
    license log_size map_keys_max max_ast_nodes max_bpf_progs max_cat_bytes max_map_keys \
    max_probes max_strlen max_type_res_iterations missing_probes on_stack_limit perf_rb_pages \
    probe_inline show_debug_info str_trunc_trailer strlen symbol_source";

pub fn stack_mode(name: &str) -> Option<StackMode> {
    Some(match name {
        "bpftrace" => StackMode::Bpftrace,
        "perf" => StackMode::Perf,
        "raw" => StackMode::Raw,
        "build_id" => StackMode::BuildId,
        "folded" => StackMode::Folded,
        _ => return None,
    })
}

/// The settings, and the mode of stacks that name none.
pub fn resolve(
    config: &[Setting<'_>],
    env: &dyn Fn(&str) -> Option<String>,
) -> Result<(Settings, StackMode)> {
    let mut chosen = (Settings::default(), StackMode::Bpftrace);
    for setting in config {
        apply(
            &mut chosen,
            setting.name,
            &setting.value,
            Some(setting.span),
        )?;
    }
    for name in VARIABLES {
        if let Some(value) = env(name).filter(|value| !value.is_empty()) {
            apply(&mut chosen, name, &value, None)?;
        }
    }
    Ok(chosen)
}

fn apply(
    (settings, mode): &mut (Settings, StackMode),
    name: &str,
    value: &str,
    span: Option<Span>,
) -> Result<()> {
    let invalid = |choices: &str| {
        Fault::new(span, format!("invalid value for {name}: {value}"))
            .help(format!("use {choices}"))
    };
    let switch = || match value.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err(invalid("1, 0, true or false")),
    };
    let lowercase = name.to_ascii_lowercase();
    match lowercase.strip_prefix("bpftrace_").unwrap_or(&lowercase) {
        "stack_mode" => *mode = stack_mode(value).ok_or_else(|| invalid(STACK_MODES))?,
        "cpp_demangle" => settings.cpp_demangle = switch()?,
        "no_cpp_demangle" => settings.cpp_demangle = !switch()?,
        "print_maps_on_exit" => settings.print_maps_on_exit = switch()?,
        other if other.starts_with("unstable_") => {}
        other if WITHOUT_EFFECT.split(' ').any(|known| known == other) => {}
        _ => {
            return Err(
                Fault::new(span, format!("Unrecognized config variable: {name}"))
                    .help("ebprof acts on stack_mode, cpp_demangle and print_maps_on_exit"),
            );
        }
    }
    Ok(())
}
