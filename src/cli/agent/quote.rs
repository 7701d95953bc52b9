//! Quotes a line of the config file, with anything that may be a credential redacted.
//!
//! The line has an error in it, so nothing here assumes that it is valid TOML.

use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 200;

/// Each pattern's first group is kept, and the rest of its match is replaced.
static SECRETS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let patterns = [
        // This matches the user and password of a URL, with or without a scheme. The next pattern
        // matches its query.
        (r#"^(.*?://|[^="']*=?\s*["']*).*@"#, "${1}***@"),
        (r"(?i)((?:://|url|otlp|proxy).*?\?).*", "${1}***"),
        // This matches a password in a URL that has no host after it.
        (r#"(://[^/:@\[]*:)[0-9]*[^0-9/"'\s].*"#, "${1}***"),
        // This matches whatever follows a key whose name suggests a secret.
        (
            r#"(?i)((?:pass|pwd|token|secret|auth|key|cred|bearer|header)[\w.-]*["']?(?:\s*[=:]\s*|\s+)).+"#,
            "${1}***",
        ),
        // This matches a token that was pasted on a line of its own.
        (r#"^(\s*)["']*[\w+/.-]{20,}=*["',\s]*$"#, "${1}***"),
    ];
    let compile = |(pattern, with)| (Regex::new(pattern).expect("a constant pattern"), with);
    patterns.into_iter().map(compile).collect()
});

/// The number and the text of the line that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> (usize, String) {
    // An error at the end of the file is about the last line that has text.
    let offset = text.floor_char_boundary(offset.min(text.trim_end().len()));
    let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    let (before, rest) = text.split_at(start);
    let line = rest.lines().next().unwrap_or_default().trim();
    let previous = before.trim_end().lines().last().unwrap_or_default();
    // If the line before opens the value of a secret, this line may be that value.
    let is_left_open = previous.ends_with(['=', '[', '\\'])
        || previous.ends_with("\"\"\"")
        || previous.ends_with("'''");
    let next = format!("{previous} x");
    let shown = if is_left_open && redact(&next) != next {
        "***".to_owned()
    } else {
        redact(line)
    };
    let number = before.matches('\n').count() + 1;
    match shown.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => (number, format!("{}…", &shown[..end])),
        None => (number, shown),
    }
}

fn redact(line: &str) -> String {
    SECRETS.iter().fold(line.to_owned(), |line, (regex, with)| {
        regex.replace(&line, *with).into_owned()
    })
}
