//! Shortens the symbols that perf and bpftrace print to the names that ebprof records, so that a
//! function is one frame.

use std::borrow::Cow;

use super::{is_decimal, is_hex};

/// Whether `address` is in the kernel's half of the address space. The very top is excluded,
/// because it holds only markers and garbage from failed unwinding.
pub fn is_kernel_address(address: &str) -> bool {
    u64::from_str_radix(address.trim_start_matches("0x"), 16)
        .is_ok_and(|address| (0xff00_0000_0000_0000..0xffff_ffff_ff60_0000).contains(&address))
}

/// Splits `symbol (module)`. Either may have brackets of its own.
pub fn split_module(text: &str) -> (&str, &str) {
    match split_brackets(text) {
        Some((symbol, module)) if symbol.is_empty() || symbol.ends_with([' ', '\t']) => {
            (symbol.trim_end(), module)
        }
        _ => (text, ""),
    }
}

/// Splits `before(inside)`.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_suffix(')')?;
    let mut depth = 1;
    let open = text.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    })?;
    Some((&text[..open], &text[open + 1..]))
}

pub fn without_offset(symbol: &str) -> &str {
    let is_offset = |text: &str| text.strip_prefix("0x").map_or(is_decimal(text), is_hex);
    match symbol.rsplit_once('+') {
        Some((name, offset)) if !name.is_empty() && is_offset(offset) => name,
        _ => symbol,
    }
}

/// Drops a native function's symbol version, Rust hash and C++ parameter list.
pub fn plain(symbol: &str) -> Cow<'_, str> {
    let is_version = |text: &str| text.starts_with(|c: char| c == '@' || c.is_ascii_uppercase());
    let name = match symbol.split_once('@') {
        Some((name, version)) if is_version(version) => name,
        _ => symbol,
    };
    let name = name.split_once(".llvm.").map_or(name, |(name, _)| name);
    let (name, has_hash) = match name.rsplit_once("::h") {
        Some((name, hash)) if hash.len() == 16 && is_hex(hash) => (name, true),
        _ => (name, false),
    };
    let is_escaped =
        (has_hash && name.contains(['$', '.'])) || name.contains("$LT$") || name.contains("$u7b$");
    if is_escaped && let Some(name) = without_rust_escapes(name) {
        return name.into();
    }
    match split_brackets(name.strip_suffix(" const").unwrap_or(name)) {
        Some((function, _)) if !function.is_empty() && !function.ends_with("operator") => {
            function.trim_end().into()
        }
        _ => name.into(),
    }
}

/// A C++ demangler leaves the escapes of a legacy Rust name, such as `$LT$`. Mangling the name
/// again lets Rust's own demangler finish it.
fn without_rust_escapes(name: &str) -> Option<String> {
    let parts = name.split("::").map(|part| format!("{}{part}", part.len()));
    let mangled = format!("_ZN{}E", String::from_iter(parts));
    Some(format!(
        "{:#}",
        rustc_demangle::try_demangle(&mangled).ok()?
    ))
}

/// Splits a symbol into its inlined functions, innermost first. In a JVM's perf map,
/// `La;::f->Lb;::g` means that `g` is inlined in `f`. Any other symbol is one function.
pub fn inlined(symbol: &str) -> impl Iterator<Item = &str> {
    let is_method = |part: &str| part.contains(";::");
    let is_chain = symbol.contains("->") && symbol.split("->").all(is_method);
    symbol.rsplitn(if is_chain { usize::MAX } else { 1 }, "->")
}

/// Splits `file:line`.
pub fn split_line(text: &str) -> Option<(&str, u32)> {
    let (file, line) = text.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_decorations_go() {
        for (symbol, name) in [
            ("read+0x1f", "read"),
            ("memcpy@@GLIBC_2.14+12", "memcpy"),
            ("read@plt+4", "read@plt"),
            ("app::run::h0123456789abcdef+7", "app::run"),
            (
                "F<void (int)>::operator()(int (*)()) const+3",
                "F<void (int)>::operator()",
            ),
            ("F::operator()", "F::operator()"),
            ("operator+", "operator+"),
            (
                "_$LT$pool..Slab$LT$T$GT$$GT$::drop::h0123456789abcdef+0x4",
                "<pool::Slab<T>>::drop",
            ),
            (
                "app::run::_$u7b$$u7b$closure$u7d$$u7d$",
                "app::run::{{closure}}",
            ),
            ("Outer$Inner::run$1", "Outer$Inner::run$1"),
            ("(anonymous namespace)::f(int)", "(anonymous namespace)::f"),
            ("http.(*Server).Serve+0x9", "http.(*Server).Serve"),
        ] {
            assert_eq!(plain(without_offset(symbol)), name);
        }
    }
}
