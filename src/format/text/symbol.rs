//! Shortens the symbols that perf and bpftrace print to the names that ebprof records, so that a
//! function is one frame.

use super::{is_decimal, is_hex};

/// Whether `address` is in the kernel's half. The very top holds markers and unwinders' garbage.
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
pub fn plain(symbol: &str) -> &str {
    let is_version = |text: &str| text.starts_with(|c: char| c == '@' || c.is_ascii_uppercase());
    let name = match symbol.split_once('@') {
        Some((name, version)) if is_version(version) => name,
        _ => symbol,
    };
    let name = match name.rsplit_once("::h") {
        Some((name, hash)) if hash.len() == 16 && is_hex(hash) => name,
        _ => name,
    };
    match split_brackets(name.strip_suffix(" const").unwrap_or(name)) {
        Some((function, _)) if !function.is_empty() && !function.ends_with("operator") => {
            function.trim_end()
        }
        _ => name,
    }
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
            ("(anonymous namespace)::f(int)", "(anonymous namespace)::f"),
            ("http.(*Server).Serve+0x9", "http.(*Server).Serve"),
        ] {
            assert_eq!(plain(without_offset(symbol)), name);
        }
    }
}
