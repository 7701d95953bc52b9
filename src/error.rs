//! Attaches a remedy to an error, and prints both.
//!
//! Errors are `anyhow` chains that read from what failed down to its cause. A remedy is stored in
//! the chain too, and is printed on a `help:` line of its own.

use std::fmt;

pub const MORE_DESCRIPTORS: &str = "raise the limit on open files (`ulimit -n`)";

/// An error with a remedy. It displays as the error alone.
#[derive(Debug)]
struct Helped {
    error: anyhow::Error,
    remedy: String,
}

impl fmt::Display for Helped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl std::error::Error for Helped {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

/// Makes an error from its cause and its remedy.
pub fn with_help(cause: impl fmt::Display, remedy: impl Into<String>) -> anyhow::Error {
    attach(anyhow::anyhow!("{cause}"), remedy.into())
}

fn attach(error: anyhow::Error, remedy: String) -> anyhow::Error {
    anyhow::Error::new(Helped { error, remedy })
}

/// Adds a remedy to a failed result.
pub trait Help<T> {
    fn help(self, remedy: impl Into<String>) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> Help<T> for Result<T, E> {
    fn help(self, remedy: impl Into<String>) -> anyhow::Result<T> {
        self.map_err(|error| attach(error.into(), remedy.into()))
    }
}

/// Returns the outermost remedy in the chain. Running out of descriptors can make any step fail, so
/// its remedy takes precedence.
pub fn remedy(error: &anyhow::Error) -> Option<&str> {
    // The cause is recognized by its text, because libraries wrap it in their own error types.
    let no_descriptors = std::io::Error::from_raw_os_error(libc::EMFILE).to_string();
    if format!("{error:#}").contains(&no_descriptors) {
        return Some(MORE_DESCRIPTORS);
    }
    let helped = error.chain().find_map(|e| e.downcast_ref::<Helped>())?;
    Some(&helped.remedy)
}

/// The text for stderr: an `error:` line, and a `help:` line if there is a remedy.
pub fn render(error: &anyhow::Error) -> String {
    let mut text = format!("error: {}\n", printable(&format!("{error:#}")));
    if let Some(remedy) = remedy(error) {
        text.push_str(&format!("help: {}\n", printable(remedy)));
    }
    text
}

/// Makes a message safe to print. Messages quote names and file contents that other users chose.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| is_unprintable(c) && c != '\n', "?")
}

/// Like [`printable`], for a name that must also stay on its line.
pub fn printable_line(text: &str) -> String {
    text.replace(is_unprintable, "?")
}

/// Whether `c` acts on the text around it or hides in it, instead of being shown.
///
/// The joiners U+200C and U+200D pass, because several scripts need them within words.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c,
            // Unicode's Bidi_Control property, and the line and paragraph separators.
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
            // Invisible characters, which make two names look like one.
            | '\u{ad}' | '\u{180e}' | '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{206a}'..='\u{206f}'
            | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
            // XML cannot hold these two.
            | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::Context;

    #[test]
    fn a_remedy_survives_added_context() {
        let error = Err::<(), _>(std::io::Error::other("disk \x1b[2Jfull"))
            .context("cannot write out.svg")
            .help("free some space")
            .context("cannot save")
            .unwrap_err();
        assert_eq!(
            render(&error),
            "error: cannot save: cannot write out.svg: disk ?[2Jfull\nhelp: free some space\n"
        );
    }
}
