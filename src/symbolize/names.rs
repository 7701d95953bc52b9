//! Chooses among a function's names, and makes the chosen one readable.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use crate::elf::symbols::MAX_NAME_BYTES;

/// The demangler's own limit is too low for the templates in LLVM and Boost.
const MAX_CPP_NESTING: u32 = 192;

/// Orders the aliases of a function; the least is shown. Exported names come first, because they
/// are there with or without debug info, and then the plainest: `read`, not `__libc_read`.
pub fn preference(name: &[u8], is_local: bool) -> impl Ord + use<'_> {
    // The vDSO's `clock_gettime` would look like a recursive call in libc's.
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
    let mut output = Bounded::default();
    let result = if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(output, "{rust:#}")
    } else {
        // After a dot comes the compiler's tag for a clone, such as `.isra.0`.
        let mangled = name.split('.').next()?;
        let parse = ParseOptions::default().recursion_limit(MAX_CPP_NESTING);
        let print = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new_with_options(mangled, &parse)
            .ok()?
            .structured_demangle(&mut output, &print.recursion_limit(MAX_CPP_NESTING))
    };
    ((result.is_ok() || output.is_full) && !output.text.is_empty()).then_some(output.text)
}

/// Stops a demangler at the length limit: back references let a short name expand exponentially.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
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
