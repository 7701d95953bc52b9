//! Puts a number before a noun, in messages and reports.

/// Such as "1 stack" or "2 stacks".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
