//! Chooses among a function's names, and makes the chosen one readable.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use crate::elf::symbols::MAX_NAME_BYTES;

/// The demangler's own limit is too low for the templates in LLVM and Boost.
const MAX_CPP_NESTING: u32 = 192;

/// Returns a sort key for the aliases of a function, of which the smallest is shown. Exported names
/// come first, because they exist with or without debug info. Among those the plainest comes first:
/// `read` before `__libc_read`.
pub fn preference(name: &[u8], is_local: bool) -> impl Ord + use<'_> {
    // `__vdso_clock_gettime` is preferred, because its alias `clock_gettime` would look like a
    // recursive call in libc's function of that name.
    let is_vdso_entry = name.starts_with(b"__vdso_");
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    (is_local, !is_vdso_entry, underscores, name.len(), name)
}

/// Demangles Rust and C++, and drops hashes, parameter lists and return types.
pub fn readable(raw: &[u8]) -> String {
    let raw = &raw[..raw.len().min(MAX_NAME_BYTES)];
    let name: String = raw
        .utf8_chunks()
        .flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len().min(3)]])
        .collect();
    // LLVM makes local names unique with a hash that changes from build to build.
    let hash = [".llvm.", ".__uniq."].iter().filter_map(|m| name.find(m));
    let name = &name[..hash.filter(|&at| at > 0).min().unwrap_or(name.len())];
    demangle(name).unwrap_or_else(|| name.to_owned())
}

fn demangle(name: &str) -> Option<String> {
    // The demanglers also accept names without the underscore, which may be plain C.
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return Bounded::collect(|output| write!(output, "{rust:#}"));
    }
    // After a dot comes the compiler's tag for a clone, such as `.isra.0`.
    let mangled = name.split('.').next()?;
    let parse = ParseOptions::default().recursion_limit(MAX_CPP_NESTING);
    let symbol = cpp_demangle::Symbol::new_with_options(mangled, &parse).ok()?;
    let print = DemangleOptions::new().recursion_limit(MAX_CPP_NESTING);
    let print = print
        .no_params()
        .no_return_type()
        .hide_expression_literal_types();
    let name = Bounded::collect(|output| symbol.structured_demangle(output, &print))?;
    Some(without_enclosing_parameters(&name))
}

/// The demangler leaves parameters on the function around a lambda or a local class, and `const`
/// on their methods: `run(int) const::{lambda()#1}::operator() const`.
fn without_enclosing_parameters(name: &str) -> String {
    let mut output = String::with_capacity(name.len());
    let mut open = Vec::new();
    let mut rest = name.strip_suffix(" const").unwrap_or(name);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        if next == '(' {
            open.push(output.len());
        }
        output.push(next);
        if next == ')'
            && let Some(start) = open.pop()
        {
            let after = rest.strip_prefix(" const").unwrap_or(rest);
            if after.starts_with("::") && &output[start..] != "(anonymous namespace)" {
                output.truncate(start);
                rest = after;
            }
        }
    }
    output
}

/// Stops a demangler at the length limit: back references let a short name expand exponentially.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Bounded {
    fn collect(demangle: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut output = Self::default();
        let is_usable = demangle(&mut output).is_ok() || output.is_full;
        (is_usable && !output.text.is_empty()).then_some(output.text)
    }
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.is_full |= self.text.len() + part.len() > MAX_NAME_BYTES;
        if self.is_full {
            return Err(fmt::Error);
        }
        self.text.push_str(part);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_hashes_parameters_and_return_types() {
        for (raw, expected) in [
            ("main", "main"),
            ("parse.constprop.0", "parse.constprop.0"),
            ("parse.llvm.8812734", "parse"),
            ("ZN3foo3barE", "ZN3foo3barE"),
            ("_Znot_mangled", "_Znot_mangled"),
            (
                "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
                "core::fmt::write",
            ),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_ZN3app5parseEPKci.isra.0.cold", "app::parse"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZNK3app4TaskclEv", "app::Task::operator()"),
            ("_ZN4GridILj8EE4fillEv", "Grid<8>::fill"),
            (
                "_ZZNK3App3runEPFviEENKUlvE_clEv",
                "App::run::{lambda()#1}::operator()",
            ),
            ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
        ] {
            assert_eq!(readable(raw.as_bytes()), expected);
        }
        assert_eq!(readable(b"caf\xe9\xff"), "caf??");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_cut() {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
        let pairs: String = digits.skip(1).map(|d| format!("S0_IS{d}_S{d}_E")).collect();
        let name = readable(format!("_Z1fI1PIiiE{pairs}Evv").as_bytes());
        assert!(
            name.starts_with("f<P<int, int>, P<P<int, int>, P<int, int> >"),
            "{name:.80}"
        );
        assert!((MAX_NAME_BYTES / 2..=MAX_NAME_BYTES).contains(&name.len()));
    }
}
